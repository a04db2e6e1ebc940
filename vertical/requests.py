"""The requests that the farm sends to a partner. Each is one call of Flower's `fit`, with any bytes as its arrays."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, TypeAdapter

ModelName = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class _PartnerMessage(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class IntersectionRequest(_PartnerMessage):
    """Asks for the partner's half of the private set intersection, whose first message is attached."""

    kind: Literal["intersection"] = "intersection"
    key_columns: int


class CommonKeysRequest(_PartnerMessage):
    """Tells the partner the attached common keys with their numbers of rows, and asks how many terms it has."""

    kind: Literal["common-keys"] = "common-keys"


class EncryptedColumnsRequest(_PartnerMessage):
    """Asks for the partner's encrypted terms for the batch of keys from `start`. The first batch has its public key."""

    kind: Literal["encrypted-columns"] = "encrypted-columns"
    start: NonNegativeInt
    copies: PositiveInt
    """How many times the terms are repeated in a ciphertext."""


class FitRequest(_PartnerMessage):
    """Asks the partner to fit and store its part of the model named `model`, and for its sums for the common keys.

    Attached are the packed `Remainder.variation` and `Remainder.between_keys`, and then the encrypted products of the
    partner's terms with `Remainder.columns`.
    """

    kind: Literal["fit"] = "fit"
    model: ModelName
    penalty: NonNegativeFloat
    """The ridge penalty, or 0 for the partner to choose."""


class PartialPredictionRequest(_PartnerMessage):
    """Asks for the partner's weighted sums for the attached keys.

    The reply also says which keys have a cell outside the range seen in training.
    """

    kind: Literal["partial-prediction"] = "partial-prediction"
    model: ModelName


class LeaveRequest(_PartnerMessage):
    """Tells the partner that the work is over. `failure` gives the reason if it did not succeed."""

    kind: Literal["leave"] = "leave"
    failure: str = Field(default="", max_length=1000)


PartnerRequest = (
    IntersectionRequest
    | CommonKeysRequest
    | EncryptedColumnsRequest
    | FitRequest
    | PartialPredictionRequest
    | LeaveRequest
)
PARTNER_REQUEST: TypeAdapter[PartnerRequest] = TypeAdapter(Annotated[PartnerRequest, Field(discriminator="kind")])
COUNTED_KEYS = TypeAdapter(dict[str, Annotated[int, Field(ge=1)]])
