"""A farm's parts of the sums that fit a photo model's read-out."""

import numpy as np

from ...common.arrays import Arrays
from ...common.errors import BadMessageError
from ...common.model.model import Model
from ...common.protocol.compression import quantize_rows
from ...common.protocol.requests.readout import FeatureSumRequest, MomentsRequest, ProductRequest
from ..context import Context
from ..feature_rows import FeatureRows, RowBatches
from ..protection.blur import Blur
from ..task import Handlers

CLASS_SPREAD = 2
"""With more features than photos, a fit passes close to every photo, so even whole classes' weights do little harm."""
LABEL_NOISE = 2.5
"""In photos' worth. For the same reason weights hardly hide one photo in a fit, and noise on the labels does."""


def _moments(request: MomentsRequest, context: Context) -> Arrays:
    model, rows = model_and_rows(request, context)
    weights = photo_weights(request, context, rows)
    counts = np.zeros(len(model.card.classes))
    total = np.zeros(model.readout.width)
    squares = np.zeros(model.readout.width)
    for features, batch in _subset(request, rows):
        counts += np.bincount(rows.labels[batch], weights[batch], minlength=len(counts))
        exact = features.astype(np.float64)
        total += weights[batch] @ exact
        squares += weights[batch] @ np.square(exact)
    return {"counts": counts, "sum": total, "squares": squares}


def _product(request: ProductRequest, context: Context) -> Arrays:
    if request.gradient and request.subset == "all":
        context.callbacks.on_step("Adding the held-out photos to it.")
    elif request.gradient:
        context.callbacks.on_step("Solving the read-out together, in short exchanges.")
    model, rows = model_and_rows(request, context)
    directions = context.attached.get("directions", np.empty(0))
    has_terms = directions.shape[1:] in ((model.readout.width,), (2 * model.readout.width,))
    if not has_terms or (request.gradient and len(directions) != len(model.card.classes)):
        raise BadMessageError(f"the solver's directions have the shape {directions.shape}")
    targets = _targets(request, context, model, rows) if request.gradient else None
    weights = photo_weights(request, context, rows)
    product = model.readout.gram_product(directions, _subset(request, rows), weights, targets)
    return quantize_rows("product", product) if request.plan.rounding and not context.masking else {"product": product}


def model_and_rows(request: FeatureSumRequest, context: Context) -> tuple[Model, FeatureRows]:
    """Return the request's model, and the features of the photos that belong in its sum."""
    model, split = context.model_and_split(request)
    return model, context.feature_rows(request, model, split.without(np.isin(split.labels, request.without)))


def photo_weights(request: FeatureSumRequest, context: Context, rows: FeatureRows) -> np.ndarray:
    """Return the weight in the request's sum of each of the farm's photos."""
    return _blur(request, context).weights(rows.labels, CLASS_SPREAD)


def _targets(request: ProductRequest, context: Context, model: Model, rows: FeatureRows) -> np.ndarray:
    """Return the one-hot labels less the class shares, with any noise."""
    shares = model.readout.bias
    centred = np.eye(len(shares))[rows.labels] - shares
    noise = (_blur(request, context).jittered(centred, LABEL_NOISE) - centred) * (is_held := shares > 0)
    # The solver relies on each row adding up to zero.
    return centred + noise - noise.sum(axis=1, keepdims=True) * is_held / is_held.sum()


def _blur(request: FeatureSumRequest, context: Context) -> Blur:
    return context.blur(request, part="" if request.subset == "all" else request.subset)


def _subset(request: FeatureSumRequest, rows: FeatureRows) -> RowBatches:
    return rows.all() if request.subset == "all" else rows.training()


HANDLERS: Handlers = {
    MomentsRequest: _moments,
    ProductRequest: _product,
}
