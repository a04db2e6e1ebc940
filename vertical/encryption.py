"""Multiply two parties' columns under homomorphic encryption, so that each sees only its own.

The scheme is SEAL's BFV, through TenSEAL. A partner encrypts its columns side by side in a ciphertext's slots, a chunk
of keys at a time. The farm multiplies by its own columns, adds the chunks up, and adds random masks that cancel
within each column. So the decrypted slots say nothing but their sums, which are the products.
"""

import math
import secrets
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from tenseal import sealapi

from ..common.errors import BadMessageError
from ..common.secagg.crypto import KEY_BYTES, keystream

seal: Any = sealapi  # Microsoft's SEAL library.

SLOTS = 8192
PRIME_BITS = [60, 60, 50, 48]
PLAIN_BITS = 50
CIPHERTEXTS_AT_ONCE = 32
PRODUCT_SIZE = 0.7
"""The bytes of an encrypted product, over those of an encrypted chunk."""


def step_for(rows: int) -> float:
    """Return the quantization step for standardised columns of that many rows.

    Such columns have products of at most `rows`, which must stay below half the plain modulus once they are quantized.
    """
    return 2.0 ** -((PLAIN_BITS - 2 - rows.bit_length()) // 2)


def quantized(columns: np.ndarray, rows: int) -> np.ndarray:
    """Return the columns as whole numbers of the step for that many rows."""
    return np.rint(columns / step_for(rows)).astype(np.int64)


class SlotLayout(NamedTuple):
    """How the encrypted columns fill a ciphertext. Each copy of them is multiplied by another of the farm's columns."""

    width: int
    """The number of encrypted columns."""
    copies: int

    @classmethod
    def smallest(cls, keys: int, width: int, other_width: int) -> Self:
        """Return the layout that sends the fewest bytes, when the other party has `other_width` columns."""
        return min(
            (cls(width, copies) for copies in range(1, min(other_width, SLOTS // width) + 1)),
            key=lambda one: math.ceil(keys / one.length) + PRODUCT_SIZE * math.ceil(other_width / one.copies),
        )

    @property
    def length(self) -> int:
        """The number of keys in a ciphertext."""
        return SLOTS // (self.width * self.copies)

    @property
    def keys_at_once(self) -> int:
        """The number of keys in a message."""
        return CIPHERTEXTS_AT_ONCE * self.length

    @property
    def slots(self) -> int:
        """The number of slots in use."""
        return self.copies * self.width * self.length

    def chunks(self, columns: np.ndarray) -> np.ndarray:
        """Split the rows into chunks that each fill a ciphertext, padding the last with zeros."""
        return np.pad(columns, ((0, -len(columns) % self.length), (0, 0))).reshape(-1, self.length, columns.shape[1])


@cache
def _context() -> Any:  # noqa: ANN401
    parameters = seal.EncryptionParameters(seal.SCHEME_TYPE.BFV)
    parameters.set_poly_modulus_degree(SLOTS)
    parameters.set_coeff_modulus(seal.CoeffModulus.Create(SLOTS, PRIME_BITS))
    # The plain modulus must differ from the prime of the same size above.
    parameters.set_plain_modulus(seal.CoeffModulus.Create(SLOTS, [PLAIN_BITS] * 2)[0])
    return seal.SEALContext(parameters, True, seal.SEC_LEVEL_TYPE.TC128)


def _modulus() -> int:
    return _context().first_context_data().parms().plain_modulus().value()


class KeyHolder:
    """The party that holds the secret key: it encrypts its own columns, and decrypts the products."""

    def __init__(self, layout: SlotLayout) -> None:
        self.layout = layout
        self._keys = seal.KeyGenerator(_context())
        self._keys.create_public_key(public_key := seal.PublicKey())
        self.public_key = _serialise(public_key)

    def encrypt(self, columns: np.ndarray) -> list[bytes]:
        """Encrypt columns of whole numbers, with a row for each key, into a ciphertext for each chunk of keys."""
        encryptor = seal.Encryptor(_context(), self._keys.secret_key())
        return [
            _serialise(encryptor.encrypt_symmetric(_encode(np.tile(chunk.T, (self.layout.copies, 1)))))
            for chunk in self.layout.chunks(columns)
        ]

    def decrypt(self, products: Sequence[bytes]) -> np.ndarray:
        """Decrypt what `Multiplier.products` returned.

        Returns:
            A row for each of this party's columns, and a column for each of the other's. Some of zeros may follow.
        """
        decryptor = seal.Decryptor(_context(), self._keys.secret_key())
        totals = []
        for product in products:
            decryptor.decrypt(_deserialise(seal.Ciphertext(), product), plain := seal.Plaintext())
            slots = np.array(_encoder().decode_uint64(plain), np.int64)[: self.layout.slots]
            totals.extend(slots.reshape(self.layout.copies, self.layout.width, -1).sum(axis=2))
        return (np.array(totals).T + _modulus() // 2) % _modulus() - _modulus() // 2


class Multiplier:
    """The party without the secret key: it multiplies the other's encrypted columns by its own.

    Args:
        public_key: The other party's, under which the masks are encrypted.
        layout: That of the encrypted columns.
        own_width: The number of this party's columns.
    """

    def __init__(self, public_key: bytes, layout: SlotLayout, own_width: int) -> None:
        encryptor = seal.Encryptor(_context(), _deserialise(seal.PublicKey(), public_key))
        self._evaluator = seal.Evaluator(_context())
        self._layout = layout
        self._totals = [seal.Ciphertext() for _ in range(0, own_width, layout.copies)]
        for total in self._totals:
            mask = np.frombuffer(keystream(secrets.token_bytes(KEY_BYTES), 8 * layout.slots), "<u8")
            mask = (mask % np.uint64(_modulus())).astype(np.int64).reshape(-1, layout.length)
            encryptor.encrypt(_encode(mask - np.roll(mask, 1, axis=1)), total)
            self._evaluator.transform_to_ntt_inplace(total)

    def add(self, ciphertexts: Sequence[bytes], columns: np.ndarray) -> None:
        """Add the products over one batch of keys to the totals.

        Args:
            ciphertexts: The other party's encrypted columns.
            columns: This party's columns for the same keys, as whole numbers.
        """
        evaluator = self._evaluator
        product = seal.Ciphertext()
        width, copies = self._layout
        chunks = self._layout.chunks(np.pad(columns, ((0, 0), (0, -columns.shape[1] % copies))))
        if len(ciphertexts) != len(chunks):
            raise BadMessageError("the encrypted columns do not fit the keys")
        for content, chunk in zip(ciphertexts, chunks, strict=True):
            evaluator.transform_to_ntt_inplace(ciphertext := _deserialise(seal.Ciphertext(), content))
            for total, group in zip(self._totals, np.split(chunk.T, len(self._totals)), strict=True):
                if group.any():  # SEAL refuses to multiply by zero.
                    evaluator.transform_to_ntt_inplace(
                        plain := _encode(np.repeat(group, width, axis=0)), ciphertext.parms_id()
                    )
                    evaluator.multiply_plain(ciphertext, plain, product)
                    evaluator.add_inplace(total, product)

    def products(self) -> list[bytes]:
        """Finish the totals, and return their ciphertexts. Call it only once."""
        for total in self._totals:
            self._evaluator.transform_from_ntt_inplace(total)
            # A ciphertext's noise depends on this party's columns. Dropping 110 bits leaves only that of the rounding.
            self._evaluator.mod_switch_to_inplace(total, _context().last_parms_id())
        return list(map(_serialise, self._totals))


@cache
def _encoder() -> Any:  # noqa: ANN401
    return seal.BatchEncoder(_context())


def _encode(numbers: np.ndarray) -> Any:  # noqa: ANN401
    _encoder().encode((numbers.ravel() % _modulus()).tolist(), plain := seal.Plaintext())
    return plain


def _serialise(seal_object: Any) -> bytes:  # noqa: ANN401
    """Return the bytes of a key or a ciphertext, by way of a file, since the library reads and writes only files."""
    with tempfile.TemporaryDirectory() as folder:
        seal_object.save(str(path := Path(folder, "object")))
        return path.read_bytes()


def _deserialise(blank: Any, content: bytes) -> Any:  # noqa: ANN401
    """Fill a blank key or ciphertext from what `_serialise` returned."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "object")).write_bytes(content)
        try:
            blank.load(_context(), str(path))
        except (RuntimeError, ValueError) as error:
            raise BadMessageError(f"a ciphertext cannot be read ({error})") from None
    return blank
