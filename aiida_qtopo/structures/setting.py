"""One cell for each crystal, however it was given.

The International Tables leave a choice of origins and orientations, and spglib's pick depends on its input. Parities,
weak indices and the positions of Weyl nodes depend on that pick, so it is made here from the crystal alone.
"""

import itertools
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import spglib

from aiida_qtopo.structures.symmetrise import EXACT_ANGSTROM, Cell, find_symmetry

_GRID = 12  # every translation of a standard setting is a multiple of 1/12

# Primitive vectors in the conventional basis, by the first letter of the space group's symbol.
_CENTRING = {
    "P": np.eye(3),
    "A": np.array([[2, 0, 0], [0, 1, 1], [0, -1, 1]]) / 2,
    "C": np.array([[1, -1, 0], [1, 1, 0], [0, 0, 2]]) / 2,
    "I": np.array([[-1, 1, 1], [1, -1, 1], [1, 1, -1]]) / 2,
    "F": np.array([[0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2,
    "R": np.array([[2, 1, 1], [-1, 1, 1], [-1, -2, 1]]) / 3,
}


def canonical_cell(symmetric: Cell) -> tuple[Cell, int, str]:
    """The Niggli-reduced primitive cell in the conventional Cartesian frame, with its group's number and symbol."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        dataset = find_symmetry(symmetric, EXACT_ANGSTROM)
        if dataset.choice == "1":  # origin choice 2, the next Hall number, is on an inversion centre
            dataset = find_symmetry(symmetric, EXACT_ANGSTROM, dataset.hall_number + 1)
        conventional = min(
            _descriptions(dataset), key=lambda positions: sorted(_sort_keys(positions, dataset.std_types))
        )
        lattice = np.asarray(spglib.niggli_reduce(_CENTRING[dataset.international[0]] @ dataset.std_lattice))
    lattice = lattice * np.sign(np.linalg.det(lattice))

    _, distinct = np.unique(dataset.std_mapping_to_primitive, return_index=True)
    numbers = dataset.std_types[distinct]
    positions = conventional[distinct] @ np.round(dataset.std_lattice @ np.linalg.inv(lattice))
    positions = _clean(positions - np.floor(positions + 1e-10))
    order = np.argsort(_sort_keys(positions, numbers))
    return Cell(_clean(lattice), positions[order], numbers[order]), int(dataset.number), str(dataset.international)


def _descriptions(dataset: Any) -> Iterator[np.ndarray]:
    """The conventional cell's positions in each orientation and origin that has the same standard operations."""
    lattice_point = Cell(dataset.std_lattice, np.zeros((1, 3)), np.ones(1, dtype=int))
    rotations, _ = _operations(dataset.hall_number)
    elements, counts = np.unique(dataset.std_types, return_counts=True)
    anchors = np.flatnonzero(dataset.std_types == elements[counts.argmin()])
    free = _free_axes(rotations)

    seen: set[bytes] = set()
    for turn in find_symmetry(lattice_point, EXACT_ANGSTROM).rotations.astype(int):
        if np.linalg.det(turn) < 0 or turn.tobytes() in seen:
            continue
        origins = _origins(dataset.hall_number, tuple(turn.flat))
        if len(origins):
            seen.update(equivalent.tobytes() for equivalent in turn @ rotations)
        for origin in origins:
            positions = dataset.std_positions @ turn.T + origin
            # Symmetry does not fix the origin along a polar axis: put it on an atom.
            for anchor in anchors if free.any() else anchors[:1]:
                yield positions - positions[anchor] * free


@cache
def _operations(hall_number: int) -> tuple[np.ndarray, np.ndarray]:
    """The setting's rotations, and its translations in twelfths."""
    operations: Any = spglib.get_symmetry_from_database(hall_number)
    return operations["rotations"].astype(int), np.round(operations["translations"] * _GRID).astype(int)


@cache
def _origins(hall_number: int, flat_turn: tuple[int, ...]) -> np.ndarray:
    """Every s for which x -> turn x + s maps the setting's operations onto themselves."""
    rotations, translations = _operations(hall_number)
    turn = np.reshape(flat_turn, (3, 3))
    inverse = np.round(np.linalg.inv(turn)).astype(int)
    shifts = np.array(list(itertools.product(*(range(1 if free else _GRID) for free in _free_axes(rotations)))))
    for rotation, translation in zip(turn @ rotations @ inverse, translations @ turn.T, strict=True):
        allowed = translations[(rotations == rotation).all(axis=(1, 2))]
        moved = (translation + shifts - shifts @ rotation.T) % _GRID
        shifts = shifts[(moved[:, None] == allowed).all(axis=-1).any(axis=-1)]
    return shifts / _GRID


def _free_axes(rotations: np.ndarray) -> np.ndarray:
    return (rotations == np.eye(3)).all(axis=(0, 1))


def _sort_keys(positions: np.ndarray, numbers: np.ndarray) -> list[int]:
    """An integer for each atom that orders by element, then by position."""
    steps = 10_000
    # The odd offset keeps typed decimals and simple fractions away from the edge of a step.
    digits = np.floor(positions * steps + 0.4142135).astype(np.int64) % steps
    return (np.column_stack([numbers, digits]) @ steps ** np.arange(3, -1, -1)).tolist()


def _clean(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < 1e-10, 0.0, values)
