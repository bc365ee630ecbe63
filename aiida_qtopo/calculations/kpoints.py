"""The k-points that are known before any DFT has run."""

from aiida import orm
from aiida.engine import calcfunction

from aiida_qtopo.structures.standard import band_path
from aiida_qtopo.topology.planning import first_kpoints


def planned_kpoints(structure: orm.StructureData, path_spacing: float) -> dict[str, orm.KpointsData]:
    """`bands`: the seekpath path. `states`: the first batch for the analysis, with the maximal k-points."""
    crystal = structure.get_pymatgen_structure()
    path = band_path(crystal, path_spacing)
    first = first_kpoints(crystal.lattice.matrix, crystal.frac_coords, crystal.atomic_numbers)
    planned = {"bands": orm.KpointsData(), "states": orm.KpointsData(description="the maximal k-points")}
    for kpoints, points in zip(planned.values(), (path.kpoints, first), strict=True):
        kpoints.set_cell_from_structure(structure)
        kpoints.set_kpoints(points)
    planned["bands"].labels = path.labels
    return planned


@calcfunction
def plan_kpoints(
    structure: orm.StructureData, path_spacing: orm.Float, analysis_version: orm.Int
) -> dict[str, orm.KpointsData]:
    """`analysis_version` is an input so that a cached plan is never served to a newer analysis."""
    return planned_kpoints(structure, path_spacing.value)
