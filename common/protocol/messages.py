"""What the server asks of a farm. Each ask travels as one call of Flower's `fit`.

An ask names all that its answer depends on. So a farm that has restarted, or is asked twice, answers the same.
"""

from typing import Annotated, Literal

import numpy as np
from flwr.common import NDArrays
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter

from ..class_names import LONGEST_NAME, MAX_CLASSES, ClassName
from ..config.plan import MAX_FARMS, Plan
from ..data.tables.schema import MAX_TERMS, Heading, Input, InputKind
from ..errors import BadMessageError
from ..limits import MAX_EXAMPLES
from ..model.patches import Version
from ..secagg.neighbourhood import Neighbourhood, SessionId

HASH_BYTES, MOST_PREFIXES = 4, 256
Rows = Literal["training", "all"]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Planned(_Message):
    """A farm that does not agree to the plan gives the reason in the metric `declined`."""

    plan: Plan


class Census(Planned):
    """Answered with `Holdings`."""

    kind: Literal["census"] = "census"
    rho_left: float = Field(default=0, ge=0)
    """The privacy that the run has still to spend."""


class DatasetInfo(_Message):
    """Under differential privacy a farm tells neither its examples nor its classes."""

    examples: int = Field(ge=0, le=MAX_EXAMPLES)
    classes: tuple[ClassName, ...] = Field(max_length=MAX_CLASSES)
    columns: dict[Heading, InputKind] = Field(default={}, max_length=2 * MAX_TERMS)
    trusting: bool = False
    """It takes part in sums of fewer than three farms."""


class Dismiss(_Message):
    kind: Literal["dismiss"] = "dismiss"
    reason: str = Field(max_length=1000)


class Store(_Message):
    """Keep the attached patch of the model."""

    kind: Literal["store"] = "store"


class Keys(_Message):
    """Make fresh secrets for a session of masked sums, and give the public keys."""

    kind: Literal["keys"] = "keys"
    session: SessionId
    recoverable: bool


class Share(_Message):
    """For each farm of the circle, seal a share of this farm's two seeds."""

    kind: Literal["share"] = "share"
    neighbourhood: Neighbourhood


class Reveal(_Message):
    """Of each attached box, give the share of its farm's own mask if that farm is in the sum, and else of its key."""

    kind: Literal["reveal"] = "reveal"
    neighbourhood: Neighbourhood
    senders: tuple[int, ...]
    in_sum: tuple[int, ...]
    farms_in_sum: int = Field(ge=1, le=MAX_FARMS)


class Summed(Planned):
    """Answered with arrays, of which the server gets the total."""

    retake: str = Field(default="", max_length=100)
    """Set if this sum was taken before over other farms. Each farm then leaves out a secret share of its examples."""


class Count(Summed):
    """Count the examples of each class. A farm is told the places of its own classes only."""

    kind: Literal["count"] = "count"
    places: dict[ClassName, NonNegativeInt]
    classes: int = Field(ge=1, le=MAX_CLASSES)
    alone_in: tuple[ClassName, ...]


class Powers(Summed):
    """For each input, count the rows that have it, and sum its standardised values and their magnitudes or squares."""

    kind: Literal["powers"] = "powers"
    inputs: tuple[Input, ...] = Field(max_length=2 * MAX_TERMS + 1)
    rows: int = Field(ge=1)
    """Of all farms. The sums are divided by it, to keep them small."""
    squares: bool


class Levels(Summed):
    """Of the categories whose hashes begin so, count the rows by the next byte. For whole hashes, give the letters."""

    kind: Literal["levels"] = "levels"
    prefixes: dict[Heading, Annotated[list[str], Field(max_length=MOST_PREFIXES)]] = Field(max_length=2 * MAX_TERMS)
    known_bytes: int = Field(ge=0, le=HASH_BYTES)


class AboutModel(Planned):
    """A farm that lacks a patch of this model names it in the metric `missing`, and is asked again once it has it."""

    model: Version


class Compare(AboutModel):
    """See whether the new examples are like those that last season's model knows. The finding stays on the farm."""

    kind: Literal["compare"] = "compare"


class Mix(AboutModel):
    """Give the Jensen-Shannon divergence of the farm's class shares from these."""

    kind: Literal["mix"] = "mix"
    shares: tuple[Annotated[float, Field(ge=0, le=1)], ...]


class InSolve(AboutModel, Summed):
    rows: Rows = "training"
    without: tuple[int, ...] = ()
    """Classes that have too few examples among this solve's farms."""


class Moments(InSolve):
    """Count the rows of each class, and sum their features and the squares."""

    kind: Literal["moments"] = "moments"


class Product(InSolve):
    """For the attached V, give (Z Vᵀ)ᵀ Z, or (Z Vᵀ - Y)ᵀ Z as the gradient.

    Z is the read-out's terms, as many as V has columns, and Y is the one-hot labels less the read-out's bias.
    """

    kind: Literal["product"] = "product"
    gradient: bool


class Spread(InSolve):
    """Give `home.spread` of the training rows."""

    kind: Literal["spread"] = "spread"


class Distances(InSolve):
    """Give `home.distance_counts` of the held-out rows."""

    kind: Literal["distances"] = "distances"


class Gram(AboutModel, Summed):
    """Give `linear.gram_of` each fold."""

    kind: Literal["gram"] = "gram"


class Curvature(AboutModel, Summed):
    """Give `linear.logistic_sums` at the attached fits."""

    kind: Literal["curvature"] = "curvature"


class Tally(AboutModel, Summed):
    """Score each fold by the attached fit that left it out, or else the first by the model. Count the ranges."""

    kind: Literal["tally"] = "tally"
    rows: int = Field(ge=1)


class Statistics(AboutModel, Summed):
    """Give the stand-in's Gram matrices of the training rows and of the held-out ones, with each copy counted once."""

    kind: Literal["statistics"] = "statistics"


class Release(AboutModel, Summed):
    """Give one of the sums in `client/private.py`, with enough noise to cost only `rho`."""

    kind: Literal["release"] = "release"
    what: Literal["moments", "gradient", "score"]
    rho: float = Field(gt=0)


class AboutRound(AboutModel):
    round: int = Field(ge=1)
    learning_rate: float = Field(ge=0, le=1)
    last_kept: int = Field(ge=0)
    """The last round that kept this farm's update. The farm goes on from what it noted then."""

    @property
    def only_measures(self) -> bool:
        """The batch-norm statistics, with no step taken."""
        return not self.learning_rate


class Train(AboutRound):
    """Train, keep the result, and report `per_class_f1`."""

    kind: Literal["train"] = "train"


class Weighed(AboutRound, Summed):
    weight: float = Field(ge=0, le=1)


class Sizes(Weighed):
    """For each array of the update, give its root mean square and its largest magnitude."""

    kind: Literal["sizes"] = "sizes"


class Update(Weighed):
    """Send what the round changed, times the farm's weight."""

    kind: Literal["update"] = "update"


class Score(AboutModel, Summed):
    """Give confusion counts and calibration losses on the held-out rows."""

    kind: Literal["score"] = "score"
    hasty: bool
    """From one view, in the network as it trains. That is quicker, and good enough to follow the rounds."""


class Review(AboutModel, Summed):
    """On the held-out rows, give `roc.roc_counts`, and how the model fares beside what the farm can learn alone."""

    kind: Literal["review"] = "review"
    temperature: float = Field(gt=0)
    first_model: Version


class Finish(AboutModel):
    kind: Literal["finish"] = "finish"
    verdict: str = Field(max_length=2 * MAX_CLASSES * LONGEST_NAME)
    last_kept: int = Field(ge=0)


OfTable = Gram | Curvature | Tally
SumAsk = (
    Powers
    | Levels
    | OfTable
    | Count
    | Moments
    | Product
    | Spread
    | Distances
    | Release
    | Sizes
    | Update
    | Score
    | Review
    | Statistics
)
Ask = Census | Dismiss | Store | Keys | Share | Reveal | Compare | Mix | Train | Finish | SumAsk
ASK: TypeAdapter[Ask] = TypeAdapter(Annotated[Ask, Field(discriminator="kind")])


def to_flower_arrays(payload: bytes | bytearray) -> NDArrays:
    """Flower carries arrays, and a payload is already coded, so it goes as one array of bytes."""
    return [np.frombuffer(payload, np.uint8)]


def from_flower_arrays(arrays: NDArrays) -> bytes:
    if len(arrays) != 1 or arrays[0].dtype != np.uint8:
        raise BadMessageError("it does not hold one array of bytes")
    return arrays[0].tobytes()
