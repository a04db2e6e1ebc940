"""A classifier's review: its ROC curves, and how it fares beside what each farm learns alone."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Arrays
from .calibration import log_softmax
from .gain import Gain
from .roc import Curve, roc_counts, roc_curves


def review_counts(calibrated_logits: np.ndarray, answers_alone: np.ndarray, truth: np.ndarray) -> Arrays:
    """Count one farm's part, from the shared model's logits and its own model's answers for the same examples."""
    return {
        "roc": roc_counts(np.exp(log_softmax(calibrated_logits)), truth),
        "outcomes": Gain.counts(answers_alone == truth, calibrated_logits.argmax(axis=1) == truth),
    }


def reviewed(total: Arrays, classes: Sequence[str]) -> tuple[dict[str, Curve], Gain]:
    """Turn a total of `review_counts` into each class's curve, and the gain from working together."""
    return roc_curves(total["roc"], classes), Gain.from_counts(total["outcomes"])
