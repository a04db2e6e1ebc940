"""What the farm asks of a partner. Each ask is one call of Flower's `fit`, with any bytes as its arrays."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter

from ..common.data.tables.schema import MAX_TERMS

Width = Annotated[int, Field(ge=1, le=MAX_TERMS)]


class _Ask(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Match(_Ask):
    """Answer the attached request for the common keys."""

    kind: Literal["match"] = "match"
    key_columns: int


class Join(_Ask):
    """Take the attached keys, each with its number of rows, and give the products of your own columns."""

    kind: Literal["join"] = "join"


class Seal(_Ask):
    """Give your public key, and your sealed columns for the keys from `start`."""

    kind: Literal["seal"] = "seal"
    start: NonNegativeInt


class Multiply(_Ask):
    """Multiply what another party has sealed. After the last keys, give the products."""

    kind: Literal["multiply"] = "multiply"
    start: NonNegativeInt
    width: Width


class Open(_Ask):
    kind: Literal["open"] = "open"


class Keep(_Ask):
    kind: Literal["keep"] = "keep"
    model: str = Field(pattern=r"^[0-9a-f]{32}$")
    weights: list[list[float]]


class Answer(_Ask):
    """For the attached keys, give your part of the prediction, and whether a cell is outside what was seen."""

    kind: Literal["answer"] = "answer"
    model: str = Field(pattern=r"^[0-9a-f]{32}$")


class Leave(_Ask):
    kind: Literal["leave"] = "leave"
    failure: str = Field(default="", max_length=1000)


Ask = Match | Join | Seal | Multiply | Open | Keep | Answer | Leave
ASK: TypeAdapter[Ask] = TypeAdapter(Annotated[Ask, Field(discriminator="kind")])
COUNTED_KEYS = TypeAdapter(dict[str, Annotated[int, Field(ge=1)]])
