"""Real pw.x, through the command line and AiiDA."""

import json

import pytest
from pymatgen.core import Lattice, Structure

from tests.installation import CHECKOUT, CRYSTALS

pytestmark = pytest.mark.dft


def cheap(cutoff_ry):
    """Enough for these crystals' invariants at a fixed geometry, though not for their gaps."""
    settings = (f"parameters.all.SYSTEM.ecutwfc={cutoff_ry}", "kpoint_spacing=0.45", "path_spacing=0.5")
    settings += ("analysis.optional_rounds=0",)  # those that cannot change the verdict
    return ["--protocol", "fast", "--no-relax", *(word for setting in settings for word in ("--set", setting))]


def test_snte_is_a_crystalline_insulator(espresso):
    [verdict] = espresso.json("verify", CRYSTALS / "SnTe.cif", *cheap(40))
    assert (verdict["verdict"], verdict["topological"], verdict["spacegroup"]) == ("crystalline_ti", True, 225)
    assert verdict["indicators"]["z8"] == 4
    assert verdict["z2"] == [0, 0, 0, 0]


def test_bismuth_has_z4_two_and_overlapping_bands(espresso):
    [verdict] = espresso.json("verify", CRYSTALS / "Bi.cif", *cheap(30))
    assert (verdict["verdict"], verdict["indicators"]["z4"]) == ("crystalline_ti", 2)
    assert verdict["indirect_gap_ev"] < 0 < verdict["direct_gap_ev"]


def test_hgte_is_an_enforced_semimetal(espresso):
    [verdict] = espresso.json("verify", CRYSTALS / "HgTe.cif", *cheap(40))
    assert (verdict["verdict"], verdict["topological"]) == ("enforced_semimetal", True)


def test_silicon_is_trivial_and_leaves_no_wave_functions(espresso):
    [verdict] = espresso.json("verify", CRYSTALS / "Si.cif", *cheap(20))
    assert (verdict["verdict"], verdict["topological"]) == ("trivial", False)
    assert set(verdict["indicators"].values()) == {0}
    assert verdict["direct_gap_ev"] == pytest.approx(2.5, abs=0.1)
    assert verdict["indirect_gap_ev"] == pytest.approx(0.65, abs=0.15)
    assert not list(espresso.folder.rglob("*wfc*"))


def test_iron_is_inconclusive_with_its_moment(espresso, tmp_path):
    Structure(Lattice.cubic(2.866), ["Fe", "Fe"], [[0, 0, 0], [0.5, 0.5, 0.5]]).to(tmp_path / "Fe.cif")
    [verdict] = espresso.json("verify", tmp_path / "Fe.cif", *cheap(70))
    assert (verdict["verdict"], verdict["topological"], verdict["failure"]) == ("inconclusive", None, None)
    assert verdict["moment_bohr"] == pytest.approx(2.3, abs=0.3)
    assert f"{verdict['moment_bohr']:.2f} μB" in verdict["reason"]


def test_the_script_goes_from_the_labels_to_a_relaxed_verdict(espresso, tmp_path):
    Structure.from_file(CRYSTALS / "Si.cif").to(tmp_path / "Si.cif")
    Structure.from_spacegroup(225, Lattice.cubic(6.58), ["La", "Bi"], [[0, 0, 0], [0.5] * 3]).to(tmp_path / "LaBi.cif")
    options = ["Si", "LaBi", "TaAs", "--min-score=-1000", "--structures", tmp_path, "--protocol", "fast", "--json"]
    options += ["--set", "path_spacing=0.5"]
    ran = espresso.run("verdi", "run", CHECKOUT / "workflows" / "screen_and_verify.py", *options)

    verdicts = {verdict["formula"]: verdict for verdict in json.loads(ran.stdout)}
    assert "TaAs has no structure" in ran.stderr
    assert (verdicts["LaBi"]["verdict"], verdicts["LaBi"]["failure"]) == ("inconclusive", "ERROR_REFUSED")
    assert "no pseudopotential for La" in verdicts["LaBi"]["reason"]
    silicon = verdicts["Si"]
    assert silicon["verdict"] == "trivial"
    assert (silicon["spacegroup_before_relaxation"], silicon["spacegroup_after_relaxation"]) == (227, 227)
    assert 0.001 < silicon["relaxation_strain"] < 0.01

    reached = espresso.evaluate(f"""
from aiida_qtopo.data.rule import RuleData
from aiida_qtopo.data.table import TableData
query = orm.QueryBuilder().append(orm.Node, filters={{"uuid": "{silicon["uuid"]}"}}, tag="verdict")
query.append(RuleData, with_descendants="verdict", tag="rule", project="attributes.model")
query.append(TableData, with_descendants="rule", project="attributes.rows")
answer = query.distinct().all()
""")
    assert ["hqcnn", 9026] in reached

    count_jobs = "answer = orm.QueryBuilder().append(orm.CalcJobNode).count()"
    jobs = espresso.evaluate(count_jobs)
    again = espresso.json("run", *options, "--rule", "shipped")
    assert silicon["uuid"] in [verdict["uuid"] for verdict in again]
    assert espresso.evaluate(count_jobs) == jobs
