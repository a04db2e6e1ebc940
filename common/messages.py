"""What the server asks of a farm. Each ask travels as one call of Flower's `fit`.

An ask names all that its answer depends on. So a farm that has restarted, or is asked twice, answers the same.
"""

from typing import Annotated, Literal

import numpy as np
from flwr.common import NDArrays
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from .classes import MAX_CLASSES, ClassName
from .errors import BadMessageError
from .model.lineage import Version
from .plan import Plan

MAX_EXAMPLES = 1_000_000
Rows = Literal["training", "all"]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Census(_Message):
    """Answered with `Holdings`."""

    kind: Literal["census"] = "census"


class Holdings(_Message):
    examples: int = Field(ge=1, le=MAX_EXAMPLES)
    classes: tuple[ClassName, ...] = Field(min_length=1, max_length=MAX_CLASSES)


class Dismiss(_Message):
    kind: Literal["dismiss"] = "dismiss"
    reason: str = Field(max_length=1000)


class Store(_Message):
    """Keep the attached patch of the model."""

    kind: Literal["store"] = "store"


class AboutModel(_Message):
    """A farm that lacks a patch of this model names it in the metric `missing`, and is asked again once it has it."""

    plan: Plan
    model: Version


class Moments(AboutModel):
    """Count the rows of each class, and sum their features and the squares."""

    kind: Literal["moments"] = "moments"
    rows: Rows


class Product(AboutModel):
    """For the attached V, give (Z Vᵀ)ᵀ Z, or (Z Vᵀ - Y)ᵀ Z as the gradient.

    Z is the read-out's terms, as many as V has columns, and Y is the one-hot labels less the read-out's bias.
    """

    kind: Literal["product"] = "product"
    rows: Rows
    gradient: bool


class Spread(AboutModel):
    """Give `home.spread` of the training rows."""

    kind: Literal["spread"] = "spread"


class Distances(AboutModel):
    """Give `home.distance_counts` of the held-out rows."""

    kind: Literal["distances"] = "distances"


class Compare(AboutModel):
    """See whether the new examples are like those that last season's model knows. The finding stays on the farm."""

    kind: Literal["compare"] = "compare"


class AboutRound(AboutModel):
    round: int = Field(ge=1)
    learning_rate: float = Field(gt=0, le=1)


class Train(AboutRound):
    """Train, keep the result, and report `per_class_f1`."""

    kind: Literal["train"] = "train"


class Update(AboutRound):
    """Send what the round changed, times the farm's weight."""

    kind: Literal["update"] = "update"
    weight: float = Field(ge=0, le=1)
    last_kept: int = Field(ge=0)
    """The last round that kept this farm's update, and whose rounding error it therefore still owes."""


class Score(AboutModel):
    """Give confusion counts and calibration losses on the held-out rows."""

    kind: Literal["score"] = "score"
    hasty: bool
    """From one view, in the network as it trains. That is quicker, and good enough to follow the rounds."""


class Finish(AboutModel):
    kind: Literal["finish"] = "finish"
    verdict: str


Ask = Census | Dismiss | Store | Compare | Moments | Product | Spread | Distances | Train | Update | Score | Finish
ASK: TypeAdapter[Ask] = TypeAdapter(Annotated[Ask, Field(discriminator="kind")])


def enclosing(payload: bytes) -> NDArrays:
    """Flower carries arrays, and a payload is already coded, so it goes as one array of bytes."""
    return [np.frombuffer(payload, np.uint8)]


def enclosed(arrays: NDArrays) -> bytes:
    if len(arrays) != 1 or arrays[0].dtype != np.uint8:
        raise BadMessageError("it does not hold one array of bytes")
    return arrays[0].tobytes()
