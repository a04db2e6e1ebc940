"""A farm's parts of the sums under differential privacy, before the noise.

One example adds a vector no longer than 1 to each, whatever model or weights the server sends.
"""

import numpy as np

from ...common.arrays import Arrays
from ...common.errors import BadMessageError
from ...common.metrics.calibration import log_softmax
from ...common.model.model import Model
from ...common.model.readout import USUAL_MAGNITUDE
from ...common.protocol.requests.dp import (
    COUNT_SHARE,
    MOMENTS_LENGTH,
    SCORE_TEMPERATURES,
    NoisyGradientRequest,
    NoisyMomentsRequest,
    NoisyRequest,
    NoisyScoreRequest,
)
from ..context import Context
from ..feature_rows import FeatureRows
from ..task import Handlers

FEATURE_LIMIT = 2
# So low that every example which is not yet safely right pulls as hard as privacy allows.
RESIDUAL_LIMIT = 1e-4


def clipped_moments(model: Model, rows: FeatureRows) -> Arrays:
    """Return the sum that `NoisyMomentsRequest` describes."""
    width = model.readout.width
    total = np.zeros(2 * width)
    count = 0
    for features, _ in rows.training():
        z = model.readout.standardise(features).clip(-FEATURE_LIMIT, FEATURE_LIMIT)
        both = np.hstack([z, np.abs(z) - USUAL_MAGNITUDE])
        total += _clipped(both, MOMENTS_LENGTH * np.sqrt(width)).sum(axis=0)
        count += len(features)
    return {"total": np.append(total * np.sqrt(1 - COUNT_SHARE**2), count * COUNT_SHARE)}


def clipped_gradient(model: Model, rows: FeatureRows, weights: np.ndarray) -> Arrays:
    """Return the sum that `NoisyGradientRequest` describes. The features are scaled to a length of 1."""
    classes = len(model.card.classes)
    if weights.shape != (classes, model.readout.width):
        raise BadMessageError(f"the solver's weights have the shape {weights.shape}")
    total = np.zeros(weights.shape)
    for features, batch in rows.training():
        unit = _clipped(model.readout.standardise(features), 1e-6)
        residuals = np.exp(log_softmax(unit @ weights.T)) - np.eye(classes, dtype=np.float32)[rows.labels[batch]]
        total += _clipped(residuals, RESIDUAL_LIMIT).T @ unit
    return {"total": total}


def clipped_score(model: Model, rows: FeatureRows) -> Arrays:
    """Return the sum that `NoisyScoreRequest` describes."""
    outcomes = np.zeros(2)
    for features, batch in rows.held_out():
        outcomes += np.bincount(model.logits(features).argmax(axis=1) != rows.labels[batch], minlength=2)
    confidence = np.zeros(len(SCORE_TEMPERATURES))
    for features, _ in rows.training():
        tempered = model.logits(features)[:, None] / SCORE_TEMPERATURES[:, None]
        confidence += _clipped(np.exp(log_softmax(tempered).max(axis=2)), np.sqrt(len(confidence))).sum(axis=0)
    return {"total": np.concatenate([outcomes, confidence])}


def _clipped(vectors: np.ndarray, length: float) -> np.ndarray:
    """Divide each row by `length`, or by its own length if that is more, so that none is longer than 1."""
    vectors = np.nan_to_num(vectors, posinf=0, neginf=0).clip(-1e15, 1e15)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), vectors.dtype.type(length))


def _model_and_rows(request: NoisyRequest, context: Context) -> tuple[Model, FeatureRows]:
    model, split = context.model_and_split(request)
    context.callbacks.on_notice("Solving the read-out with noise, in some forty short exchanges.")
    return model, context.feature_rows(request, model, split)


def _gradient(request: NoisyGradientRequest, context: Context) -> Arrays:
    return clipped_gradient(*_model_and_rows(request, context), context.attached.get("weights", np.empty(0)))


HANDLERS: Handlers = {
    NoisyMomentsRequest: lambda request, context: clipped_moments(*_model_and_rows(request, context)),
    NoisyGradientRequest: _gradient,
    NoisyScoreRequest: lambda request, context: clipped_score(*_model_and_rows(request, context)),
}
