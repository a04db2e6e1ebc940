"""What a farm is told of the others in a masked sum: their public keys, under numbers that name no one."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, StringConstraints

from .crypto import KEY_BYTES, Cryptography
from .quantization import QuantizedMessage, Quantizer

MIN_FARMS = 3
MAX_WEIGHT = 0.8
"""No farm may weigh more than this in a masked sum."""
NEIGHBOURS = 32

SessionId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
PublicKeys = Annotated[str, StringConstraints(pattern=rf"^[0-9a-f]{{{4 * KEY_BYTES}}}$")]
"""One for agreeing on masks, and then one for sealing shares."""


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Neighbourhood(_Part):
    """A farm and its neighbours. Among few farms, that is all of them."""

    session: SessionId
    me: NonNegativeInt
    keys: dict[NonNegativeInt, PublicKeys] = Field(max_length=NEIGHBOURS + 1)
    threshold: int | None
    """The shares that recover a seed. With None there are no shares, and the sum needs every farm."""

    def masking_key(self, farm: int) -> bytes:
        return bytes.fromhex(self.keys[farm])[:KEY_BYTES]

    def sealing_key(self, farm: int) -> bytes:
        return bytes.fromhex(self.keys[farm])[KEY_BYTES:]


class Masking(_Part):
    """Comes with an ask whose answer is to be masked."""

    neighbourhood: Neighbourhood
    among: tuple[int, ...]
    """Those of the circle that are in the sum."""
    number: NonNegativeInt
    """Of the sum, within the session."""
    quantizers: dict[str, Quantizer]


def neighbours_of(place: int, farms: int) -> list[int]:
    """The nearest places on a ring, and `place` itself. Seated at random, this is Bell's Harary graph."""
    reach = NEIGHBOURS // 2
    return sorted({(place + offset) % farms for offset in range(-reach, reach + 1)})


def add_pair_mask(
    crypto: Cryptography,
    words: QuantizedMessage,
    seed: bytes,
    neighbourhood: Neighbourhood,
    other: int,
    number: int,
    *,
    undo: bool = False,
) -> None:
    """One of a pair adds this mask, and the other subtracts it."""
    secret = crypto.agree(seed, neighbourhood.masking_key(other))
    crypto.mask(words, secret, f"pair {neighbourhood.session} {number}", subtract=(neighbourhood.me > other) != undo)


def add_own_mask(
    crypto: Cryptography, words: QuantizedMessage, seed: bytes, session: str, *, undo: bool = False
) -> None:
    """This hides a late farm's message after its pair masks have been recovered."""
    crypto.mask(words, seed, f"own {session}", subtract=undo)
