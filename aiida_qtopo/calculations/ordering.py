"""The order in which a campaign spends its computer time."""

import pandas as pd
from aiida import orm
from aiida.engine import calcfunction

from aiida_qtopo.data.table import TableData
from aiida_qtopo.structures.cost import estimated_cost

# AiiDA's cache hash covers this file but not what it imports: raise this when the estimate changes.
ALGORITHM_VERSION = 1


@calcfunction
def order_candidates(
    candidates: TableData, rank_by: orm.Str, version: int = ALGORITHM_VERSION, **structures: orm.StructureData
) -> TableData:
    """`key`, `score`, `cost` and `priority` of those with a structure: the most score for its cost comes first."""
    scores = candidates.to_frame().set_index("key")[rank_by.value]
    rows = []
    for key, score in scores[scores.index.isin(structures)].items():
        cost = estimated_cost(structures[key].get_pymatgen_structure())
        # Dividing a negative score would put the expensive one first.
        rows.append({"key": key, "score": score, "cost": cost, "priority": score / cost if score > 0 else score * cost})
    return TableData(pd.DataFrame(rows).sort_values("priority", ascending=False, kind="stable"))
