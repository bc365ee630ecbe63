"""A test double for VASP, and invented POTCARs for it."""

import shlex
import sys

from tests.installation import CHECKOUT

# Name -> valence electrons and ENMAX. Hg and Cl are the tight-binding model's orbitals and its spectator.
POTENTIALS = {
    "Sn_d": (14, 240),
    "Sn": (4, 100),
    "Te": (6, 175),
    "Bi": (5, 105),
    "Fe": (8, 270),
    "Li_sv": (3, 500),
    "Hg": (1, 30),
    "Cl": (1, 30),
}
SECRET = "what follows the header is licensed"


def write_potcars(folder, functional="PE", potentials=POTENTIALS):
    for name, (electrons, enmax_ev) in potentials.items():
        title = f"PAW_{functional} {name} 01Jan2000"
        (folder / name).mkdir(parents=True)
        (folder / name / "POTCAR").write_text(
            f"  {title}\n {electrons}.0\n parameters from PSCTR are:\n   VRHFIN ={name.split('_')[0]}: invented\n"
            f"   LEXCH  = {functional}\n   TITEL  = {title}\n   POMASS = 1.000; ZVAL   = {electrons}.000\n"
            f"   ENMAX  = {enmax_ev}.000; ENMIN  = 20.000 eV\n   LPAW   = T\n"
            f" END of PSCTR-controll parameters\n {SECRET}\n End of Dataset\n"
        )
    return folder


def write_program(path, build):
    path.write_text(
        f"#!/bin/sh\nexport PYTHONPATH={shlex.quote(str(CHECKOUT))}\n"
        f"exec {shlex.quote(sys.executable)} -m tests.vasp.double.program {build}\n"
    )
    path.chmod(0o755)
    return path
