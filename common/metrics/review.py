"""The sum that gives a classifier's ROC curves, and how it fares beside what each farm learns alone."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Arrays
from ..secagg.quantization import ArraySpec
from .calibration import log_softmax
from .gain import Gain
from .roc import ROC_BINS, Curve, roc_counts, roc_curves


def review_terms(classes: int, examples: int) -> dict[str, ArraySpec]:
    return {
        "roc": ArraySpec.of_counts((classes, 2, ROC_BINS), examples),
        "outcomes": ArraySpec.of_counts((2, 2), examples),
    }


def review_counts(calibrated_logits: np.ndarray, answers_alone: np.ndarray, truth: np.ndarray) -> Arrays:
    return {
        "roc": roc_counts(np.exp(log_softmax(calibrated_logits)), truth),
        "outcomes": Gain.counts(answers_alone == truth, calibrated_logits.argmax(axis=1) == truth),
    }


def reviewed(total: Arrays, classes: Sequence[str]) -> tuple[dict[str, Curve], Gain]:
    return roc_curves(total["roc"], classes), Gain.from_counts(total["outcomes"])
