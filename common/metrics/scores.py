"""Classification and regression scores, from counts that add up exactly over farms."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict

from ..class_names import class_numbers
from .calibration import calibration_error
from .intervals import Interval, in_brackets, share_interval
from .roc import Curve, roc_counts, roc_curves


class Scores(BaseModel):
    """A classifier's scores.

    The fractions are None when no example was scored. Differential privacy withholds F1.
    """

    model_config = ConfigDict(extra="forbid")

    accuracy: float | None = None
    accuracy_interval: Interval | None = None
    macro_f1: float | None = None
    per_class_f1: dict[str, float] = {}
    scored_examples: int = 0
    per_class_precision: dict[str, float] = {}
    per_class_recall: dict[str, float] = {}
    weighted_precision: float | None = None
    weighted_recall: float | None = None
    weighted_f1: float | None = None
    confusion: dict[str, list[int]] = {}
    """For each true class, how often each class was predicted."""
    roc: dict[str, Curve] = {}

    def __str__(self) -> str:
        return self.describe("photo")

    def describe(self, noun: str) -> str:
        """Return the main scores as a phrase for the user. `noun` names one example, such as "photo" or "row"."""
        if self.accuracy is None:
            return f"no score, since too few {noun}s or groups could be held out"
        if self.macro_f1 is None:
            accuracy = f"{self.accuracy:.0%}{in_brackets(self.accuracy_interval, '.0%')}"
            return f"accuracy about {accuracy} on about {self.scored_examples:,} {noun}s, with noise"
        accuracy = f"{self.accuracy:.1%}{in_brackets(self.accuracy_interval, '.1%')}"
        scored, classes = len(self.per_class_recall), len(self.confusion)
        among = f" of {scored} of the {classes} classes" if scored < classes else ""
        return f"accuracy {accuracy}, macro F1 {self.macro_f1:.3f} on {self.scored_examples:,} {noun}s{among}"

    def mean_recall(self, classes: Sequence[str]) -> float | None:
        """Return the mean recall over those of `classes` that occur, or None if none does."""
        indices = class_numbers(list(self.per_class_recall), classes)
        recalls = [recall for recall, index in zip(self.per_class_recall.values(), indices, strict=True) if index >= 0]
        return float(np.mean(recalls)) if recalls else None


class TestScores(Scores):
    """A classifier's scores on a test set, with the calibration and sureness that only a finished model has."""

    calibration_error: float
    sure_share: float
    """The share of examples that the model is sure about."""
    sure_accuracy: float | None
    """The accuracy on those, or None if there are none."""
    copies_left_out: int | None = None
    """How many test examples were not scored since a farm has them too, or None if that could not be checked."""

    def describe(self, noun: str) -> str:
        """Return the main scores, and how often the model is sure, as a phrase for the user."""
        right = "" if self.sure_accuracy is None else f", and right about {self.sure_accuracy:.1%} of those"
        return f"{super().describe(noun)}; sure about {self.sure_share:.1%}{right}"


class RegressionScores(BaseModel):
    """A regression's scores, with the errors in the target's own units. They are None when no row was scored."""

    model_config = ConfigDict(extra="forbid")

    rmse: float | None = None
    rmse_interval: Interval | None = None
    mae: float | None = None
    mae_interval: Interval | None = None
    r2: float | None = None
    scored_examples: int = 0
    rmse_of_the_mean: float | None = None
    """The RMSE of always predicting the mean that the farms had."""
    scatter: list[tuple[float, float, int]] = []
    """The centres of a grid's cells, actual and predicted, and the rows in each."""

    def describe(self, noun: str) -> str:
        """Return the main scores as a phrase for the user. `noun` names one example, such as "row"."""
        if self.rmse is None:
            return f"no score, since too few {noun}s or groups could be held out"
        explained = "" if self.r2 is None else f", R² {self.r2:.3f}"
        rmse = f"{self.rmse:.4g}{in_brackets(self.rmse_interval, '.4g')}"
        return f"RMSE {rmse}, MAE {self.mae:.4g}{explained} on {self.scored_examples:,} {noun}s"


def confusion_counts(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Return the confusion matrix, with a row for each true class and a column for each predicted one."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes).astype(np.int64)


def scores_from(confusion: np.ndarray, classes: Sequence[str]) -> Scores:
    """Compute the scores of a confusion matrix. A class that neither occurs nor is predicted has no F1."""
    right = confusion.diagonal()
    actual = confusion.sum(axis=1)
    predicted = confusion.sum(axis=0)
    if not (total := int(confusion.sum())):
        return Scores()
    precision = right / np.maximum(predicted, 1)
    recall = right / np.maximum(actual, 1)
    f1 = 2 * right / np.maximum(actual + predicted, 1)
    mentioned = actual + predicted > 0

    def by_class(values: np.ndarray, among: np.ndarray) -> dict[str, float]:
        return {classes[c]: float(values[c]) for c in np.flatnonzero(among).tolist()}

    return Scores(
        accuracy=right.sum() / total,
        accuracy_interval=share_interval(right.sum() / total, total),
        macro_f1=f1[mentioned].mean(),
        per_class_f1=by_class(f1, mentioned),
        scored_examples=total,
        per_class_precision=by_class(precision, mentioned),
        per_class_recall=by_class(recall, actual > 0),
        weighted_precision=precision @ actual / total,
        weighted_recall=recall @ actual / total,
        weighted_f1=f1 @ actual / total,
        confusion=dict(zip(classes, confusion.astype(int).tolist(), strict=True)),
    )


def finished_scores(
    probabilities: np.ndarray, sure: np.ndarray, truth: np.ndarray, classes: Sequence[str]
) -> TestScores:
    """Score a finished model's predictions, with ROC curves and the calibration error.

    Args:
        probabilities: A row for each example, and a column for each of the model's classes.
        sure: Whether the model is sure about each example.
        truth: Each example's index in `classes`.
        classes: The model's classes, followed by any that the examples have and the model lacks.
    """
    predicted = probabilities.argmax(axis=1)
    right = predicted == truth
    scores = scores_from(confusion_counts(truth, predicted, len(classes)), classes)
    scores.roc = roc_curves(roc_counts(probabilities, truth), classes[: probabilities.shape[1]])
    return TestScores(
        **dict(scores),
        calibration_error=round(calibration_error(probabilities.max(axis=1), right), 4),
        sure_share=float(sure.mean()),
        sure_accuracy=float(right[sure].mean()) if sure.any() else None,
    )


def jensen_shannon(counts: np.ndarray, shares: np.ndarray) -> float:
    """Return the Jensen-Shannon divergence, in bits, between a farm's class `counts` and the class `shares`.

    It is 0 for a farm with those shares, and 1 for one with no class in common.
    """
    both = np.array([counts / max(counts.sum(), 1), shares])
    ratios = np.divide(both, both.mean(axis=0), out=np.ones_like(both), where=both > 0)
    return float(np.clip((both * np.log2(ratios)).sum() / 2, 0, 1))
