"""`python -m tests.vasp.fetch_vasprun`: a real spin-orbit vasprun.xml, from Debian's pymatgen-test-files.

The package would take 850 MB if installed. Projections on atoms, which are 190 MB of the file and which the spin-orbit
steps do not ask for, are left out.
"""

import gzip
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VASPRUN = Path(sys.prefix, "share", "vasprun-spin-orbit.xml")


def without_projections(lines):
    inside = False
    for line in lines:
        inside |= line.strip() in (b"<partial>", b"<projected>")
        if not inside:
            yield line
        inside &= line.strip() not in (b"</partial>", b"</projected>")


def fetch():
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "-qq", "download", "pymatgen-test-files"], cwd=scratch, check=True)
        unpack = ["dpkg-deb", "--fsys-tarfile", *Path(scratch).glob("*.deb")]
        with (
            subprocess.Popen(unpack, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as unpacking,
            tarfile.open(fileobj=unpacking.stdout, mode="r|") as archive,
        ):
            member = next(member for member in archive if member.name.endswith("/vasprun.xml.int_Te_SOC.gz"))
            return b"".join(without_projections(gzip.open(archive.extractfile(member))))


if __name__ == "__main__" and not VASPRUN.exists():
    VASPRUN.parent.mkdir(exist_ok=True)
    VASPRUN.write_bytes(fetch())
