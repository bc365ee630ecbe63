"""Real spin-orbit DFT on crystals whose verdict needs Wilson loops or the node search.

    python -m benchmarks.topology_dft FOLDER [CASE ...] [--cores N]

Each case is `qtopo verify --no-relax --protocol fast` on nothing but the structure, in a profile of its own under
FOLDER. A case that has its JSON file there is not run again. Exits 1 if a result is not the published one.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from aiida import orm
from pymatgen.core import Lattice, Structure
from tabulate import tabulate

from aiida_qtopo.structures.files import read_structure
from benchmarks.real_dft import qtopo, seconds_of, use_profile_in

CRYSTALS = Path(__file__).parents[1] / "examples" / "crystals"


def zinc_blende(species, a, strain=(1, 1, 1)):
    lattice = a / 2 * (1 - np.eye(3)) * strain
    return Structure(lattice, species, [[0, 0, 0], [0.25, 0.25, 0.25]])


def structures():
    layer = [[0, 0, 0], [2 / 3, 1 / 3, 0.749], [1 / 3, 2 / 3, 0.3072]]
    return {
        "GaAs": zinc_blende(["Ga", "As"], 5.65),
        "SnTe": read_structure(CRYSTALS / "SnTe.cif"),
        "HgTe_compressed": zinc_blende(["Hg", "Te"], 6.46, (1.02, 1.02, 0.96)),
        "HgTe_stretched": zinc_blende(["Hg", "Te"], 6.46, (0.98, 0.98, 1.04)),
        "TaAs": Structure.from_spacegroup(
            109, Lattice.tetragonal(3.4348, 11.641), ["Ta", "As"], [[0, 0, 0], [0, 0, 0.417]]
        ),
        "BiTeI": Structure(Lattice.hexagonal(4.339, 6.854), ["Bi", "Te", "I"], layer),
        "Bi2Se3": read_structure(CRYSTALS / "Bi2Se3.cif"),
    }


def as_published(case, verdict):
    name, search = verdict["verdict"], verdict["evidence"]["search"]
    return {
        "GaAs": name == "trivial",
        "SnTe": name == "crystalline_ti" and 2 in search["mirror_chern_numbers"].values(),
        "HgTe_compressed": name == "strong_ti" and search["z2"] == [1, 0, 0, 0] and verdict["indicators"] == {"z2": 1},
        "HgTe_stretched": name != "trivial",
        "TaAs": name == "weyl_semimetal" and [node["copies"] for node in verdict["weyl_nodes"]] == [8, 16],
        "BiTeI": name == "trivial",
        "Bi2Se3": name == "strong_ti" and search["z2"] == [1, 0, 0, 0],
    }[case]


def run(structure, path, extra):
    structure.to(path.with_suffix(".vasp"), fmt="poscar")
    start = time.monotonic()
    options = ["--no-relax", "--protocol", "fast", "--json", "--recompute", *extra]
    [verdict] = json.loads(qtopo("verify", path.with_suffix(".vasp"), *options))
    path.write_text(json.dumps({"verdict": verdict, "wall": time.monotonic() - start}))


def row(case, record):
    verdict, search = record["verdict"], record["verdict"]["evidence"]["search"]
    seconds = seconds_of(orm.load_node(verdict["uuid"]).creator.caller)
    waiting = record["wall"] - seconds["dft_wall"] - seconds["analysis_cpu"]
    return {
        "case": case,
        "verdict": verdict["verdict"],
        "as published": as_published(case, verdict),
        "loops": search["z2"],
        "nodes": [node["copies"] for node in verdict["weyl_nodes"]],
        "gap (eV)": round(verdict["direct_gap_ev"], 3),
        "k-points": search["kpoints"],
        "rounds": search["rounds"],
        "DFT CPU (s)": round(seconds["dft_cpu"]),
        "analysis": f"{seconds['analysis_cpu'] / seconds['dft_cpu']:.0%}",
        "DFT wall (s)": round(seconds["dft_wall"]),
        "AiiDA": f"{waiting / seconds['dft_wall']:.0%}",
        "wall (min)": round(record["wall"] / 60, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {' '.join(structures())}")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--keep-wave-functions", action="store_const", const=["--keep-wave-functions"], default=[])
    options = parser.parse_args()
    use_profile_in(options.folder, options.cores)
    rows = []
    for case in options.cases or structures():
        path = options.folder / f"{case}.json"
        if not path.exists():
            run(structures()[case], path, options.keep_wave_functions)
        rows.append(row(case, json.loads(path.read_text())))
    print(tabulate(rows, headers="keys", tablefmt="github"))
    sys.exit(not all(each["as published"] for each in rows))


if __name__ == "__main__":
    main()
