"""The sums that differential privacy releases. One example adds a vector no longer than 1 to each."""

import numpy as np

from ...common.dp.noise import COUNT_SHARE, MOMENTS_LENGTH, PRIVATE_TEMPERATURES
from ...common.errors import BadMessageError
from ...common.metrics.calibration import log_softmax
from ...common.model import readout
from ...common.model.model import Model
from .readout import FeatureRows

FEATURE_LIMIT = 2
# So low that every example which is not yet safely right pulls as hard as privacy allows.
RESIDUAL_LIMIT = 1e-4


def total(what: str, rows: FeatureRows, count: int, model: Model, weights: np.ndarray) -> np.ndarray:
    """The first `count` rows are the training rows."""
    if what == "gradient":
        return gradient(rows, count, model, weights)
    return moments(rows, count, model) if what == "moments" else score(rows, count, model)


def moments(rows: FeatureRows, count: int, model: Model) -> np.ndarray:
    """The standardised features, their magnitudes, and last the number of rows."""
    width = len(model.weights["readout.mean"])
    total = np.zeros(2 * width)
    for features, _ in rows.chunks(0, count):
        z = readout.standardised(model.weights, features).clip(-FEATURE_LIMIT, FEATURE_LIMIT)
        both = np.hstack([z, np.abs(z) - readout.USUAL_MAGNITUDE])
        total += _shortened(both, MOMENTS_LENGTH * np.sqrt(width)).sum(axis=0)
    return np.append(total * np.sqrt(1 - COUNT_SHARE**2), count * COUNT_SHARE)


def gradient(rows: FeatureRows, count: int, model: Model, weights: np.ndarray) -> np.ndarray:
    """Of the logistic loss on features of length 1."""
    classes = len(model.card.classes)
    if weights.shape != (classes, len(model.weights["readout.mean"])):
        raise BadMessageError(f"the solver's weights have the shape {weights.shape}")
    total = np.zeros(weights.shape)
    for features, labels in rows.chunks(0, count):
        unit = _shortened(readout.standardised(model.weights, features), 1e-6)
        residuals = np.exp(log_softmax(unit @ weights.T)) - np.eye(classes, dtype=np.float32)[labels]
        total += _shortened(residuals, RESIDUAL_LIMIT).T @ unit
    return total


def score(rows: FeatureRows, count: int, model: Model) -> np.ndarray:
    """The held-out rows that are right and wrong, and then the other rows' confidence at each temperature."""
    outcomes, confidence = np.zeros(2), np.zeros(len(PRIVATE_TEMPERATURES))
    for features, labels in rows.chunks(count, len(rows.labels)):
        outcomes += np.bincount(model.logits(features).argmax(axis=1) != labels, minlength=2)
    for features, _ in rows.chunks(0, count):
        tempered = model.logits(features)[:, None] / PRIVATE_TEMPERATURES[:, None]
        confidence += _shortened(np.exp(log_softmax(tempered).max(axis=2)), np.sqrt(len(confidence))).sum(axis=0)
    return np.concatenate([outcomes, confidence])


def _shortened(vectors: np.ndarray, length: float) -> np.ndarray:
    """Divided by `length`, or by their own if that is more. A server's odd weights cannot make one longer."""
    vectors = np.nan_to_num(vectors, posinf=0, neginf=0).clip(-1e15, 1e15)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), vectors.dtype.type(length))
