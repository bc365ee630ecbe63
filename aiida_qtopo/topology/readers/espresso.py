"""Quantum ESPRESSO's `*.save` folder, with Fortran or HDF5 wave functions."""

import re
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from aiida_qtopo.errors import Refusal
from aiida_qtopo.topology.crystal import K_TOLERANCE, Crystal
from aiida_qtopo.topology.run import Run

XML_NAME = "data-file-schema.xml"
BOHR_ANGSTROM = 0.529177210903
HARTREE_EV = 27.211386245988
LIGHT_ELEMENT = r'element\s*=\s*"\s*(H|He|Li|Be|B|C|N|O|F|Ne)\s*"'  # whose coupling hardly counts


def read_espresso(save: Path) -> Run:
    try:
        return _read_description(save)
    except Refusal:
        raise
    except (ElementTree.ParseError, ValueError, KeyError) as error:
        raise Refusal(f"{save / XML_NAME} is truncated or damaged ({error}). Did pw.x finish?") from error


def _numbers(parent: ElementTree.Element, path: str) -> np.ndarray:
    """One row for each element that matches."""
    rows = [(element.text or "").split() for element in parent.iterfind(path)]
    if not rows:
        raise ValueError(f"it has no {path}")
    return np.array(rows, dtype=float)


def _read_description(save: Path) -> Run:
    root = ElementTree.parse(save / XML_NAME).getroot()
    cell = "output/atomic_structure"
    bands = "output/band_structure"
    lattice_bohr = _numbers(root, f"{cell}/cell/*")
    if root.findtext(f"{bands}/spinorbit") != "true":
        raise Refusal(
            f"The run in {save} has no spin-orbit coupling. Repeat it with noncolin = .true., lspinorb = .true. "
            "and fully relativistic pseudopotentials."
        )
    _check_pseudopotentials(save, root)
    status = (root.findtext("exit_status") or root.findtext("status") or "0").strip()  # renamed in version 7
    if status != "0":
        raise Refusal(f"The run in {save} did not finish or did not converge: pw.x gave the status {status}.")
    atoms = f"{cell}/atomic_positions/atom"
    crystal = Crystal(
        lattice_bohr * BOHR_ANGSTROM,
        _numbers(root, atoms) @ np.linalg.inv(lattice_bohr),
        _species(root, [atom.attrib["name"] for atom in root.iterfind(atoms)]),
    )
    reciprocal = _numbers(root, "output/basis_set/reciprocal_lattice/*")
    kpoints = _numbers(root, f"{bands}/ks_energies/k_point") @ np.linalg.inv(reciprocal)
    fermi = root.findtext(f"{bands}/fermi_energy") or root.findtext(f"{bands}/highestOccupiedLevel")
    return Run(
        folder=save,
        crystal=crystal,
        kpoints=kpoints,
        energies_ev=_numbers(root, f"{bands}/ks_energies/eigenvalues") * HARTREE_EV,
        read_coefficients=partial(_read_coefficients, save, kpoints),
        electrons=_numbers(root, f"{bands}/nelec").item(),
        fermi_ev=float(fermi) * HARTREE_EV if fermi else None,
        moment_bohr=float(root.findtext("output/magnetization/absolute", "0")),
    )


def _check_pseudopotentials(save: Path, root: ElementTree.Element) -> None:
    """Given a scalar-relativistic pseudopotential, pw.x leaves out that element's spin-orbit coupling and goes on."""
    for name in root.iterfind("output/atomic_species/species/pseudo_file"):
        path = save / (name.text or "").strip()
        text = path.read_text(errors="replace") if path.is_file() else ""
        if re.search(r'has_so\s*=\s*"\s*\.?f', text, re.IGNORECASE) and not re.search(LIGHT_ELEMENT, text):
            raise Refusal(f"{path} has no spin-orbit coupling. Repeat the run with a fully relativistic one.")


def _species(root: ElementTree.Element, names: list[str]) -> list[str]:
    """Kinds such as Se1 and Se2 are one element if they share a pseudopotential."""
    kinds = root.iterfind("output/atomic_species/species")
    pseudos = {kind.attrib["name"]: kind.findtext("pseudo_file") for kind in kinds}
    first_names = {pseudo: name for name, pseudo in reversed(pseudos.items())}
    symbols = {pseudo: name.rstrip("0123456789_-") for pseudo, name in first_names.items()}
    labels = symbols if len(set(symbols.values())) == len(symbols) else first_names
    return [labels[pseudos[name]] for name in names]


def _read_coefficients(save: Path, kpoints: np.ndarray, index: int, bands: int) -> tuple[np.ndarray, np.ndarray]:
    readers = {save / f"wfc{index + 1}.hdf5": _read_hdf5, save / f"wfc{index + 1}.dat": _read_fortran}
    path = next((path for path in readers if path.exists()), None)
    if path is None:
        raise Refusal(f"{save} has no wfc{index + 1}.dat or .hdf5. Repeat the run with disk_io = 'low' or higher.")
    try:
        k, miller, rows = readers[path](path, bands)
        coefficients = rows.reshape(bands, 2, len(miller))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Refusal(f"{path} is truncated or damaged ({error}). Repeat the run.") from error
    if np.abs(k - kpoints[index]).max() > K_TOLERANCE:
        raise Refusal(f"{path} is left over from another run: its k-point is not the one in {XML_NAME}.")
    return miller.astype(int), coefficients


def _read_hdf5(path: Path, bands: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    import h5py

    with h5py.File(path, "r", locking=False) as file:  # cluster file systems often cannot lock
        miller = file["MillerIndices"]
        reciprocal = [miller.attrs[name] for name in ("bg1", "bg2", "bg3")]
        return file.attrs["xk"] @ np.linalg.inv(reciprocal), miller[:], file["evc"][:bands].view(complex)


def _read_fortran(path: Path, bands: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from scipy.io import FortranFile

    with FortranFile(path) as file:
        k = file.read_record("i4,3f8,i4,i4,f8")[0][1]  # index, k, spin, gamma only, scale
        file.read_ints()  # sizes, which the records' lengths repeat
        reciprocal = file.read_reals().reshape(3, 3)
        miller = file.read_ints().reshape(-1, 3)
        return k @ np.linalg.inv(reciprocal), miller, np.array([file.read_record(complex) for _ in range(bands)])
