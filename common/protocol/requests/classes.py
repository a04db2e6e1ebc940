"""A trusted server's requests about how a farm's examples are spread over the classes."""

from typing import Annotated

from pydantic import Field

from ...config.plan import Plan
from ..request import ModelRequest, OpenReply, PrivacyLevel, Scope, SumRequest
from ..specs import ArraySpec, ArraySpecs


class ClassCountsRequest(ModelRequest, SumRequest):
    """Count the examples of each of the model's classes."""

    kind = "class_counts"
    sums = "class counts"
    contributes = False
    privacy_levels = frozenset({PrivacyLevel.PLAIN})

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {"counts": ArraySpec.of_counts((len(scope.model(self.model).card.classes),), scope.examples)}


class DivergenceReply(OpenReply):
    """How unlike the federation's one farm's class shares are."""

    divergence: float = Field(ge=0, le=1)


class DivergenceRequest(ModelRequest):
    """Ask for the Jensen-Shannon divergence of a farm's class shares from the federation's."""

    kind = "divergence"
    reply_type = DivergenceReply
    privacy_levels = frozenset({PrivacyLevel.PLAIN})

    shares: tuple[Annotated[float, Field(ge=0, le=1)], ...]

    @classmethod
    def reveals(cls, plan: Plan) -> str:
        return "this farm's classes, its F1 on each in any rounds, and how far its mix of them is from the others'"
