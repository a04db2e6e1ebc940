"""Requests that admit a farm to a run, keep its model up to date, and end its part."""

from typing import Literal

from pydantic import Field

from ...class_names import LONGEST_NAME, MAX_CLASSES, ClassName
from ...config.plan import Plan
from ...data.tables.schema import MAX_TERMS, Heading, InputKind
from ...limits import MAX_EXAMPLES
from ...secagg.roster import Digest, LastingKey
from ..request import ModelRequest, OpenReply, PlanRequest, PrivacyLevel, Request

Misfit = Literal["too few classes", "other classes"]
"""Why a farm's classes keep it out of a run. It judges that itself, so that it need not name them."""


class DatasetInfo(OpenReply):
    """What a farm says of its data. The privacy policy decides whether that includes its examples and classes."""

    examples: int = Field(ge=0, le=MAX_EXAMPLES)
    classes: tuple[ClassName, ...] = Field(max_length=MAX_CLASSES)
    has_classes: bool = True
    """Its examples have classes at all, as those of a table whose target is a number do not."""
    misfit: Misfit | None = None
    columns: dict[Heading, InputKind] = Field(default={}, max_length=2 * MAX_TERMS)
    trusting: bool = False
    """It takes part in sums of fewer than three farms."""
    key: LastingKey = "0" * 64
    revision: Digest = ""
    """Changes when any example or label does. It is hashed with a secret of the farm's, and so tells nothing else."""

    def is_other_data_than(self, earlier: DatasetInfo) -> bool:
        """Tell whether the farm's data has changed. Without an earlier revision, only its outline can show that."""
        if earlier.revision:
            return self.revision != earlier.revision
        return (self.examples, self.columns) != (earlier.examples, earlier.columns)


class HandshakeRequest(PlanRequest):
    """Show a farm the plan, and ask what data it has."""

    kind = "handshake"
    reply_type = DatasetInfo
    privacy_levels = frozenset(PrivacyLevel)

    rho_left: float = Field(default=0, ge=0)
    """The privacy that the run has still to spend."""
    classes: tuple[ClassName, ...] = Field(default=(), max_length=MAX_CLASSES)
    """The run's, once they are agreed on."""

    @classmethod
    def reveals(cls, plan: Plan) -> str:
        if plan.target:
            return "this farm's number of rows, whether they have changed, and the headings of its approved columns"
        return "this farm's number of photos, and whether they have changed"

    @property
    def expects_same_data(self) -> bool:
        return False

    @property
    def privacy_cost(self) -> float:
        return self.rho_left


class DismissRequest(Request):
    """Tell a farm why it cannot take part."""

    kind = "dismiss"

    reason: str = Field(max_length=1000)


class PatchRequest(Request):
    """Have a farm store the attached patch of the model."""

    kind = "patch"


class FinishRequest(ModelRequest):
    """Hand a farm the finished model."""

    kind = "finish"
    privacy_levels = frozenset(PrivacyLevel)

    verdict: str = Field(max_length=2 * MAX_CLASSES * LONGEST_NAME)
    last_kept: int = Field(ge=0)
    """The last round that kept this farm's update."""

    @property
    def expects_same_data(self) -> bool:
        return False

    @property
    def privacy_cost(self) -> None:
        return None
