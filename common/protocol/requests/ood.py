"""The requests that fit a photo model's out-of-distribution detector, and that put it to use on a farm."""

from ...model.ood import DISTANCE_BINS, SKETCH_FOLDS, SKETCH_WIDTH
from ..request import ModelRequest, Scope
from ..specs import ArraySpec, ArraySpecs, Honest
from .readout import FeatureSumRequest


class SketchMomentsRequest(FeatureSumRequest):
    """Return `ood.sketch_moments` of the training photos."""

    kind = "sketch_moments"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        bound = 2 * SKETCH_FOLDS**2 * scope.examples
        triangle = SKETCH_WIDTH * (SKETCH_WIDTH + 1) // 2
        return {
            "rows": ArraySpec.of_counts((), scope.examples),
            "sketch_sum": ArraySpec((SKETCH_WIDTH,), bound, bound / 2**30, honest=Honest.SIMILAR_SIZE),
            "sketch_products": ArraySpec((triangle,), bound, bound / 2**30, honest=Honest.SIMILAR),
        }


class DistancesRequest(FeatureSumRequest):
    """Return `Classifier.distance_counts` of the held-out photos."""

    kind = "distances"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        classes = len(scope.model(self.model).card.classes)
        return {"distances": ArraySpec.of_counts((classes, len(DISTANCE_BINS)), scope.examples)}


class DriftRequest(ModelRequest):
    """Have a farm check whether its new photos are like those that this model knows. The finding stays on the farm."""

    kind = "drift"
