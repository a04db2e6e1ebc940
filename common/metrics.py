"""Scores and calibration, from counts and losses that add up exactly over farms."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

TEMPERATURES = np.geomspace(1 / 64, 8, 55)
CONFIDENCE_BINS = 15


class Scores(BaseModel):
    """The fractions are None when no example was scored. Differential privacy withholds F1."""

    accuracy: float | None
    macro_f1: float | None
    per_class_f1: dict[str, float]
    scored_examples: int

    def __str__(self) -> str:
        if self.accuracy is None:
            return "no score, since too few photos or groups could be held out"
        if self.macro_f1 is None:
            return f"accuracy about {self.accuracy:.0%} on about {self.scored_examples:,} photos, with noise"
        return f"accuracy {self.accuracy:.1%}, macro F1 {self.macro_f1:.3f} on {self.scored_examples:,} photos"


class TestScores(Scores):
    """With what only the finished model can show."""

    calibration_error: float
    sure_share: float
    sure_accuracy: float | None

    def __str__(self) -> str:
        right = "" if self.sure_accuracy is None else f", and right about {self.sure_accuracy:.1%} of those"
        return f"{super().__str__()}; sure about {self.sure_share:.1%}{right}"


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The expected calibration error, over bins of equal width."""
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(confidence))


def confusion_counts(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """A row for each true class and a column for each predicted one."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes).astype(np.int64)


def scores_from(confusion: np.ndarray, classes: Sequence[str]) -> Scores:
    """A class that neither occurs nor is predicted has no F1."""
    mentions = confusion.sum(axis=0) + confusion.sum(axis=1)
    f1 = {name: float(2 * confusion[c, c] / mentions[c]) for c, name in enumerate(classes) if mentions[c]}
    total = int(confusion.sum())
    return Scores(
        accuracy=float(confusion.trace() / total) if total else None,
        macro_f1=float(np.mean(list(f1.values()))) if total else None,
        per_class_f1=f1,
        scored_examples=total,
    )


def mix_distance(counts: np.ndarray, shares: np.ndarray) -> float:
    """The total variation: the share of a farm's examples that would have to change class to match `shares`."""
    return float(np.abs(counts / max(counts.sum(), 1) - shares).sum() / 2)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def calibration_losses(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """At each temperature, the summed log loss of the true class (row 0) and of a class taken at random (row 1)."""
    losses = np.empty((2, len(TEMPERATURES)))
    for column, temperature in enumerate(TEMPERATURES):
        surprise = -log_softmax(logits.astype(np.float64) / temperature)
        losses[:, column] = surprise[np.arange(len(truth)), truth].sum(), surprise.mean(axis=1).sum()
    return losses


def best_temperature(losses: np.ndarray, examples: int) -> float:
    # As in Platt scaling, labels are doubted a little, so that a few perfect answers do not yield certainty.
    doubt = 1 / (examples + 2)
    loss = (1 - doubt) * losses[0] + doubt * losses[1]
    best = int(np.clip(loss.argmin(), 1, len(loss) - 2))
    around = np.log(TEMPERATURES[best - 1 : best + 2])
    curvature, slope, _ = np.polyfit(around, loss[best - 1 : best + 2], 2)
    lowest = -slope / (2 * curvature) if curvature > 0 else np.log(TEMPERATURES[loss.argmin()])
    return float(np.exp(np.clip(lowest, around[0], around[-1])))
