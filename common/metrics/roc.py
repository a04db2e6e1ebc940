"""ROC curves, from histograms that add up over farms."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

ROC_BINS, ROC_POINTS = 1024, 60
# Log odds from -37 to 37, most finely where the answer is in doubt.
_ROC_EDGES = np.sinh(np.linspace(-4.3, 4.3, ROC_BINS - 1))


class Curve(BaseModel):
    """One class against the rest."""

    auc: float
    points: list[tuple[float, float]]
    """The false and the true positive rate."""


def roc_counts(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each class, a histogram of its log odds among the examples of other classes, and one among its own."""
    classes, exact = np.arange(probabilities.shape[1]), probabilities.astype(np.float64)
    # One less a probability would round to zero where the sum of the others does not.
    others = exact @ (1 - np.eye(len(classes)))
    bins = np.searchsorted(_ROC_EDGES, np.log(exact + 1e-300) - np.log(others + 1e-300))
    counts = np.zeros((len(classes), 2, ROC_BINS), np.int64)
    np.add.at(counts, (classes, (truth[:, None] == classes).astype(int), bins), 1)
    return counts


def roc_curves(counts: np.ndarray, classes: Sequence[str]) -> dict[str, Curve]:
    """For the classes that have examples on both sides."""
    curves = {}
    for name, histograms in zip(classes, counts, strict=True):
        if histograms.sum(axis=1).all():
            above = np.pad(histograms[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
            false, true = above / above[:, -1:]
            kept = np.unique(np.searchsorted(false + true, np.linspace(0, 2, ROC_POINTS)))
            points = np.column_stack([false, true])[kept].round(4).tolist()
            curves[name] = Curve(auc=float(np.trapezoid(true, false)), points=points)
    return curves
