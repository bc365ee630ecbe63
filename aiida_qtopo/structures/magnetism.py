"""Where a magnetic ground state is plausible enough to be worth a spin-polarised run."""

from pymatgen.core import Element, Structure

# Metals whose d shell orders in known compounds. Those with an open f shell are added below.
_OPEN_D_SHELL = frozenset("Ti V Cr Mn Fe Co Ni Cu Mo Tc Ru Rh Pd Re Os Ir".split())  # noqa: SIM905
_OPEN_F_SHELL = frozenset(Element.from_Z(number).symbol for number in (*range(58, 71), *range(91, 103)))
# O2 is 1.21 Å long and superoxide 1.33 Å; peroxide, which has no moment, is 1.49 Å.
_OPEN_SHELL_OXYGEN_ANGSTROM = 1.42


def may_be_magnetic(structure: Structure) -> bool:
    if set(structure.symbol_set) & (_OPEN_D_SHELL | _OPEN_F_SHELL):
        return True
    oxygen = [site for site in structure if site.specie.symbol == "O"]
    return bool(oxygen) and any(Structure.from_sites(oxygen).get_all_neighbors(_OPEN_SHELL_OXYGEN_ANGSTROM))
