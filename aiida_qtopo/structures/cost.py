"""How expensive a crystal is to verify, compared with another."""

import math

import numpy as np
from pymatgen.core import Element, Structure

from aiida_qtopo.errors import Refusal
from aiida_qtopo.structures.standard import standardise
from aiida_qtopo.structures.symmetrise import EXACT_ANGSTROM, Cell, find_symmetry, has_inversion

_MESH_POINTS_TIMES_VOLUME = (2 * math.pi / 0.2) ** 3  # Å³, at the default spacing
_POINTS_OFF_THE_MESH = 20  # the path and the wave functions, in passes of a whole self-consistent run
_BANDS_WHERE_ALGEBRA_RIVALS_FFT = 100
_NODE_SEARCH_FACTOR = 3


def estimated_cost(crystal: Structure) -> float:
    """k-points × plane waves × bands, in units in which silicon is about 1. The same for any cell of the crystal."""
    try:
        crystal = standardise(crystal).structure
        cell = Cell(crystal.lattice.matrix, crystal.frac_coords, np.array(crystal.atomic_numbers))
        rotations = find_symmetry(cell, EXACT_ANGSTROM).rotations
    except Refusal:  # its verification will say why
        rotations = np.eye(3, dtype=int)[None]
    order, centrosymmetric, volume = len(rotations), has_inversion(rotations), crystal.volume
    bands = sum(_valence_electrons(Element.from_Z(number)) for number in crystal.atomic_numbers)

    laue_order = order if centrosymmetric else 2 * order
    kpoints = _MESH_POINTS_TIMES_VOLUME / volume / laue_order + _POINTS_OFF_THE_MESH
    work = kpoints * volume * bands * (1 + bands / _BANDS_WHERE_ALGEBRA_RIVALS_FFT)
    return work * (1 if centrosymmetric else _NODE_SEARCH_FACTOR) / 12_500


def _valence_electrons(element: Element) -> int:
    """With the semicore shell that potentials usually keep."""
    if element.block == "p":
        return element.group if element.row > 3 else element.group - 10
    return min(element.Z, 20 if element.block == "f" else element.group + 8)
