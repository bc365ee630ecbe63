"""The figures by which every model is judged. Each is a fraction, or None where no row defines it."""

from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

SCORE_BIN_EDGES = (0, 0.25, 0.5, 0.75, 1, 1.5, 2, np.inf)  # in units of the high-confidence score
CALIBRATION_BINS = 10


def figures(labels: np.ndarray, scores: np.ndarray, high_confidence: float) -> dict[str, Any]:
    """A score over 0 predicts topological, and one of at least `high_confidence` does so with high confidence."""
    actual, predicted, confident = labels == 1, scores > 0, scores >= high_confidence
    recall, specificity = _share(predicted[actual]), _share(~predicted[~actual])
    claims = int(actual.sum() + predicted.sum())
    return {
        "rows": len(labels),
        "accuracy": _share(actual == predicted),
        "precision": _share(actual[predicted]),
        "recall": recall,
        "f1": 2 * int((actual & predicted).sum()) / claims if claims else None,
        "balanced_accuracy": None if recall is None or specificity is None else (recall + specificity) / 2,
        "average_precision": average_precision(labels, scores),
        "high_confidence_rows": int(confident.sum()),
        "high_confidence_precision": _share(actual[confident]),
        "high_confidence_recall": _share(confident[actual]),
    }


def figures_by(name: str, keys: np.ndarray, labels: np.ndarray, scores: np.ndarray, high: float) -> list[dict]:
    """`figures` for each whole number in `keys`."""
    return [{name: int(key), **figures(labels[keys == key], scores[keys == key], high)} for key in np.unique(keys)]


def figures_by_score(labels: np.ndarray, scores: np.ndarray, high_confidence: float) -> list[dict]:
    """`figures` in bins of |score|, each with its lower and upper edge."""
    bins = []
    for low, high in pairwise(high_confidence * np.array(SCORE_BIN_EDGES)):
        inside = (low <= abs(scores)) & (abs(scores) < high)
        edges = {"from": float(low), "to": float(high) if np.isfinite(high) else None}
        bins.append(edges | figures(labels[inside], scores[inside], high_confidence))
    return bins


def average_precision(labels: np.ndarray, scores: np.ndarray, prevalence: float | None = None) -> float | None:
    """With `prevalence`, the rows are weighted as if that share of them were topological."""
    if len(np.unique(labels)) < 2:
        return None
    share = labels.mean()
    weights = None if prevalence is None else np.where(labels == 1, prevalence / share, (1 - prevalence) / (1 - share))
    return float(average_precision_score(labels, scores, sample_weight=weights))


def calibration_error(labels: np.ndarray, probabilities: np.ndarray) -> float | None:
    """The mean distance between probability and observed frequency, over ten bins of equal width."""
    bins = np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return float(abs(np.bincount(bins, probabilities - labels)).sum() / len(labels)) if len(labels) else None


def _share(flags: np.ndarray) -> float | None:
    return float(flags.mean()) if len(flags) else None
