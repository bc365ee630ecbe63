"""Real pw.x on a crystal without inversion, through the command line and AiiDA."""

import numpy as np
import pytest
from pymatgen.core import Structure

pytestmark = pytest.mark.dft


def test_compressed_hgte_is_a_strong_insulator_by_loops_and_by_its_indicator(espresso, tmp_path):
    lattice = 6.46 / 2 * (1 - np.eye(3)) * [1.02, 1.02, 0.96]
    Structure(lattice, ["Hg", "Te"], [[0, 0, 0], [0.25, 0.25, 0.25]]).to(tmp_path / "HgTe.cif")
    cheap = [
        "parameters.all.SYSTEM.ecutwfc=36",
        "kpoint_spacing=0.45",
        "path_spacing=0.5",
        "analysis.mesh_spacing=0.43",
    ]
    options = ["--protocol", "fast", "--no-relax", *(word for setting in cheap for word in ("--set", setting))]
    [verdict] = espresso.json("verify", tmp_path / "HgTe.cif", *options)
    search = verdict["evidence"]["search"]
    assert (verdict["verdict"], verdict["spacegroup"], verdict["indicators"]) == ("strong_ti", 119, {"z2": 1})
    assert verdict["z2"] == search["z2"] == [1, 0, 0, 0]
    assert search["unfinished"] is None
    assert search["rounds"] > 2
