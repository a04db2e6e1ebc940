"""Requests about how a farm's examples are spread over the classes."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from ...class_names import MAX_CLASSES, ClassName
from ...config.plan import Plan
from ..request import ModelRequest, OpenReply, Scope, SumRequest
from ..specs import ArraySpec, ArraySpecs


class ClassCountsRequest(SumRequest):
    """Count the examples of each class."""

    kind = "class_counts"
    sums = "class counts"
    contributes = False

    places: dict[ClassName, NonNegativeInt]
    """Where each class is in the reply. A farm is told only of its own classes."""
    classes: int = Field(ge=1, le=MAX_CLASSES)
    alone_in: tuple[ClassName, ...]
    """The classes that no other farm holds."""

    def reply_specs(self, scope: Scope) -> ArraySpecs:
        return {"counts": ArraySpec.of_counts((self.classes,), scope.examples)}


class DivergenceReply(OpenReply):
    """How unlike the federation's one farm's class shares are."""

    divergence: float = Field(ge=0, le=1)


class DivergenceRequest(ModelRequest):
    """Ask for the Jensen-Shannon divergence of a farm's class shares from the federation's."""

    kind = "divergence"
    reply_type = DivergenceReply

    shares: tuple[Annotated[float, Field(ge=0, le=1)], ...]

    @classmethod
    def reveals(cls, plan: Plan) -> str:
        return "how far this farm's mix of classes is from the others'"
