import json

import ase.io
import pytest
from pymatgen.core import Lattice, Structure
from pymatgen.io.cif import CifWriter

from aiida_qtopo.errors import Refusal
from aiida_qtopo.structures.files import read_structure
from aiida_qtopo.structures.standard import standardise
from tests.structures.crystals import assert_same_cell, bi2se3, na3bi, rocksalt, silicon

POSCAR = """SnTe
6.32
0 0.5 0.5
0.5 0 0.5
0.5 0.5 0
Sn Te
1 1
Direct
0 0 0
0.5 0.5 0.5
"""


def typed_cif(symbol="F m -3 m", cell=(6.32, 6.32, 6.32, 90, 90, 90), sites="Sn 0 0 0 1\nTe .5 .5 .5 1", formula="?"):
    tags = ["length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"]
    lines = ["data_typed", f"_chemical_formula_sum '{formula}'", f"_symmetry_space_group_name_H-M '{symbol}'"]
    lines += [f"_cell_{tag} {value}" for tag, value in zip(tags, cell, strict=True)]
    lines += ["loop_", *(f"_atom_site_{tag}" for tag in ["label", "fract_x", "fract_y", "fract_z", "occupancy"])]
    return "\n".join([*lines, sites, ""])


def read(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    return standardise(read_structure(folder / name)).structure


def test_every_format_and_cell_gives_one_structure(tmp_path):
    charged = bi2se3().add_oxidation_state_by_element({"Bi": 3, "Se": -2})
    ase.io.write(tmp_path / "ase.cif", bi2se3().to_ase_atoms())
    ase.io.write(tmp_path / "ase.vasp", bi2se3().to_ase_atoms(), direct=False)
    texts = {
        "ase.cif": (tmp_path / "ase.cif").read_text(),
        "ase.vasp": (tmp_path / "ase.vasp").read_text(),
        "symmetric.CIF": str(CifWriter(bi2se3(), symprec=0.01)),
        "charged.cif": str(CifWriter(charged * (2, 1, 1))),
        "CONTCAR": bi2se3().get_primitive_structure().to(fmt="poscar"),
        "charged.json": json.dumps(charged.as_dict()),
    }
    for name, text in texts.items():
        assert_same_cell(read(tmp_path, name, text), standardise(bi2se3()).structure, tolerance=1e-5)


def mgcu2():
    return Structure.from_spacegroup("Fd-3m", Lattice.cubic(7.03), ["Mg", "Cu"], [[0, 0, 0], [0.625] * 3])


LAVES, LAVES_SITES = (7.03, 7.03, 7.03, 90, 90, 90), "Mg .125 .125 .125 1\nCu .5 .5 .5 1"  # Mg2Cu with the other origin
SILICON = (5.431, 5.431, 5.431, 90, 90, 90)
NA3BI = typed_cif(
    "P 63/m m c", (5.448, 5.448, 9.655, 90, 90, 120), "Na1 0 0 .25 1\nNa2 .333 .667 .583 1\nBi .333 .667 .25 1"
)


@pytest.mark.parametrize(
    ("name", "text", "make"),
    [
        ("POSCAR", "\ufeff" + POSCAR.replace("\n", "\r\n"), rocksalt),
        ("POSCAR", POSCAR.replace("SnTe", "").replace("Sn Te", "Sn_d/3fa1 Te/77c2"), rocksalt),
        ("a.cif", "\ufeff" + typed_cif(formula="Sn1 Te1").replace("\n", "\r\n"), rocksalt),
        ("a.cif", "data_global\n_journal_year 1950\n" + typed_cif().replace("6.32", "6.32(1)"), rocksalt),
        ("a.cif", typed_cif("F d -3 m :1", SILICON, "Si 0 0 0 1"), silicon),
        ("a.cif", typed_cif("F d -3 m :2", SILICON, "Si .125 .125 .125 1"), silicon),
        ("a.cif", typed_cif("F d -3 m :2", SILICON, "Si .125 .125 .125 1") + "_space_group_IT_number 227", silicon),
        ("a.cif", typed_cif("Fd-3m", SILICON, "Si 0 0 0 1"), silicon),
        ("a.cif", typed_cif("Fd-3m", SILICON, "Si .125 .125 .125 1"), silicon),
        ("a.cif", typed_cif("Fd-3m", LAVES, LAVES_SITES, formula="Cu2 Mg"), mgcu2),
        ("a.cif", typed_cif("Fm3m"), rocksalt),
        ("a.cif", typed_cif("R -3 m", (4.46891484,) * 3 + (60,) * 3), rocksalt),
        ("a.cif", NA3BI, na3bi),
    ],
)
def test_files_as_people_save_and_type_them(tmp_path, name, text, make):
    assert_same_cell(read(tmp_path, name, text), standardise(make()).structure)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.cif", typed_cif(sites="Sn 0 0 0 .6\nPb 0 0 0 .4\nTe .5 .5 .5 1"), "partial occupancy .*Pb 0.4"),
        ("a.cif", typed_cif(formula="H Sn Te"), "formula is H Sn Te, but its atoms make SnTe"),
        ("a.cif", typed_cif(sites="Na 0 0 0 1\nOH1 .5 .5 .5 1"), "`OH1` is a group of atoms"),
        ("a.cif", typed_cif("F m 3 q"), "`F m 3 q` is not known"),
        ("a.cif", typed_cif("F d -3 m", LAVES, LAVES_SITES), "two origins"),
        ("a.cif", typed_cif(cell=(6.4, 6.4, 6.1, 90, 90, 90)), "does not fit its cell"),
        ("a.cif", typed_cif() + typed_cif().replace("data_typed", "data_other"), "holds 2 structures"),
        ("a.cif", typed_cif().replace("_cell_length_a 6.32", ""), "_cell_length"),
        ("a.cif", "<html>Not found</html>", "no CIF data block"),
        ("POSCAR", POSCAR.replace("Sn Te\n", ""), "names no elements"),
        ("POSCAR", POSCAR.removesuffix("0.5 0.5 0.5\n"), "a line or a value is missing"),
        ("POSCAR", POSCAR.replace("1 1", "1 99999999999"), "the limit is 2000"),
        ("POSCAR", "", "cannot be read as POSCAR"),
        ("a.xyz", "1\n\nSi 0 0 0\n", "a CIF .* or a POSCAR"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, name, text, cause):
    with pytest.raises(Refusal, match=f"{name}.*{cause}"):
        read(tmp_path, name, text)


def test_a_cell_choice_is_read_from_the_symbol(tmp_path):
    text = typed_cif("P 21/n", (5, 6, 7, 90, 100, 90), "Se .1 .2 .3 1") + "_space_group_IT_number 14"
    (tmp_path / "a.cif").write_text(text)
    assert [0.6, 0.3, 0.8] in read_structure(tmp_path / "a.cif").frac_coords.round(6).tolist()


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(Refusal, match="No such file"):
        read_structure(tmp_path / "absent.cif")


def test_json_runs_nothing_that_it_names(tmp_path, capsys):
    document = rocksalt().as_dict()
    document["sites"][0]["properties"] = {"note": {"@module": "this", "@class": "s"}}  # `this` prints on import
    assert len(read(tmp_path, "a.json", json.dumps(document))) == 2
    assert capsys.readouterr().out == ""
