import gzip
import json

import pytest

from aiida_qtopo.errors import Refusal
from aiida_qtopo.structures.lookup import list_contents, look_up
from aiida_qtopo.structures.sources.choice import MP_OPTIMADE_URL, describe_source
from aiida_qtopo.structures.sources.query import Query
from tests.structures.crystals import bi2se3, candidates, rocksalt, silicon, summary, zincblende

DOCUMENTS = [
    summary("mp-10", zincblende("Sn", "Te"), 216),
    summary("mp-9", rocksalt() * (2, 1, 1), 225),
    summary("mp-1", rocksalt(a=12).translate_sites([0], [0.1, 0, 0]), 99),
    summary("mp-541837", bi2se3(), 166),
    summary("mp-7", rocksalt("Na", "N"), 225),
]
LINES = [json.dumps(document) for document in DOCUMENTS]


def dump(folder, lines=LINES, name="dump.jsonl"):
    (folder / name).write_text("\n".join(lines), encoding="utf-8")
    return describe_source([str(folder / name)])


def test_without_energies_the_smallest_primitive_cell_wins_then_the_lowest_id(tmp_path):
    _, matches = look_up(candidates("SnTe", "NaN"), dump(tmp_path))
    assert list(matches.material_id) == ["mp-9", "mp-7"]
    assert matches.other_matches[0] == "mp-10 (space group 216), mp-1 (space group 99)"
    assert "no energies" in matches.note[0]


def test_another_space_group_only_when_asked(tmp_path):
    wanted = candidates(*({"formula": "SnTe", "spacegroup": number} for number in (62, 216)))
    wanted.loc[2] = ["c2", None, 62]
    wanted["material_id"] = [None, None, "mp-10"]
    structures, matches = look_up(wanted, dump(tmp_path))
    assert list(structures) == ["c1"]
    assert "in space group 62" in matches.status[0] and "in space group 62" in matches.status[2]
    _, matches = look_up(wanted, dump(tmp_path) | {"any_spacegroup": True})
    assert list(matches.material_id) == ["mp-9", "mp-10", "mp-10"]
    assert "Space group 225 was taken in place of 62." in matches.note[0]


def test_a_loose_label_does_not_hide_the_cells_own_group(tmp_path):
    source = dump(tmp_path, [json.dumps(summary("mp-1", zincblende().apply_strain([0, 0, 0.005]), 216))])
    _, matches = look_up(candidates(*({"formula": "HgTe", "spacegroup": n} for n in (216, 119, 1))), source)
    assert list(matches.status == "ok") == [True, True, False]
    assert matches.note[1] == "The source lists it in space group 216, but its cell is in 119."


def test_every_candidate_has_a_row(tmp_path):
    rows = ["Xx2", {"formula": "SnTe", "spacegroup": 231}, {}, {"formula": "PbTe", "material_id": "mp-9"}, "Bi2Se3"]
    _, matches = look_up(candidates(*rows), dump(tmp_path))
    causes = ["not an element", "not the number of a space group", "no formula", "mp-9 is SnTe", "ok"]
    assert [cause in status for cause, status in zip(causes, matches.status, strict=True)] == [True] * 5
    assert look_up(candidates("Si")[:0], dump(tmp_path))[1].empty


def test_a_bad_line_is_reported_and_stops_nothing(tmp_path):
    source = dump(tmp_path, ["\ufeff" + LINES[0], "", LINES[1][:50], '{"material_id": "mp-3"}', "[1]", LINES[3]])
    structures, matches = look_up(candidates("SnTe", "Bi2Se3", "NaN"), source)
    assert list(structures) == ["c0", "c1"]
    assert "3 of the source's records could not be read, first line 3" in matches.note[0]
    assert "first line 3" in matches.status[2]
    notes = list(list_contents(source, Query()).source_note)
    assert notes[:2] == ["", ""] and notes[3] == "line 4: it has no 'structure'."


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"Bi"', "null", "None is not an element"),
        ('"Bi"', '"BI"', "'BI' is not"),
        ('"occu": 1', '"occu": NaN', "occupancy"),
    ],
)
def test_a_bad_species_is_reported(tmp_path, old, new, cause):
    structures, matches = look_up(
        candidates("Bi2Se3", "NaN"), dump(tmp_path, [LINES[3].replace(old, new, 1), LINES[4]])
    )
    assert list(structures) == ["c1"] and cause in matches.status[0]


def test_a_dump_that_was_cut_short_answers_nothing(tmp_path):
    (tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress("\n".join(LINES).encode())[:-30])
    structures, matches = look_up(candidates("SnTe"), describe_source([str(tmp_path / "cut.jsonl.gz")]))
    assert not structures and "cannot be read" in matches.status[0]


def test_queries_on_a_dump(tmp_path):
    assert list(list_contents(dump(tmp_path), Query(chemsys=["Te-*"], max_sites=2)).material_id) == ["mp-9", "mp-10"]
    assert list(list_contents(dump(tmp_path), Query(exclude_elements=["Te"])).formula) == ["NaN", "Bi2Se3"]
    with pytest.raises(Refusal, match="no energies"):
        list_contents(dump(tmp_path), Query(max_energy_above_hull_ev=0.1))


def test_a_listed_folder_resolves_to_its_own_files(tmp_path):
    zincblende().to(tmp_path / "HgTe.cif")
    zincblende().apply_strain([0.02, 0.02, -0.04]).to(tmp_path / "HgTe.vasp", fmt="poscar")
    silicon().to(tmp_path / "mp-149.cif")
    rocksalt().to(tmp_path / "POSCAR")
    (tmp_path / "notes.txt").write_text("not a structure")
    (tmp_path / "broken.cif").write_text("data_")
    source = describe_source([str(tmp_path), str(tmp_path / "POSCAR")])

    table = list_contents(source, Query())
    ids = [str(tmp_path / "HgTe.cif"), str(tmp_path / "HgTe.vasp"), "POSCAR", "mp-149"]
    assert table[:4][["material_id", "spacegroup"]].values.tolist() == list(
        map(list, zip(ids, [216, 119, 225, 227], strict=True))
    )
    assert len(table) == 5 and "broken.cif" in table.source_note[4]
    structures, matches = look_up(candidates(*table.to_dict("records")), source)
    assert list(matches.material_id[:4]) == ids
    assert structures["c1"].lattice.c == pytest.approx(6.46 * 0.96)


def test_the_default_source(tmp_path, monkeypatch):
    monkeypatch.setenv("QTOPO_DATA_DIR", str(tmp_path))
    assert describe_source() == {"kind": "optimade", "url": MP_OPTIMADE_URL}
    (tmp_path / "mp_structures.jsonl.gz").write_bytes(gzip.compress(LINES[3].encode()))
    assert len(look_up(candidates({"material_id": "mp-541837"}), {})[0]["c0"]) == 15
    monkeypatch.setenv("MP_API_KEY", "a" * 32)
    assert describe_source() == {"kind": "mp"}


def test_the_manuals_example(monkeypatch, pytestconfig):
    monkeypatch.chdir(pytestconfig.rootpath)
    page = (pytestconfig.rootpath / "docs/howto/structures.md").read_text(encoding="utf-8")
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert set(names["matches"].status) == {"ok"}
    assert "HgTe" in {structure.reduced_formula for structure in names["structures"].values()}
