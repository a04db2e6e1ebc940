"""A farm's parts of the sums that fit a photo model's read-out."""

from functools import partial

import numpy as np

from ...common.arrays import Arrays
from ...common.errors import BadMessageError
from ...common.io.hashing import short_hash
from ...common.model.model import Model
from ...common.privacy import policy_of
from ...common.protocol.compression import quantize_rows, root_mean_square
from ...common.protocol.requests.readout import (
    KEY_RESIDUES,
    BasisChangeRequest,
    BasisKeyRequest,
    FeatureSumRequest,
    InBasisRequest,
    MomentsRequest,
    ProductRequest,
)
from ...common.secagg.blinding import PRIME
from ...common.secagg.crypto import derive_key, keystream
from ..context import Context
from ..feature_rows import FeatureRows, RowBatches
from ..protection.basis import SecretBasis, secret_basis
from ..protection.blur import Blur
from ..protection.cohort import StaleSessionError
from ..task import Handlers

CLASS_SPREAD = 2
"""With more features than photos, a fit passes close to every photo, so even whole classes' weights do little harm."""
WEIGHT_NOISE = 16
"""In photos' worth. For the same reason weights hardly hide one photo in a fit, and noise on the fit does."""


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
    directions = _attached_vectors(context, "directions", model)
    if request.gradient and len(directions) != len(model.card.classes):
        raise BadMessageError(f"the solver's weights have the shape {directions.shape}")
    multiply = partial(
        model.readout.gram_product,
        batches=_subset(request, rows),
        weights=photo_weights(request, context, rows),
        targets=np.eye(len(directions))[rows.labels] - model.readout.bias if request.gradient else None,
    )
    if policy_of(request.plan).allows(BasisKeyRequest):
        basis = _basis(request, context, directions.shape[1])
        return {"product": basis.into(multiply(basis.out_of(directions)))}
    product = multiply(directions)
    return quantize_rows("product", product) if request.plan.rounding else {"product": product}


def _basis_key(request: BasisKeyRequest, context: Context) -> Arrays:
    # From the data, so that a simulation rounds as real farms do.
    number = context.cohort_number(request.plan, request.cohort)
    share = keystream(derive_key(context.task.content_key.encode(), f"basis {number}"), 4 * KEY_RESIDUES)
    return {"key": context.cohort(request).blinder("basis").sealed_part(np.frombuffer(share, "<u4") % PRIME)}


def _basis_change(request: BasisChangeRequest, context: Context) -> Arrays:
    cohort = context.cohort(request)
    farms = len(cohort.roster.peers)
    weights = _attached_vectors(context, "weights", context.patches.model(request.model))
    basis = _basis(request, context, weights.shape[1])
    turned = np.rint(basis.into(weights) if request.inwards else basis.out_of(weights)).astype(np.int64)
    # These shares add up to exactly the whole.
    share = (turned + cohort.seat) // farms
    if request.inwards:
        return {"weights": share}
    noise = _blur(request, context).jittered(np.zeros_like(weights), WEIGHT_NOISE * len(weights) / farms)
    return {"weights": share + np.rint(noise * root_mean_square(weights)).astype(np.int64)}


def _basis(request: InBasisRequest, context: Context, terms: int) -> SecretBasis:
    """Return a solve's basis. Its key is noted, so that the solve can end without a farm that is lost."""
    note = short_hash(ascii((request.sealed_by, request.sealed_key)).encode())
    if not context.state.has("basis", note):
        if request.sealed_by != request.cohort or len(request.sealed_key) != KEY_RESIDUES:
            raise StaleSessionError
        key = context.cohort(request).blinder("basis").unsealed(np.array(request.sealed_key))
        context.state.write("basis", note, {"key": key})
    return secret_basis(context.state.read("basis", note, "")["key"].tobytes(), terms)


def _attached_vectors(context: Context, name: str, model: Model) -> np.ndarray:
    vectors = context.attached.get(name, np.empty(0))
    if vectors.shape[1:] not in ((model.readout.width,), (2 * model.readout.width,)):
        raise BadMessageError(f"the solver's {name} have the shape {vectors.shape}")
    return vectors


def model_and_rows(request: FeatureSumRequest, context: Context) -> tuple[Model, FeatureRows]:
    """Return the request's model, and the features of the photos that belong in its sum."""
    model, split = context.model_and_split(request)
    return model, context.feature_rows(request, model, split.without(np.isin(split.labels, request.without)))


def photo_weights(request: FeatureSumRequest, context: Context, rows: FeatureRows) -> np.ndarray:
    """Return the weight in the request's sum of each of the farm's photos."""
    return _blur(request, context).weights(rows.labels, CLASS_SPREAD)


def _blur(request: FeatureSumRequest, context: Context) -> Blur:
    return context.blur(request, part="" if request.subset == "all" else request.subset)


def _subset(request: FeatureSumRequest, rows: FeatureRows) -> RowBatches:
    return rows.all() if request.subset == "all" else rows.training()


HANDLERS: Handlers = {
    MomentsRequest: _moments,
    ProductRequest: _product,
    BasisKeyRequest: _basis_key,
    BasisChangeRequest: _basis_change,
}
