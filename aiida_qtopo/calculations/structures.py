"""Calcfunctions that find structures and standardise them."""

from aiida import orm
from aiida.engine import calcfunction

from aiida_qtopo.structures.standard import STANDARD_VERSION, standardise, symmetry_record


@calcfunction
def standardise_structure(
    structure: orm.StructureData,
    settings: orm.Dict | None = None,
    version: orm.Int = STANDARD_VERSION,  # type: ignore[assignment]
) -> dict[str, orm.Data]:
    """The standard primitive cell, and a record of its symmetry. `settings` holds `standardise`'s limits.

    `version` is there for the cache's hash, which does not see imported code.
    """
    given = structure.get_pymatgen_structure()
    standard = standardise(given, **(settings.get_dict() if settings else {}))
    return {
        "structure": orm.StructureData(pymatgen=standard.structure),
        "symmetry": orm.Dict(symmetry_record(given, standard)),
    }
