"""From the analyses of one material to its verdict node."""

from collections.abc import Mapping
from typing import Any

from aiida import orm
from aiida.engine import calcfunction

from aiida_qtopo.data.verdict import VerdictData
from aiida_qtopo.structures.naming import formula_of

_WITHOUT_EVIDENCE: dict[str, Any] = {
    "verdict": "inconclusive",
    "topological": None,
    "indicators": {},
    "z2": None,
    "weyl_nodes": [],
    "direct_gap_ev": None,
    "indirect_gap_ev": None,
    "evidence": {},
}


def reconcile(relaxed: Mapping[str, Any], source: Mapping[str, Any]) -> dict[str, Any]:
    """The relaxed geometry's verdict, unless the source geometry contradicts it."""
    both = {
        "geometries": {
            name: {field: value for field, value in verdict.items() if field != "evidence"}
            for name, verdict in (("relaxed", relaxed), ("source", source))
        }
    }
    if {relaxed["topological"], source["topological"]} == {True, False}:
        reason = (
            f"The verdict depends on the geometry: {relaxed['verdict']} when relaxed (least direct gap "
            f"{relaxed['direct_gap_ev']:.3f} eV), {source['verdict']} as given ({source['direct_gap_ev']:.3f} eV). "
            "Verify a measured structure without relaxation."
        )
        return {**relaxed, **both, "verdict": "inconclusive", "topological": None, "reason": reason}
    return {**relaxed, **both, "reason": f"{relaxed['reason']} The unrelaxed geometry is {source['verdict']}."}


@calcfunction
def record_verdict(
    structure: orm.StructureData,
    circumstances: orm.Dict,
    source_symmetry: orm.Dict | None = None,
    relaxed_symmetry: orm.Dict | None = None,
    source_result: orm.Dict | None = None,
    relaxed_result: orm.Dict | None = None,
) -> VerdictData:
    """`circumstances` has fields for the verdict itself, and `stopped_because` if no analysis gets to decide."""
    fields = circumstances.get_dict()
    stopped_because = fields.pop("stopped_because")
    results = [result.get_dict() for result in (relaxed_result, source_result) if result is not None]
    if stopped_because:
        verdict = _WITHOUT_EVIDENCE | {"reason": stopped_because}
    else:
        verdict = reconcile(*results) if len(results) == 2 else results[0]

    before: dict[str, Any] = {} if source_symmetry is None else source_symmetry.get_dict()
    after: dict[str, Any] = {} if relaxed_symmetry is None else relaxed_symmetry.get_dict()
    crystal = {
        "formula": formula_of(structure.get_pymatgen_structure()),
        "elements": sorted(structure.get_symbols_set()),
        "spacegroup": (after or before).get("spacegroup"),
        "spacegroup_before_relaxation": before.get("spacegroup"),
        "spacegroup_after_relaxation": after.get("spacegroup"),
        "warnings": before.get("warnings", []) + after.get("warnings", []),
    }
    return VerdictData({"geometries": None} | verdict | crystal | fields)
