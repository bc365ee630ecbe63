"""VASP's POSCAR. The analysis runs on clusters without pymatgen, so it reads this one format itself."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from aiida_qtopo.errors import Refusal
from aiida_qtopo.topology.crystal import Crystal


def read_poscar(path: Path, potcar_symbols: list[str]) -> Crystal:
    """`potcar_symbols` name the species of a file in the old format, which has no line for them."""
    title, *lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines() or [""]
    rows = (fields for line in lines if (fields := re.split("[!#]", line)[0].split()))
    try:
        return _parse(rows, potcar_symbols or title.split())
    except StopIteration:
        raise Refusal(f"{path} ends early: it is not a whole POSCAR.") from None
    except ValueError as error:
        raise Refusal(f"{path} is not a valid POSCAR: {error}.") from error


def _leading(pattern: str, fields: list[str]) -> list[str]:
    """VASP ignores whatever follows the values on a line."""
    end = next((index for index, field in enumerate(fields) if not re.fullmatch(pattern, field)), None)
    return fields[:end]


def _floats(fields: list[str], lengths: tuple[int, ...] = (3,)) -> np.ndarray:
    values = _leading(r"[-+]?(\d+\.?\d*|\.\d+)([eEdD][-+]?\d+)?", fields[:3])
    if len(values) not in lengths:
        raise ValueError(f"expected {' or '.join(map(str, lengths))} numbers in the line {' '.join(fields)!r}")
    return np.array([value.lower().replace("d", "e") for value in values], dtype=float)


def _parse(rows: Iterator[list[str]], fallback_names: list[str]) -> Crystal:
    scale = _floats(next(rows), (1, 3))
    lattice = np.array([_floats(next(rows)) for _ in range(3)])
    if abs(np.linalg.det(lattice * scale)) < 1e-9:
        raise ValueError("its cell has no volume")
    if scale[0] < 0:  # the volume
        scale = np.cbrt(-scale / abs(np.linalg.det(lattice)))
    fields = next(rows)
    names, fields = (fallback_names, fields) if fields[0].isdigit() else (fields, next(rows))
    counts = [int(count) for count in _leading(r"\d+", fields)]
    if not sum(counts):
        raise ValueError(f"expected the numbers of atoms in the line {' '.join(fields)!r}")
    symbols = _leading("[A-Z][a-z]?", [re.split(r"[_/\d]", name)[0] for name in names[: len(counts)]])
    if len(symbols) < len(counts):
        symbols = [f"(species {number + 1})" for number in range(len(counts))]
    mode = next(rows)[0]
    if mode[0] in "sS":  # selective dynamics
        mode = next(rows)[0]
    positions = np.array([_floats(next(rows)) for _ in range(sum(counts))])
    if mode[0] in "cCkK":
        positions = positions @ np.linalg.inv(lattice)
    return Crystal(lattice * scale, positions, np.repeat(symbols, counts).tolist())
