"""The requests of a round: farms train, and then send their updates under the weights that the strategy chose."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, InstanceOf, NonNegativeInt

from ...class_names import MAX_CLASSES, ClassName
from ...config.plan import MAX_FARMS, Plan
from ...privacy import MIN_MASKED_FARMS
from ...secagg.blinding import LARGEST_FACTOR, PRIME, TIED_WITHIN
from ...secagg.roster import Digest
from ..request import ModelRequest, OpenReply, PrivacyLevel, Scope, SumRequest
from ..specs import ArraySpec, ArraySpecs

SIZE_BOUND = 1000
SIZE_STEP = 1e-12


class RoundRequest(ModelRequest):
    """A request about one round's training. A farm trains once, for whichever of them reaches it first."""

    own_fields = frozenset({"last_kept"})

    round: int = Field(ge=1)
    learning_rate: float = Field(ge=0, le=1)
    last_kept: int = Field(ge=0)
    """The last round that kept this farm's update. The farm goes on from what it stored then."""
    round_cohort: Digest = ""
    """Of the roster of the farms that the round began with. For each cohort a farm trains in another secret order."""

    @property
    def only_measures(self) -> bool:
        """Whether the farm only measures its batch-norm statistics, and takes no step."""
        return not self.learning_rate


class TrainReply(OpenReply):
    """What a strategy weighs a farm by."""

    training_examples: NonNegativeInt
    per_class_f1: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default={})
    """Only a trusted server is told it here. Any other gets it masked, by a `ClassOrderRequest`."""


class TrainRequest(RoundRequest):
    """Have a farm train, keep the result, and report how well it does."""

    kind = "train"
    reply_type = TrainReply


class ClassOrderRequest(RoundRequest, SumRequest):
    """Return, blinded, a farm's F1 by class times its share of the examples, and which classes it has."""

    kind = "class_order"
    sums = "scores"
    metric = "per_class_f1"
    privacy_levels = frozenset({PrivacyLevel.SECURE_AGGREGATION})

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        classes = len(scope.model(self.model).card.classes)
        return {
            "order": ArraySpec((classes * (classes - 1) // 2,), LARGEST_FACTOR, TIED_WITHIN / MAX_FARMS),
            "held": ArraySpec.of_integers((classes, 1), PRIME * scope.farms),
            "widely_held": ArraySpec.of_integers((classes, self.fewest_holders(scope.farms)), PRIME * scope.farms),
        }

    def fewest_holders(self, farms: int) -> int:
        """Return how many farms must have a class for it to count in their scores.

        A farm that does badly on a class which few others have would stand out by its score. The `paper` recipe keeps
        the published rule, in which every class counts.
        """
        return 1 if self.plan.recipe == "paper" else min(MIN_MASKED_FARMS, (farms + 1) // 2)


class PerformanceReply(OpenReply):
    """A farm's one score."""

    performance: float | None = Field(ge=0, le=1)


class PerformanceRequest(RoundRequest):
    """Ask for a farm's `adaclass.performance`."""

    kind = "performance"
    reply_type = PerformanceReply
    privacy_levels = frozenset({PrivacyLevel.SECURE_AGGREGATION})

    hard_classes: tuple[ClassName, ...] = Field(max_length=MAX_CLASSES)
    without: tuple[int, ...] = Field(max_length=MAX_CLASSES)
    """The classes that too few farms have. Their examples do not count, unless a farm has no others."""

    @classmethod
    def reveals(cls, plan: Plan) -> str | None:
        return None if plan.target and not plan.network else "one score of how well this farm does, in any rounds"


class MarkReply(OpenReply):
    """A hash under the farm's own secret, which tells only whether two trainings are the same."""

    mark: Digest


class MarkRequest(RoundRequest):
    """Ask for the mark of a farm's training. All farms see it, so none takes a sum for the same if one part is new."""

    kind = "mark"
    reply_type = MarkReply


class WeighedRequest(RoundRequest, SumRequest):
    """A sum over the farms' updates, each multiplied by its farm's weight."""

    sums = "updates"
    tolerates_dropouts = True
    own_fields = RoundRequest.own_fields | {"weight", "mark"}

    weight: float = Field(ge=0, le=1)
    mark: Digest = ""

    @property
    def farm_weight(self) -> float:
        return self.weight

    @property
    def farm_mark(self) -> str:
        return self.mark


class UpdateSizesRequest(WeighedRequest):
    """Return the root mean square and the largest magnitude of each array of the update, in order of name."""

    kind = "sizes"

    arrays: NonNegativeInt

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return dict.fromkeys(("typical", "largest"), ArraySpec((self.arrays,), SIZE_BOUND, SIZE_STEP))


class UpdateRequest(WeighedRequest):
    """Return the strategy's message, which is usually what the round changed."""

    kind = "update"

    specs: Mapping[str, InstanceOf[ArraySpec]] = Field(default={}, exclude=True)
    """From the strategy's shapes and the farms' sizes. They stay on the server, and a farm gets their quantizers."""

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return self.specs
