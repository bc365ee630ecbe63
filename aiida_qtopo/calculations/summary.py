"""A campaign's outcome as one table."""

import pandas as pd
from aiida import orm
from aiida.engine import calcfunction

from aiida_qtopo.data.table import TableData
from aiida_qtopo.data.verdict import VerdictData
from aiida_qtopo.structures.lookup import OK

_COLUMNS = (
    *("key", "formula", "g_q", "p_extended", "source", "material_id", "spacegroup", "outcome", "verdict"),
    *("topological", "reason", "failure", "direct_gap_ev", "indirect_gap_ev", "core_hours", "verdict_uuid"),
)
_NOT_RUN = {"outcome": "not_run", "reason": "The campaign ended before its turn."}


@calcfunction
def summarise_campaign(
    candidates: TableData, matches: TableData, accounts: orm.Dict, **verdicts: VerdictData
) -> TableData:
    """A row for every candidate. `outcome` is `verified`, `failed`, `not_run` or `no_structure`.

    `accounts` has, by key, the `core_hours` of each verification that the campaign started, and the `failure` and
    `reason` of one that left no verdict.
    """
    found, started = {row["key"]: row for row in matches.to_frame().to_dict("records")}, accounts.get_dict()
    rows = []
    for candidate in candidates.to_frame().to_dict("records"):
        key = candidate["key"]
        match, verdict, account = found[key], verdicts.get(key), started.get(key, {})
        if match["status"] != OK:
            outcome = {"outcome": "no_structure", "reason": match["status"]}
        elif isinstance(verdict, VerdictData):
            fields = verdict.to_dict()
            outcome = fields | {"outcome": "failed" if fields["failure"] else "verified", "verdict_uuid": verdict.uuid}
        else:
            outcome = {"outcome": "failed"} if account else _NOT_RUN
        rows.append(
            {"core_hours": 0.0}
            | outcome
            | account
            | {name: candidate.get(name) for name in ("key", "formula", "g_q", "p_extended")}
            | {name: match[name] for name in ("source", "material_id", "spacegroup")}
        )
    return TableData(pd.DataFrame(rows, columns=_COLUMNS))
