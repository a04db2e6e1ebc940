"""The requests that fit a photo model's out-of-distribution detector, and that put it to use on a farm."""

from ...model.ood import DISTANCE_BINS
from ..request import ModelRequest, Scope
from ..specs import ArraySpec, ArraySpecs, Honest
from .readout import FeatureSumRequest


class SpreadRequest(FeatureSumRequest):
    """Return `Regions.spread` of the attached `directions`, over the training photos."""

    kind = "spread"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        directions = scope.attached["directions"]
        bound = scope.examples
        spec = ArraySpec(directions.shape, bound, bound / 2**30, honest=Honest.SIMILAR_SIZE, positive_along=directions)
        return {"spread": spec}


class DistancesRequest(FeatureSumRequest):
    """Return `Classifier.distance_counts` of the held-out photos, for the model's new region."""

    kind = "distances"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        classes = len(scope.model(self.model).card.classes)
        return {"distances": ArraySpec.of_counts((classes, len(DISTANCE_BINS)), scope.examples)}


class DriftRequest(ModelRequest):
    """Have a farm check whether its new photos are like those that this model knows. The finding stays on the farm."""

    kind = "drift"
