"""A campaign's outcome as one table."""

import pandas as pd
from aiida.engine import calcfunction

from aiida_qtopo.data.table import TableData
from aiida_qtopo.data.verdict import VerdictData

_VERDICT_FIELDS = ("verdict", "topological", "reason", "failure", "direct_gap_ev", "indirect_gap_ev")


@calcfunction
def summarise_campaign(candidates: TableData, matches: TableData, **verdicts: VerdictData) -> TableData:
    """A row for every candidate. `outcome` is `verified`, `failed`, or why it had no structure."""
    found = {row["key"]: row for row in matches.to_frame().to_dict("records")}
    rows = []
    for candidate in candidates.to_frame().to_dict("records"):
        match, verdict = found[candidate["key"]], verdicts.get(candidate["key"])
        fields = verdict.to_dict() if verdict else {}
        verified = "verified" if verdict and not fields["failure"] else "failed"
        rows.append(
            {name: candidate.get(name) for name in ("key", "formula", "g_q", "p_extended")}
            | {name: match[name] for name in ("source", "material_id", "spacegroup")}
            | {"outcome": verified if match["status"] == "ok" else match["status"]}
            | {name: fields.get(name) for name in _VERDICT_FIELDS}
            | {"verdict_uuid": verdict.uuid if verdict else None}
        )
    return TableData(pd.DataFrame(rows))
