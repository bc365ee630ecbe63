"""Real pw.x on a crystal without inversion, through the command line and AiiDA."""

import pytest
from pymatgen.core import Lattice, Structure

pytestmark = pytest.mark.dft


def test_aluminium_phosphide_is_trivial_by_loops_and_a_finished_search(espresso, tmp_path):
    Structure.from_spacegroup(216, Lattice.cubic(5.46), ["Al", "P"], [[0] * 3, [0.25] * 3]).to(tmp_path / "AlP.cif")
    cheap = ["parameters.all.SYSTEM.ecutwfc=20", "kpoint_spacing=0.45", "path_spacing=0.5"]
    options = ["--protocol", "fast", "--no-relax", *(word for setting in cheap for word in ("--set", setting))]
    [verdict] = espresso.json("verify", tmp_path / "AlP.cif", *options)
    search = verdict["evidence"]["search"]
    assert (verdict["verdict"], verdict["spacegroup"], verdict["indicators"]) == ("trivial", 216, {"z2": 0})
    assert verdict["z2"] == search["z2"] == [0, 0, 0, 0]
    assert search["unfinished"] is None
    assert search["rounds"] > 1
