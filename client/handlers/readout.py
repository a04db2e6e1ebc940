"""A farm's parts of the sums that fit a photo model's read-out."""

import numpy as np

from ...common.arrays import Arrays
from ...common.errors import BadMessageError
from ...common.model.model import Model
from ...common.protocol.compression import quantize_rows
from ...common.protocol.requests.readout import FeatureSumRequest, MomentsRequest, ProductRequest
from ..context import Context
from ..feature_rows import Batches, FeatureRows
from ..task import Handlers


def _moments(request: MomentsRequest, context: Context) -> Arrays:
    model, rows = model_and_rows(request, context)
    counts = np.zeros(len(model.card.classes), np.int64)
    total = np.zeros(model.readout.width)
    squares = np.zeros(model.readout.width)
    for features, labels in _subset(request, rows):
        counts += np.bincount(labels, minlength=len(counts))
        total += features.sum(axis=0, dtype=np.float64)
        squares += np.square(features, dtype=np.float64).sum(axis=0)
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
    product = model.readout.gram_product(directions, _subset(request, rows), gradient=request.gradient)
    return quantize_rows("product", product) if request.plan.rounding and not context.masking else {"product": product}


def model_and_rows(request: FeatureSumRequest, context: Context) -> tuple[Model, FeatureRows]:
    """Return the request's model, and the features of the photos that belong in its sum."""
    model, split = context.model_and_split(request)
    return model, context.feature_rows(request, model, split.without(np.isin(split.labels, request.without)))


def _subset(request: FeatureSumRequest, rows: FeatureRows) -> Batches:
    return rows.all() if request.subset == "all" else rows.training()


HANDLERS: Handlers = {
    MomentsRequest: _moments,
    ProductRequest: _product,
}
