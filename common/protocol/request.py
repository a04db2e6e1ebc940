"""What every request says about itself. Each travels to a farm as one call of Flower's `fit`.

A request names all that its reply depends on, so a farm that has restarted, or is asked twice, replies the same. It
also describes that reply. The code that masks, checks, consents and notifies reads the description, and knows no
particular request.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, Self

import numpy as np
from flwr.common import NDArrays, Scalar
from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json, to_json

from ..arrays import Arrays
from ..config.plan import Plan
from ..errors import BadMessageError
from ..model.model import Model
from ..model.patches import Version
from ..secagg.roster import Digest
from .specs import ArraySpecs


class PrivacyLevel(Enum):
    """How a run protects the farms' replies. `common/privacy.py` has a policy for each."""

    PLAIN = auto()
    SECURE_AGGREGATION = auto()
    DIFFERENTIAL_PRIVACY = auto()


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class OpenReply(_Message):
    """What one farm tells the server openly. Each field travels as JSON in one of Flower's fit metrics."""

    @classmethod
    def from_metrics(cls, metrics: Mapping[str, Scalar]) -> Self:
        """Read a reply. Raises ValueError if it breaks the bounds of its fields."""
        return cls.model_validate({name: from_json(str(metrics[name])) for name in cls.model_fields if name in metrics})

    def to_metrics(self) -> dict[str, Scalar]:
        """Return the reply as fit metrics."""
        return {name: to_json(value).decode() for name, value in self}


class Request(_Message):
    """Any request. One that is not a `PlanRequest` only serves the protocol, and never touches a farm's data."""

    kind: ClassVar[str]
    """Its name on the link."""
    reply_type: ClassVar[type[OpenReply]] = OpenReply
    """All that the farm tells openly in reply. By default that is nothing."""
    metric: ClassVar[str] = ""
    """The fit metric in which the reply's payload travels, if it does not travel as the parameters."""

    @property
    def needed_model(self) -> str | None:
        """The version of the model that a farm must hold before it can reply."""
        return None

    @property
    def expects_same_data(self) -> bool:
        """Whether the reply is valid only if the farm has the same data as at its handshake."""
        return False


class PlanRequest(Request):
    """A request within a run. A farm declines it unless it consents to the plan and to the request."""

    plan: Plan

    privacy_levels: ClassVar[frozenset[PrivacyLevel]] = frozenset({PrivacyLevel.PLAIN, PrivacyLevel.SECURE_AGGREGATION})
    """The levels that allow it. Differential privacy allows only what is meant for it."""
    own_fields: ClassVar[frozenset[str]] = frozenset()
    """The fields that may differ from farm to farm in a sum. If any other does, the masks do not cancel."""

    @classmethod
    def reveals(cls, plan: Plan) -> str | None:
        """Say, for the notice to a farm, what the server learns from this request beside a sum."""
        return None

    @classmethod
    def objection(cls, plan: Plan) -> str | None:
        """Say why this plan does not provide for the request, if it does not."""
        return None

    @property
    def expects_same_data(self) -> bool:
        return True

    @property
    def privacy_cost(self) -> float | None:
        """The rho for which a farm's privacy budget must have room, or None if the request is outside the budget."""
        return 0


class ModelRequest(PlanRequest):
    """A request about a model. A farm that lacks a patch of it is sent that, and is asked again."""

    model: Version

    @property
    def needed_model(self) -> str:
        return self.model


@dataclass(frozen=True)
class Scope:
    """What the server knows of a sum before it is taken."""

    farms: int
    examples: int
    """Of those farms together."""
    attached: Arrays
    """The arrays that go to every farm with the request."""
    model: Callable[[str], Model]
    """Returns the model of a version."""


class SumRequest(PlanRequest):
    """A request whose replies are arrays, of which the server gets the total over the farms."""

    cohort: Digest = ""
    """Of the roster of the sum's farms. `Federation` fills it in."""

    sums: ClassVar[str]
    """What is summed, as a plural noun for the notice to a farm."""
    contributes: ClassVar[bool] = True
    """A farm that replies has helped to make the model, and so is waited for when that is handed out."""
    tolerates_dropouts: ClassVar[bool] = False
    """A masked sum of it may be opened over only some of its cohort. Blur hides nothing in such a sum."""

    @abstractmethod
    def reply_specs(self, scope: Scope) -> ArraySpecs:
        """Describe each array of the reply."""

    @property
    def farm_weight(self) -> float | None:
        """The factor by which the server has this farm multiply its reply, if there is one."""
        return None

    @property
    def farm_mark(self) -> str:
        """The mark of the farm's training, if the reply is one that may go into only one opened sum."""
        return ""


def to_flower_arrays(payload: bytes | bytearray) -> NDArrays:
    """Wrap a payload, which is already encoded, as the one array of bytes that Flower carries."""
    return [np.frombuffer(payload, np.uint8)]


def from_flower_arrays(arrays: NDArrays) -> bytes:
    """Unwrap what `to_flower_arrays` made. Raises `BadMessageError` for anything else."""
    if len(arrays) != 1 or arrays[0].dtype != np.uint8:
        raise BadMessageError("it does not hold one array of bytes")
    return arrays[0].tobytes()
