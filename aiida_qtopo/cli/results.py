"""`qtopo results`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from aiida_qtopo.cli.filtering import filter_options
from aiida_qtopo.cli.options import echo_json, json_option, open_profile, profile_option
from aiida_qtopo.errors import Refusal

if TYPE_CHECKING:
    import pandas as pd

# Each is the function of that name in `results.queries`, with the columns that fit a terminal.
_VIEWS = {
    "verdicts": "pk formula spacegroup verdict invariants direct_gap_ev indirect_gap_ev g_q protocol campaign",
    "candidates": "campaign formula spacegroup g_q material_id outcome verdict",
    "hit-rates": "rule model predicted conclusive hits hit_rate unseen_hit_rate inconclusive failed no_structure "
    "unfinished",
    "disagreements": "formula spacegroup g_q prediction verdict seen_in_training rule verdict_uuid",
    "failures": "campaign formula outcome verification reason",
    "campaigns": "pk campaign label time state rule candidates verified failed no_structure stopped running waiting",
}
_HEADINGS = {
    "pk": "PK",
    "spacegroup": "group",
    "direct_gap_ev": "direct gap\n(eV)",
    "indirect_gap_ev": "indirect gap\n(eV)",
    "g_q": "g^Q",
    "unseen_hit_rate": "hit rate,\nunseen only",
    "inconclusive": "left out:\ninconclusive",
    "verdict_uuid": "verdict UUID",
}
_NUMBERS = {"g_q": ".1f", "direct_gap_ev": ".3f", "indirect_gap_ev": ".3f", "hit_rate": ".1%", "unseen_hit_rate": ".1%"}
_UUIDS = ("campaign", "rule", "verification", "verdict_uuid")
_REASON_WIDTH = 70


@click.command()
@click.option("--show", type=click.Choice(list(_VIEWS)), default="verdicts", help="Which table.")
@filter_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write every column to a .csv, .tsv or .json file; - prints CSV.",
)
@json_option
@profile_option
def results(show: str, output: Path | None, as_json: bool, **filters: Any) -> None:
    """List verdicts, or each rule's hit rate, where rule and DFT disagree, or what failed and why.

    \b
    Examples:
      qtopo results
      qtopo results --topological --element Bi --min-score 20 --output bismuth.csv
      qtopo results --show failures
    """
    from aiida_qtopo.results import queries
    from aiida_qtopo.results.export import export
    from aiida_qtopo.results.ledger import records

    if as_json and output == Path("-"):
        raise Refusal("Standard output holds either JSON or CSV. Drop --json or `--output -`.")
    open_profile()
    frame = getattr(queries, show.replace("-", "_"))(**filters)
    if output:
        export(frame, sys.stdout.buffer if output == Path("-") else output)
    if as_json:
        echo_json(records(frame))
    elif not output and len(frame):
        click.echo(_table(frame, _VIEWS[show].split()))
    if output != Path("-") and not as_json:
        click.echo(f"{show.replace('-', ' ').capitalize()}: {len(frame)}{f', in {output}' if output else ''}", err=True)


def _table(frame: "pd.DataFrame", names: list[str]) -> str:
    from textwrap import fill

    from tabulate import tabulate

    from aiida_qtopo.results.filters import short_id
    from aiida_qtopo.results.ledger import records
    from aiida_qtopo.results.wording import invariants, printable

    def text(row: dict[str, Any], name: str) -> str:
        value = invariants(row) if name == "invariants" else row[name]
        if value is None:
            return ""
        if name in _UUIDS:
            return short_id(value)
        cell = printable(format(value, _NUMBERS.get(name, "")))
        return fill(cell, _REASON_WIDTH) if name == "reason" else cell

    rows = [row | {"pk": pk} for pk, row in zip(frame.index, records(frame), strict=True)]
    return tabulate(
        [[text(row, name) for name in names] for row in rows],
        headers=[_HEADINGS.get(name, name.replace("_", " ")) for name in names],
        colalign=["right" if name in frame and frame[name].dtype.kind in "if" else "left" for name in names],
        disable_numparse=True,
    )
