"""The one protocol for every model: set a test set aside, cross-validate on the rest, and report."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from aiida_qtopo.errors import Refusal
from aiida_qtopo.rule import metrics
from aiida_qtopo.rule.dataset import ADDED, INSULATORS, DataSet
from aiida_qtopo.rule.estimators import ANN, CVNN, HQCNN, SVM, FormulaClassifier
from aiida_qtopo.rule.fingerprints import fingerprints
from aiida_qtopo.rule.formulas import fraction_matrix
from aiida_qtopo.rule.splits import group_numbers, held_out

MODELS: dict[str, type[FormulaClassifier]] = {"hqcnn": HQCNN, "cvnn": CVNN, "ann": ANN, "svm": SVM}
TEST_SHARE = 1026 / 9026  # the paper's


def make_estimator(model: str = "hqcnn", **parameters: Any) -> FormulaClassifier:
    if model not in MODELS:
        raise Refusal(f"There is no model {model!r}. Choose from {', '.join(MODELS)}.")
    estimator = MODELS[model]()
    if parameters.get("backend") == "numpy":  # every model's default
        del parameters["backend"]
    if foreign := parameters.keys() - estimator.get_params().keys():
        raise Refusal(f"The model {model} has no setting `{min(foreign)}`.")
    return estimator.set_params(**parameters)


def run_protocol(estimator: FormulaClassifier, data: DataSet) -> tuple[Any, dict[str, Any]]:
    """The trained model and its figures. Added rows, and rows that the split ties to them, are never test rows."""
    rows = data.labelled
    fractions, labels = fraction_matrix(rows["formula"]), rows["label"].to_numpy()
    groups = group_numbers(fractions, estimator.split)
    is_added = (rows["kind"] == ADDED).to_numpy()
    is_test = np.zeros(len(rows), dtype=bool)
    is_test[~is_added] = held_out(groups[~is_added], TEST_SHARE, np.random.default_rng([abs(estimator.seed), 1]))
    is_test &= ~np.isin(groups, groups[is_added])
    estimator.fit(rows["formula"][~is_test], labels[~is_test])

    # A test row's label is known too, so a screen must not present its formula as new.
    model = replace(estimator.model_, fingerprints=np.unique(fingerprints(fractions)))
    high = estimator.high_confidence
    scores = model.score(fractions)
    scores[~is_test] = estimator.out_of_fold_scores_
    tested, trained = is_test & ~np.isnan(scores), ~is_test
    element_counts = (fractions > 0).sum(axis=1)

    def summary(part: np.ndarray) -> dict[str, Any]:
        no_semimetal = part & (rows["kind"].isin(INSULATORS).to_numpy() | (labels == 0))
        return metrics.figures(labels[part], scores[part], high) | {
            "insulator_average_precision": metrics.average_precision(labels[no_semimetal], scores[no_semimetal]),
            "by_element_count": metrics.figures_by("elements", element_counts[part], labels[part], scores[part], high),
            "by_score": metrics.figures_by_score(labels[part], scores[part], high),
        }

    return model, {
        "training": {name: value for name, value in model.training.items() if name != "circuits"},
        "data": {
            "rows": len(rows),
            "topological": int(labels.sum()),
            "added": int(is_added.sum()),
            "elements": len(model.elements),
            "rare_element_rows": len(data.rare),
            "unscored_test_rows": int((is_test & ~tested).sum()),
        },
        "high_confidence_score": high,
        "test": summary(tested),
        "validation": summary(trained),
        "folds": metrics.figures_by("fold", estimator.fold_of_row_, labels[trained], scores[trained], high),
        "discovery": _counts(model, data.discovery, high),
        "recall_check": _counts(model, data.recall_check, high),
    }


def _counts(model: Any, rows: pd.DataFrame, high: float) -> dict[str, int] | None:
    if rows.empty:
        return None
    scores = model.score(fraction_matrix(rows["formula"]))
    return {"rows": len(rows), "positive": int((scores > 0).sum()), "high_confidence": int((scores >= high).sum())}
