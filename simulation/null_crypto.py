"""Null cryptography, for simulations, where all the farms are one process anyway.

Messages keep their sizes and sums their rounding, so a simulation's traffic and accuracy are a deployment's.
"""

from collections.abc import Iterable

from ..common.secagg.crypto import BOX_BYTES, KEY_BYTES, SEED_BYTES, TAG_BYTES, Cryptography
from ..common.secagg.quantization import QuantizedMessage


class NullCryptography(Cryptography):
    """Returns constants of the right sizes, and adds no masks."""

    def public_key(self, seed: bytes) -> bytes:
        return seed.ljust(KEY_BYTES)

    def agree(self, seed: bytes, public_key: bytes) -> bytes:
        return b""

    def tags(self, seed: bytes, count: int, claims: Iterable[tuple[str, str]]) -> bytes:
        return bytes(TAG_BYTES * count)

    def encrypt(self, secret: bytes, purpose: str, content: bytes) -> bytes:
        return bytes(BOX_BYTES)

    def decrypt(self, secret: bytes, purpose: str, box: bytes) -> bytes:
        return bytes(2 * SEED_BYTES)

    def split(self, seed: bytes, threshold: int, holders: int) -> list[bytes]:
        return [b""] * holders

    def combine(self, shares: dict[int, bytes]) -> bytes:
        return b""

    def fingerprint(self, about: object, content: bytes | bytearray = b"") -> str:
        return ""

    def mask(self, message: QuantizedMessage, secret: bytes, purpose: str, *, subtract: bool = False) -> None:
        pass
