"""Read each row's key, and find the keys that two parties share by private set intersection (PSI).

The intersection is Diffie and Hellman's, after Meadows 1986. Each party multiplies the hashed keys by its own secret,
and a key that both have comes out the same whichever multiplies first.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec

from ..common.data.tables.table import Table
from ..common.data.tables.terms import levels_of
from ..common.errors import BadMessageError, UserError

MAX_KEYS = 1_000_000
CURVE = ec.SECP256R1()
POINT_BYTES = 32


def keys_of(table: Table, headings: Sequence[str]) -> list[str]:
    """Return each row's key, made of its cells under `headings` without their spaces.

    The key is empty for a row that lacks one of those cells.
    """
    parts = []
    for heading in headings:
        if (column := table.column(heading)).kind == "date":
            table.numbers(heading, "date")
        names, places = levels_of(table, column.heading)
        parts.append(np.array(["".join(name.split()) for name in names], object)[places])
    keys = ["\t".join(key) if all(key) else "" for key in zip(*parts, strict=True)]
    if len(set(keys)) > MAX_KEYS:
        raise UserError(f"{table.path} has over {MAX_KEYS:,} keys.")
    return keys


class PsiClient:
    """The farm's side of the intersection. It learns which of its keys a partner has, and how many that has in all."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = list(keys)
        self._secret = ec.generate_private_key(CURVE)
        self.request = b"".join(_times(self._secret, map(_hashed, self._keys)))

    def intersection(self, setup: bytes, response: bytes) -> set[str]:
        """Return the keys that both parties have.

        Args:
            setup: The partner's `PsiServer.setup`, which holds its encrypted keys.
            response: What the partner's `PsiServer.respond` made of this client's `request`.
        """
        if len(response) != len(self.request):
            raise BadMessageError("its answer does not fit the keys that it was sent")
        theirs = set(_times(self._secret, _points(setup)))
        return {key for key, point in zip(self._keys, _pieces(response), strict=True) if point in theirs}


class PsiServer:
    """A partner's side of the intersection. It learns only how many keys the farm has."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._secret = ec.generate_private_key(CURVE)
        # Sorted, so that their order tells nothing.
        self.setup = b"".join(sorted(_times(self._secret, map(_hashed, keys))))

    def respond(self, request: bytes) -> bytes:
        """Answer a `PsiClient.request`, by encrypting the farm's encrypted keys once more."""
        return b"".join(_times(self._secret, _points(request)))


def _hashed(key: str) -> ec.EllipticCurvePublicKey:
    """Hash a key to a point whose logarithm no one knows. Half of all digests are the x of a point."""
    digest = key.encode(errors="replace")
    while True:
        digest = sha256(b"farmfed key " + digest).digest()
        with suppress(ValueError):
            return _point(digest)


def _times(secret: ec.EllipticCurvePrivateKey, points: Iterable[ec.EllipticCurvePublicKey]) -> Iterator[bytes]:
    """Multiply points by a secret, and yield the x of each product."""
    return (secret.exchange(ec.ECDH(), point) for point in points)


def _point(x: bytes) -> ec.EllipticCurvePublicKey:
    """Return one of the two points with this x. Their multiples have the same x too."""
    return ec.EllipticCurvePublicKey.from_encoded_point(CURVE, b"\x02" + x)


def _points(message: bytes) -> Iterator[ec.EllipticCurvePublicKey]:
    try:
        yield from map(_point, _pieces(message))
    except ValueError:
        raise BadMessageError("the encrypted keys cannot be read") from None


def _pieces(message: bytes) -> Iterator[bytes]:
    return (message[start : start + POINT_BYTES] for start in range(0, len(message), POINT_BYTES))
