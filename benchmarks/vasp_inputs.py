"""The VASP inputs of the paper's two candidates that are too large for the validation, without VASP.

    python -m benchmarks.vasp_inputs FOLDER

This is `qtopo verify --protocol paper --dry-run` in a throw-away profile, with the tests' double as the code. Its
invented POTCARs have the real ones' numbers of valence electrons, on which NBANDS depends.
"""

import argparse
import os
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.real_dft import qtopo
from tests.vasp import double

MATERIALS = ("mp-1105778", "mp-5335")  # Sc7P3, U2PdS4
VALENCE = {"Sc_sv": 11, "P": 5, "U": 14, "Pd": 10, "S": 6}
ENMAX_EV = 260  # about the real ones'; the protocol's ENCUT is far above it


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    target = parser.parse_args().folder
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(target):
        os.environ["AIIDA_PATH"] = scratch
        potentials = {name: (electrons, ENMAX_EV) for name, electrons in VALENCE.items()}
        potcars = double.write_potcars(Path(scratch, "potpaw_double"), potentials=potentials)
        std, ncl = (double.write_program(Path(scratch, f"vasp_{build}"), build) for build in ("std", "ncl"))
        qtopo("setup", "--vasp-std", std, "--vasp-ncl", ncl, "--potcars", potcars, "--cores", 1)
        print(qtopo("verify", *MATERIALS, "--code", "vasp_ncl@localhost", "--protocol", "paper", "--dry-run"))


if __name__ == "__main__":
    main()
