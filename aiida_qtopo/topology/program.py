"""`qtopo-analysis REQUEST.json RESULT.json`: one round of the analysis, where the wave functions lie."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from aiida_qtopo.errors import Refusal
from aiida_qtopo.topology.finished import gather_evidence, whole_electrons
from aiida_qtopo.topology.readers.folder import read_run
from aiida_qtopo.topology.verdict import ANALYSIS_VERSION, decide


def answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        result = _analyse(request)
    except Refusal as refusal:
        result = {"status": "refused", "message": str(refusal)}
    return {"analysis_version": ANALYSIS_VERSION} | result


def _analyse(request: dict[str, Any]) -> dict[str, Any]:
    run, electrons = read_run(request["folders"][0]), whole_electrons(request["electrons"])
    evidence = gather_evidence(run, electrons)
    samples = request.get("samples") or {}
    valence = np.r_[run.energies_ev[:, electrons - 1], samples.get("valence_ev", [])]
    conduction = np.r_[run.energies_ev[:, electrons], samples.get("conduction_ev", [])]
    evidence = replace(
        evidence,
        direct_gap_ev=float((conduction - valence).min()),
        indirect_gap_ev=float(conduction.min() - valence.max()),
    )
    return {"status": "done", "verdict": decide(evidence).to_dict()}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="qtopo-analysis", description=__doc__)
    parser.add_argument("request", type=Path)
    parser.add_argument("result", type=Path)
    paths = parser.parse_args(arguments)
    paths.result.write_text(json.dumps(answer(json.loads(paths.request.read_text())), allow_nan=False))
