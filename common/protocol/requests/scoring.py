"""The sums that score a model on the farms' held-out examples, and that value the farms."""

import math

from pydantic import Field

from ...config.plan import Plan
from ...metrics.calibration import TEMPERATURES
from ...metrics.regression import MISS_BINS, SCATTER_CELLS
from ...metrics.roc import ROC_BINS
from ...model.patches import Version
from ...model.surrogate import surrogate_of
from ..request import ModelRequest, PrivacyLevel, Scope, SumRequest
from ..specs import ArraySpec, ArraySpecs, Honest

LOSSES = Honest.SIMILAR_SIZE | Honest.NON_NEGATIVE
"""What holds for an honest farm's summed losses."""


class HeldOutRequest(ModelRequest, SumRequest):
    """A sum over the model's answers for a farm's held-out examples."""

    sums = "scores"


class ScoreRequest(HeldOutRequest):
    """Return a classifier's confusion counts and calibration losses."""

    kind = "score"

    approximate: bool
    """Score one view of each photo, in the network as it trains. That is quicker, and enough to follow the rounds."""

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        classes = len(scope.model(self.model).card.classes)
        return {
            "confusion": ArraySpec.of_counts((classes, classes), scope.examples),
            "losses": ArraySpec((2, len(TEMPERATURES)), 1e7 * scope.examples, 1e-6, honest=LOSSES),
        }


class ErrorsRequest(HeldOutRequest):
    """Return `regression.error_sums` for a model that predicts a number."""

    kind = "errors"

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return error_specs(scope.examples)


class ReviewRequest(HeldOutRequest):
    """Return `review.review_counts`: ROC histograms, and how the model fares beside one that the farm fits alone."""

    kind = "review"

    temperature: float = Field(gt=0)
    initial_model: Version
    """The farm's own model reads the features of this one, which owes nothing to other farms."""

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return review_specs(len(scope.model(self.model).card.classes), scope.examples)


class SurrogateGramsRequest(ModelRequest, SumRequest):
    """Return the surrogate's Gram matrices of the training and of the held-out examples, with copies counted once."""

    kind = "surrogate_grams"
    sums = "features"
    privacy_levels = frozenset({PrivacyLevel.PLAIN})

    @classmethod
    def reveals(cls, plan: Plan) -> str:
        return "from this farm's own statistics, what it contributes and whether it seems to do harm"

    @classmethod
    def objection(cls, plan: Plan) -> str | None:
        if plan.contributions:
            return None
        return "The server asked for this farm's own statistics, which its plan does not provide for."

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        model = scope.model(self.model)
        size = 1 + surrogate_of(model).width + model.card.outputs
        return {"grams": ArraySpec((2, size * (size + 1) // 2), math.inf, 0)}


def error_specs(examples: int) -> ArraySpecs:
    """Describe the arrays of `regression.error_sums`."""
    return {
        "errors": ArraySpec((5,), 100 * examples, 1e-9),
        "misses": ArraySpec.of_counts((len(MISS_BINS),), examples),
        "scatter": ArraySpec.of_counts((SCATTER_CELLS, SCATTER_CELLS), examples),
    }


def review_specs(classes: int, examples: int) -> ArraySpecs:
    """Describe the arrays of `review.review_counts`."""
    return {
        "roc": ArraySpec.of_counts((classes, 2, ROC_BINS), examples, axes=(1, 2)),
        "outcomes": ArraySpec.of_counts((2, 2), examples),
    }
