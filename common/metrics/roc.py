"""ROC curves, from histograms that add up over farms."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

ROC_BINS = 1024
ROC_POINTS = 60
# Log odds from -37 to 37, most finely where the answer is in doubt.
_ROC_EDGES = np.sinh(np.linspace(-4.3, 4.3, ROC_BINS - 1))


class Curve(BaseModel):
    """The ROC curve of one class against the rest."""

    auc: float
    points: list[tuple[float, float]]
    """Pairs of the false and the true positive rate."""


def roc_counts(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return histograms of each class's log odds, with the shape (classes, 2, `ROC_BINS`).

    A class's first histogram is over the examples of other classes, and its second over its own.
    """
    classes = np.arange(probabilities.shape[1])
    exact = probabilities.astype(np.float64)
    # One less a probability would round to zero where the sum of the others does not.
    others = exact @ (1 - np.eye(len(classes)))
    bins = np.searchsorted(_ROC_EDGES, np.log(exact + 1e-300) - np.log(others + 1e-300))
    counts = np.zeros((len(classes), 2, ROC_BINS), np.int64)
    np.add.at(counts, (classes, (truth[:, None] == classes).astype(int), bins), 1)
    return counts


def roc_curves(counts: np.ndarray, classes: Sequence[str]) -> dict[str, Curve]:
    """Turn `roc_counts` into a curve for each class that has both positive and negative examples."""
    curves = {}
    for name, histograms in zip(classes, counts, strict=True):
        if histograms.sum(axis=1).all():
            above = np.pad(histograms[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
            false_positive_rate, true_positive_rate = above / above[:, -1:]
            kept = np.unique(np.searchsorted(false_positive_rate + true_positive_rate, np.linspace(0, 2, ROC_POINTS)))
            points = np.column_stack([false_positive_rate, true_positive_rate])[kept].round(4).tolist()
            curves[name] = Curve(auc=float(np.trapezoid(true_positive_rate, false_positive_rate)), points=points)
    return curves
