"""The masks of one sum, which cancel only if all its farms were asked exactly the same."""

from collections.abc import Collection
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, StringConstraints
from pydantic_core import from_json

from ..config.plan import MAX_FARMS
from ..protocol.request import SumRequest
from .crypto import KEY_BYTES, Cryptography
from .quantization import QuantizedMessage, Quantizer
from .roster import Digest

PLACE_BYTES = 2
PUBLIC_BYTES = 2 * KEY_BYTES
"""The size of a farm's session keys: one for agreeing on masks, and then one for encrypting shares."""

SessionId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
Seats = Annotated[tuple[NonNegativeInt, ...], Field(max_length=MAX_FARMS)]


class Masking(BaseModel):
    """How the farms are to mask their replies. It comes with the request, and is the same for all."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    quantizers: dict[str, Quantizer]
    is_widened: bool = False
    """The sum is being taken again, since its total did not fit the first quantizers."""
    weights: tuple[Annotated[float, Field(ge=0, le=1)], ...] = ()
    """Each seat's `farm_weight`, if the sum is weighed."""
    marks: tuple[Digest, ...] = ()
    """Each seat's `farm_mark`, if the sum is of trained updates."""
    session: SessionId = "0" * 32
    number: NonNegativeInt = 0
    """Which sum of the session this is."""
    absent: Seats = ()
    """The farms that have dealt no shares, and with which no mask is shared."""


def all_but(absent: Collection[int], farms: int) -> np.ndarray:
    """Return for each of so many seats whether it is not among the `absent`."""
    present = np.ones(farms, bool)
    present[[seat for seat in absent if seat < farms]] = False
    return present


def masking_key(keys: bytes, seat: int) -> bytes:
    """Pick from all seats' session keys the one with which that farm agrees on pairwise masks."""
    return keys[seat * PUBLIC_BYTES : seat * PUBLIC_BYTES + KEY_BYTES]


def encryption_key(keys: bytes, seat: int) -> bytes:
    """Pick from all seats' session keys the one with which that farm's shares are encrypted."""
    return keys[seat * PUBLIC_BYTES + KEY_BYTES : (seat + 1) * PUBLIC_BYTES]


def binding_of(crypto: Cryptography, request: SumRequest, attached: bytes, masking: Masking, keys: bytes) -> str:
    """Hash all that the farms of a sum must have been told alike. `keys` are all seats' session keys."""
    # As it is after crossing the link, where a default of 1 may become 1.0.
    shared = from_json(request.model_dump_json(exclude=set(request.own_fields)))
    return crypto.fingerprint((request.kind, shared, masking, crypto.fingerprint(None, keys)), attached)


def add_pair_masks(
    crypto: Cryptography,
    message: QuantizedMessage,
    seed: bytes,
    seat: int,
    others: np.ndarray,
    keys: bytes,
    binding: str,
) -> None:
    """Add the masks that a farm shares with its neighbours. Of each two, one adds the mask and the other subtracts it.

    Args:
        crypto: Derives and expands the masks.
        message: Is changed in place.
        seed: The secret behind the farm's masking key.
        seat: The farm's.
        others: The neighbours' seats.
        keys: All seats' session keys.
        binding: Of the sum, so that each gets its own masks.
    """
    for other in others[others != seat].tolist():
        crypto.mask(message, crypto.agree(seed, masking_key(keys, other)), f"pair {binding}", subtract=seat > other)


def add_own_mask(crypto: Cryptography, message: QuantizedMessage, seed: bytes, *, undo: bool = False) -> None:
    """Add a farm's own mask, or `undo` it. It hides a late message after the pairwise masks have been recovered."""
    crypto.mask(message, seed, "own", subtract=undo)
