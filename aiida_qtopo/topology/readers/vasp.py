"""A VASP folder: WAVECAR and POSCAR, and OUTCAR where there is one."""

import re
from pathlib import Path

import numpy as np

from aiida_qtopo.errors import Refusal
from aiida_qtopo.topology.crystal import Crystal, is_lattice_vector, spin_matrix
from aiida_qtopo.topology.readers.poscar import read_poscar
from aiida_qtopo.topology.run import Run

KINETIC_EV_ANGSTROM2 = 13.605826 * 0.529177249**2  # ħ²/2m from VASP's own constants, which decide the basis
COEFFICIENT_TYPES = {45200: "<c8", 45210: "<c16", 53300: "<c8", 53310: "<c16"}
LATTICE_TOLERANCE_ANGSTROM = 1e-3
POSITION_TOLERANCE = 1e-4
NO_SPIN_ORBIT = "The run in {} has no spin-orbit coupling. Repeat it with vasp_ncl and LSORBIT = .TRUE."


class Wavecar:
    """Records of one length: two headers, then for each k-point its energies and one record for each band."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_bytes = 0
        length, spins, tag = self._read(0, 3)
        if tag not in COEFFICIENT_TYPES or spins not in (1, 2) or not 96 <= length < 2**40:
            raise Refusal(f"{path} is not a WAVECAR: its header is not one that VASP writes.")
        if spins == 2:
            raise Refusal(NO_SPIN_ORBIT.format(path.parent))
        self.record_bytes, self.dtype = int(length), COEFFICIENT_TYPES[int(tag)]
        header = self._read(1, 12)
        self.cutoff_ev, self.lattice = header[2], header[3:].reshape(3, 3)
        if not (np.isfinite(header).all() and (header[:3] >= 1).all() and np.linalg.det(self.lattice)):
            raise Refusal(f"{path} is damaged: its header holds no k-points, bands or cell.")
        count, self.bands = int(header[0]), int(header[1])
        self.energy_records = -(-8 * (4 + 3 * self.bands) // self.record_bytes)
        rows = np.array([self._read(self._first_record(index), 4 + 3 * self.bands) for index in range(count)])
        if not (np.isfinite(rows).all() and (rows[:, 0] >= 1).all()):
            raise Refusal(f"{path} is damaged: some k-points were never written. Did VASP finish?")
        self.sizes, self.kpoints, self.energies_ev = rows[:, 0].astype(int), rows[:, 1:4], rows[:, 4::3]
        self._read(self._first_record(count) - 1, self.sizes[-1], self.dtype)  # the very last band is there
        self.miller(0)  # these are spinors

    def _first_record(self, index: int) -> int:
        return 2 + index * (self.energy_records + self.bands)

    def _read(self, record: int, count: int, dtype: str = "<f8") -> np.ndarray:
        offset, size = record * self.record_bytes, self.path.stat().st_size
        if offset + count * np.dtype(dtype).itemsize > size:
            raise Refusal(
                f"{self.path} is truncated: it ends after {size} bytes. "
                "Check that VASP finished with LWAVE = .TRUE. and that the file was copied whole."
            )
        return np.fromfile(self.path, dtype=dtype, count=count, offset=offset)

    def miller(self, index: int) -> np.ndarray:
        """The file does not list the plane waves. They are those under the cutoff, in FFT order, x fastest."""
        k = self.kpoints[index]
        radius = np.sqrt(self.cutoff_ev / KINETIC_EV_ANGSTROM2) / (2 * np.pi)
        limits = np.ceil(radius * np.linalg.norm(self.lattice, axis=1) + np.abs(k)).astype(int)
        z, y, x = np.meshgrid(*(np.r_[0 : limit + 1, -limit:0] for limit in limits[::-1]), indexing="ij")
        box = np.stack([x.ravel(), y.ravel(), z.ravel()], axis=1)
        miller = box[np.linalg.norm((box + k) @ np.linalg.inv(self.lattice).T, axis=1) < radius]
        if self.sizes[index] in (len(miller), (len(miller) + 1) // 2):  # vasp_std, vasp_gam
            raise Refusal(NO_SPIN_ORBIT.format(self.path.parent))
        if self.sizes[index] != 2 * len(miller):
            raise Refusal(
                f"{self.path} has {self.sizes[index]} coefficients at k-point {index + 1}, but its cell and cutoff "
                f"give {2 * len(miller)}. It is damaged, or the cell changed during the run: repeat it as a static run."
            )
        return miller

    def coefficients(self, index: int, band: int) -> np.ndarray:
        record = self._first_record(index) + self.energy_records + band
        return self._read(record, self.sizes[index], self.dtype).reshape(2, -1)


def read_vasp(folder: Path) -> Run:
    wavecar = Wavecar(folder / "WAVECAR")
    outcar, incar = (_text(folder / name) for name in ("OUTCAR", "INCAR"))
    incar = re.sub("[!#].*", "", incar)
    if re.search(r"LSORBIT\s*=\s*\.?F", outcar or incar, re.IGNORECASE):
        raise Refusal(NO_SPIN_ORBIT.format(folder))
    if not (folder / "POSCAR").exists():
        raise Refusal(f"{folder} has no POSCAR, and a WAVECAR does not hold the atoms.")
    crystal = read_poscar(folder / "POSCAR", re.findall(r"VRHFIN\s*=\s*(\w+)", outcar))
    _check_structure(folder, crystal, wavecar, outcar)
    # Some of VASP's minimisers leave the bands out of order.
    order = np.argsort(wavecar.energies_ev, axis=1, kind="stable")
    spin_frame = _spin_frame(incar)

    def read_coefficients(index: int, bands: int) -> tuple[np.ndarray, np.ndarray]:
        rows = [wavecar.coefficients(index, band) for band in order[index, :bands]]
        return wavecar.miller(index), spin_frame @ np.array(rows)

    electrons, fermi = _last_numbers(r"NELECT\s*=", outcar), _last_numbers(r"E-fermi\s*:", outcar)
    return Run(
        folder=folder,
        crystal=crystal,
        kpoints=wavecar.kpoints,
        energies_ev=np.sort(wavecar.energies_ev, axis=1),
        read_coefficients=read_coefficients,
        electrons=electrons[0] if electrons else None,
        fermi_ev=fermi[0] if fermi else None,
        moment_bohr=float(np.linalg.norm(_last_numbers("number of electron .* magnetization", outcar))),
    )


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def _last_numbers(label: str, text: str) -> list[float]:
    """The numbers that follow the last occurrence of a label, on its line."""
    matches = re.findall(rf"{label}((?:[ \t,]*[-+]?(?:\d+\.?\d*|\.\d+))+)", text)
    return [float(number) for number in re.findall(r"[-+]?(?:\d+\.?\d*|\.\d+)", matches[-1])] if matches else []


def _spin_frame(incar: str) -> np.ndarray:
    """VASP quantises spin along SAXIS. This matrix takes its spinors to the Cartesian frame."""
    axis = _last_numbers(r"SAXIS\s*=", incar.upper())
    x, y, z = axis if len(axis) == 3 else (0.0, 0.0, 1.0)
    azimuth, polar = np.arctan2(y, x), np.arctan2(np.hypot(x, y), z)
    about_z = np.array([[np.cos(azimuth), -np.sin(azimuth), 0], [np.sin(azimuth), np.cos(azimuth), 0], [0, 0, 1]])
    about_y = np.array([[np.cos(polar), 0, np.sin(polar)], [0, 1, 0], [-np.sin(polar), 0, np.cos(polar)]])
    return spin_matrix(about_z @ about_y)


def _check_structure(folder: Path, crystal: Crystal, wavecar: Wavecar, outcar: str) -> None:
    advice = "Use the POSCAR of the static run that wrote the WAVECAR."
    difference = np.abs(crystal.lattice - wavecar.lattice).max()
    if difference > LATTICE_TOLERANCE_ANGSTROM:
        raise Refusal(
            f"The POSCAR in {folder} does not match the WAVECAR: "
            f"their lattice vectors differ by up to {difference:.3f} Å. {advice}"
        )
    block = re.search(r"position of ions in fractional coordinates.*\n((?:(?: +-?\d+\.\d+){3} *\n)+)", outcar)
    if block:
        positions = np.array(block[1].split(), dtype=float).reshape(-1, 3)
        same_count = positions.shape == crystal.positions.shape
        if not (same_count and is_lattice_vector(positions - crystal.positions, POSITION_TOLERANCE).all()):
            raise Refusal(f"The POSCAR in {folder} does not match the run: the OUTCAR has other atoms. {advice}")
