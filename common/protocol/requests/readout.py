"""The sums that fit a photo model's read-out."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from ...privacy import policy_of
from ...secagg.blinding import PRIME
from ...secagg.roster import Digest
from ..request import ModelRequest, PrivacyLevel, Scope, SumRequest
from ..specs import ArraySpec, ArraySpecs, Honest

Subset = Literal["training", "all"]
"""A farm's training photos, or those and its held-out ones."""

# Bounds for each example, well above what photos give.
FEATURE_BOUND = 1000
GRADIENT_BOUND = 8
PRODUCT_BOUND = 256
COUNT_BOUND = 4

KEY_RESIDUES = 8
WEIGHT_BOUND = 32_000
"""On the weights of a `BasisChangeRequest`, which then travel in two bytes."""


class FeatureSumRequest(ModelRequest, SumRequest):
    """A sum over the features that the model gives a farm's photos."""

    sums = "features"

    subset: Subset = "training"
    without: tuple[int, ...] = ()
    """Classes to leave out, since they have too few examples among this solve's farms."""


class MomentsRequest(FeatureSumRequest):
    """Sum the weights of each class's photos, and the weighed features and their squares."""

    kind = "moments"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        model = scope.model(self.model)
        shape = (model.readout.width,)
        bound = FEATURE_BOUND * scope.examples
        counts = ArraySpec.of_counts((len(model.card.classes),), scope.examples)
        if policy_of(self.plan).guards_cohorts:
            counts = ArraySpec(counts.shape, COUNT_BOUND * scope.examples, 1e-6)
        return {
            "counts": counts,
            "sum": ArraySpec(shape, bound, 1e-9, honest=Honest.SIMILAR),
            "squares": ArraySpec(shape, FEATURE_BOUND * bound, 1e-9, honest=Honest.SIMILAR | Honest.NON_NEGATIVE),
        }


class BasisKeyRequest(SumRequest):
    """Return a farm's share of the key to a solve's secret basis, as `Blinder.sealed_part`."""

    kind = "basis_key"
    sums = "features"
    contributes = False
    privacy_levels = frozenset({PrivacyLevel.SECURE_AGGREGATION})

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {"key": ArraySpec.of_integers((KEY_RESIDUES,), PRIME * scope.farms)}


class InBasisRequest(FeatureSumRequest):
    """A sum whose vectors are in the farms' secret basis, unless the server is trusted."""

    sealed_key: tuple[int, ...] = Field(default=(), max_length=KEY_RESIDUES)
    """The total of a `BasisKeyRequest`."""
    sealed_by: Digest = ""
    """The cohort that can unseal it."""


class BasisChangeRequest(InBasisRequest):
    """Return a share of the attached `weights`, turned out of the secret basis, with any noise, as whole numbers."""

    kind = "basis_change"
    privacy_levels = frozenset({PrivacyLevel.SECURE_AGGREGATION})

    inwards: bool
    """Turn them into it instead."""

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {"weights": ArraySpec.of_integers(scope.attached["weights"].shape, WEIGHT_BOUND)}


class ProductRequest(InBasisRequest):
    """Return `ReadOut.gram_product` of the attached `directions`."""

    kind = "product"

    gradient: bool
    bound: float = 0
    step: float = 0
    """With `bound`, a coarser quantization that earlier products suggest. It is ignored unless it is coarser."""

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        directions = scope.attached["directions"]
        bound = (GRADIENT_BOUND if self.gradient else PRODUCT_BOUND) * scope.examples
        spec = ArraySpec(directions.shape, bound, bound / 2**30, honest=Honest.SIMILAR_SIZE)
        if self.step > spec.step:
            spec = replace(spec, bound=self.bound, step=min(self.step, self.bound / 2**8))
        if not self.gradient:
            # vᵀ Zᵀ Z v is a sum of squares.
            spec = replace(spec, positive_along=directions)
        elif not directions.any():
            spec = replace(spec, honest=Honest.SIMILAR)
        return {"product": spec}
