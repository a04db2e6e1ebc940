"""What a farm is told of the others in a masked sum: their public keys, under numbers that name no one."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, StringConstraints

from .crypto import KEY_BYTES, Cryptography
from .quantization import QuantizedMessage, Quantizer

NEIGHBOURS = 32

SessionId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
PublicKeys = Annotated[str, StringConstraints(pattern=rf"^[0-9a-f]{{{4 * KEY_BYTES}}}$")]
"""One for agreeing on masks, and then one for encrypting shares."""


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Neighbourhood(_Message):
    """A farm and its neighbours. Among few farms, that is all of them."""

    session: SessionId
    me: NonNegativeInt
    keys: dict[NonNegativeInt, PublicKeys] = Field(max_length=NEIGHBOURS + 1)
    threshold: int | None
    """How many shares recover a seed. With None there are no shares, and the sum needs every farm."""

    def masking_key(self, farm: int) -> bytes:
        """Return the public key with which that neighbour agrees on pairwise masks."""
        return bytes.fromhex(self.keys[farm])[:KEY_BYTES]

    def encryption_key(self, farm: int) -> bytes:
        """Return the public key with which that neighbour's shares are encrypted."""
        return bytes.fromhex(self.keys[farm])[KEY_BYTES:]


class Masking(_Message):
    """How a farm is to mask its reply. It comes with the request."""

    neighbourhood: Neighbourhood
    among: tuple[int, ...]
    """Those of the neighbourhood that are in the sum."""
    number: NonNegativeInt
    """Which sum of the session this is."""
    quantizers: dict[str, Quantizer]


def neighbours_of(place: int, farms: int) -> list[int]:
    """Return `place` and its nearest places on a ring of farms. Seated at random, they form Bell's Harary graph."""
    reach = NEIGHBOURS // 2
    return sorted({(place + offset) % farms for offset in range(-reach, reach + 1)})


def add_pair_mask(
    crypto: Cryptography, message: QuantizedMessage, seed: bytes, neighbourhood: Neighbourhood, other: int, number: int
) -> None:
    """Add the mask that a farm shares with one neighbour. One of the two adds it and the other subtracts it.

    Args:
        crypto: Derives and expands the mask.
        message: Is changed in place.
        seed: The secret behind the farm's masking key.
        neighbourhood: The farm's.
        other: The neighbour's place.
        number: Which sum of the session this is, so that each gets its own mask.
    """
    secret = crypto.agree(seed, neighbourhood.masking_key(other))
    crypto.mask(message, secret, f"pair {neighbourhood.session} {number}", subtract=neighbourhood.me > other)


def add_own_mask(
    crypto: Cryptography, message: QuantizedMessage, seed: bytes, session: str, *, undo: bool = False
) -> None:
    """Add a farm's own mask, or `undo` it. It hides a late message after the pairwise masks have been recovered."""
    crypto.mask(message, seed, f"own {session}", subtract=undo)
