"""Verdicts as training rows for the next rule."""

import pandas as pd
from aiida import orm
from aiida.engine import calcfunction

from aiida_qtopo.data.table import TableData
from aiida_qtopo.data.verdict import VerdictData
from aiida_qtopo.errors import Refusal


@calcfunction
def label_from_verdicts(**verdicts: VerdictData) -> TableData:
    """`formula`, `spacegroup`, `label` and `verdict_uuid`: a row for each material with a conclusive verdict.

    The space group is the source's, as in the labelled lists. A material whose verdicts contradict each other is
    left out, like one that the lists give both labels.
    """
    materials: dict[tuple[str, int], dict[bool, str]] = {}
    for verdict in sorted(verdicts.values(), key=lambda verdict: verdict.ctime):
        fields = verdict.to_dict()
        if fields["topological"] is not None:
            material = (fields["formula"], fields.get("spacegroup_before_relaxation") or fields["spacegroup"])
            materials.setdefault(material, {})[fields["topological"]] = verdict.uuid
    rows = [
        (*material, int(topological), uuid)
        for material, found in materials.items()
        if len(found) == 1
        for topological, uuid in found.items()
    ]
    return TableData(pd.DataFrame(rows, columns=["formula", "spacegroup", "label", "verdict_uuid"]))


def rows_from_verdicts() -> TableData:
    """The `extra` rows of a training, from every conclusive verdict of the profile."""
    query = orm.QueryBuilder().append(VerdictData, project=["*", "attributes.topological"])
    conclusive = {f"verdict_{node.pk}": node for node, topological in query.all() if topological is not None}
    if not conclusive:
        raise Refusal("This profile has no conclusive verdict to train on. `qtopo results` lists what it has.")
    return label_from_verdicts(**conclusive)
