"""All the plots of a material, and how they are saved."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from aiida import orm
from matplotlib.figure import Figure

from aiida_qtopo.data.verdict import VerdictData
from aiida_qtopo.results.band_plot import Bands, draw_bands, verification_outputs
from aiida_qtopo.results.export import writing
from aiida_qtopo.results.ledger import Row
from aiida_qtopo.results.node_plot import draw_nodes
from aiida_qtopo.results.style import title
from aiida_qtopo.results.wilson_plot import draw_wilson_loops

# Journals refuse Type 3 fonts. With a fixed salt and no date, the same plot is the same file.
_SAVING: Any = {"pdf.fonttype": 42, "svg.hashsalt": "qtopo"}
_NO_DATE: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": dict.fromkeys(("Date", "Creator", "Type", "Format"))}


def figures(verdict: VerdictData) -> dict[str, Figure]:
    """Those of `bands`, `wilson_loops` and `nodes` that the verdict node has the data for."""
    return _draw(verdict.to_dict(), verdict.evidence, verification_outputs([verdict.uuid]).get(verdict.uuid, {}))


def story_figures(stories: Sequence[Row]) -> Iterator[dict[str, Figure]]:
    """The figures of each story in turn, so that they are not all in memory at once."""
    outputs = verification_outputs([story["verdict"]["uuid"] for story in stories if story["verdict"]])
    for story in stories:
        verdict = story["verdict"]
        yield _draw(verdict, story["evidence"], outputs.get(verdict["uuid"], {})) if verdict else {}


def rendered(figure: Figure, kind: str) -> bytes:
    """As pdf, png or svg."""
    file = io.BytesIO()
    with matplotlib.rc_context(_SAVING):
        figure.savefig(file, format=kind, dpi=300, metadata=_NO_DATE.get(kind))
    return file.getvalue()


def file_stem(name: str, uuid: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', name)[:60]}_{uuid[:8]}"


def save_figures(drawn: Mapping[str, Figure], folder: Path, stem: str, kind: str) -> list[Path]:
    paths = [folder / f"{stem}_{name}.{kind}" for name in drawn]
    for path, figure in zip(paths, drawn.values(), strict=True):
        with writing(path):
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(rendered(figure, kind))
    return paths


def _draw(verdict: Row, evidence: Row, outputs: Mapping[str, orm.Data]) -> dict[str, Figure]:
    search, heading, drawn = evidence.get("search") or {}, title(verdict), {}
    if "bands" in outputs:
        drawn["bands"] = draw_bands(Bands.from_outputs(outputs), heading)
    if search.get("wilson_loops"):
        drawn["wilson_loops"] = draw_wilson_loops(search["wilson_loops"], heading)
    if "structure" in outputs and (verdict["weyl_nodes"] or search.get("crossings")):
        structure = outputs["structure"].get_pymatgen_structure()
        drawn["nodes"] = draw_nodes(structure, verdict["weyl_nodes"], search.get("crossings", []), heading)
    return drawn
