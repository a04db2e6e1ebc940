"""A farm's parts of the sums that fit a photo model's read-out."""

import math
from functools import partial
from hashlib import sha256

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
from ...common.secagg.crypto import derive_key
from ..context import Context
from ..feature_rows import FeatureRows, RowBatches
from ..protection.basis import secret_basis
from ..protection.cohort import StaleSessionError
from ..task import Handlers

CLASS_SPREAD = 2
"""With more features than photos, a fit passes close to every photo, so even whole classes' weights do little harm."""
WEIGHT_NOISE = 16
"""The noise on each class's weights, as so many times what one photo adds to a fit. Weights alone hardly hide that."""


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
        basis = secret_basis(_unsealed_key(request, context), directions.shape[1])
        return {"product": basis.into(multiply(basis.out_of(directions)))}
    product = multiply(directions)
    return quantize_rows("product", product) if request.plan.rounding else {"product": product}


def _basis_key(request: BasisKeyRequest, context: Context) -> Arrays:
    # From the photos, so that a first run rounds alike however they are spread, and in a simulation too.
    number = context.cohort_number(request.plan, request.cohort)
    digests = b"".join(sha256(f"basis {number} {one}".encode()).digest() for one in context.task.identities().tolist())
    share = np.frombuffer(digests, "<u4").reshape(-1, KEY_RESIDUES).sum(axis=0, dtype=np.int64)
    return {"key": context.cohort(request).blinder("basis").sealed_part(share)}


def _basis_change(request: BasisChangeRequest, context: Context) -> Arrays:
    cohort = context.cohort(request)
    weights = _attached_vectors(context, "weights", context.patches.model(request.model))
    key = _unsealed_key(request, context)
    basis = secret_basis(key, weights.shape[1])
    turned = basis.into(weights) if request.inwards else basis.out_of(weights)
    # Any two fits differ by the photos that only one has learnt from, so only a first cohort's last one is exact.
    if not request.inwards and (request.subset != "all" or context.cohort_number(request.plan, request.sealed_by)):
        spread = root_mean_square(weights) * math.sqrt(WEIGHT_NOISE * len(weights) / cohort.roster.examples)
        noise = np.random.default_rng(int.from_bytes(derive_key(key, request.subset)))
        turned = turned + spread * noise.standard_normal(weights.shape, np.float32)
    # These shares add up to exactly the whole.
    return {"weights": (np.rint(turned).astype(np.int64) + cohort.seat) // len(cohort.roster.peers)}


def _unsealed_key(request: InBasisRequest, context: Context) -> bytes:
    """Return the key to a solve's basis. It is noted, so that the solve can end without a farm that is lost."""
    note = short_hash(ascii((request.sealed_by, request.sealed_key)).encode())
    if not context.state.has("basis", note):
        if request.sealed_by != request.cohort or len(request.sealed_key) != KEY_RESIDUES:
            raise StaleSessionError
        key = context.cohort(request).blinder("basis").unsealed(np.array(request.sealed_key))
        context.state.write("basis", note, {"key": key})
    return context.state.read("basis", note, "")["key"].tobytes()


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
    return context.blur(request).weights(rows.labels, CLASS_SPREAD)


def _subset(request: FeatureSumRequest, rows: FeatureRows) -> RowBatches:
    return rows.all() if request.subset == "all" else rows.training()


HANDLERS: Handlers = {
    MomentsRequest: _moments,
    ProductRequest: _product,
    BasisKeyRequest: _basis_key,
    BasisChangeRequest: _basis_change,
}
