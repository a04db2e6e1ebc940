"""The requests that the farm sends to a partner. Each is one call of Flower's `fit`, with any bytes as its arrays."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter

from ..common.data.tables.schema import MAX_TERMS

ColumnCount = Annotated[int, Field(ge=1, le=MAX_TERMS)]


class _PartnerMessage(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class IntersectionRequest(_PartnerMessage):
    """Asks for the partner's half of the private set intersection, whose first message is attached."""

    kind: Literal["intersection"] = "intersection"
    key_columns: int


class OwnGramRequest(_PartnerMessage):
    """Asks for the Gram matrix of the partner's own columns, over the attached keys with their numbers of rows."""

    kind: Literal["own-gram"] = "own-gram"


class EncryptedColumnsRequest(_PartnerMessage):
    """Asks for the partner's public key, and its encrypted columns for the batch of keys from `start`."""

    kind: Literal["encrypted-columns"] = "encrypted-columns"
    start: NonNegativeInt


class EncryptedProductsRequest(_PartnerMessage):
    """Asks the partner to multiply its columns with another party's, for the batch of keys from `start`.

    The other party's public key and ciphertexts are attached. The reply is empty until the last batch, and then holds
    the encrypted products.
    """

    kind: Literal["encrypted-products"] = "encrypted-products"
    start: NonNegativeInt
    width: ColumnCount
    """The number of encrypted columns."""


class DecryptedProductsRequest(_PartnerMessage):
    """Asks the partner to decrypt the attached products, which another partner made from its encrypted columns."""

    kind: Literal["decrypted-products"] = "decrypted-products"


class SavePartRequest(_PartnerMessage):
    """Asks the partner to store these weights of its columns, as its part of the model named `model`."""

    kind: Literal["save-part"] = "save-part"
    model: str = Field(pattern=r"^[0-9a-f]{32}$")
    weights: list[list[float]]


class PartialPredictionRequest(_PartnerMessage):
    """Asks for the partner's share of the outputs for the attached keys.

    The reply also says which keys have a cell outside the range seen in training.
    """

    kind: Literal["partial-prediction"] = "partial-prediction"
    model: str = Field(pattern=r"^[0-9a-f]{32}$")


class LeaveRequest(_PartnerMessage):
    """Tells the partner that the work is over. `failure` gives the reason if it did not succeed."""

    kind: Literal["leave"] = "leave"
    failure: str = Field(default="", max_length=1000)


PartnerRequest = (
    IntersectionRequest
    | OwnGramRequest
    | EncryptedColumnsRequest
    | EncryptedProductsRequest
    | DecryptedProductsRequest
    | SavePartRequest
    | PartialPredictionRequest
    | LeaveRequest
)
PARTNER_REQUEST: TypeAdapter[PartnerRequest] = TypeAdapter(Annotated[PartnerRequest, Field(discriminator="kind")])
COUNTED_KEYS = TypeAdapter(dict[str, Annotated[int, Field(ge=1)]])
