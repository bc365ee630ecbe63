"""A crystal's formula, as people write it."""

from pymatgen.core import Composition, Structure


def formula_of(crystal: Structure | Composition) -> str:
    """Reduced, in IUPAC's order: by electronegativity, which is pymatgen's default, PbTe would be TePb."""
    composition = crystal if isinstance(crystal, Composition) else crystal.composition
    return composition.get_reduced_formula_and_factor(iupac_ordering=True)[0]
