"""Multiply two parties' columns under homomorphic encryption, so that each sees only its own.

The scheme is SEAL's BFV, through TenSEAL. One party encrypts its columns side by side in a ciphertext's slots, a chunk
of keys at a time. The other multiplies by one of its own columns, adds the chunks up, and adds random masks that cancel
within each column. So the decrypted slots say nothing but their sums, which are the products.
"""

import secrets
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from tenseal import sealapi

from ..common.errors import BadMessageError
from ..common.secagg.crypto import KEY_BYTES, keystream

seal: Any = sealapi  # Microsoft's SEAL library.

SLOTS = 8192
PRIME_BITS = [60, 60, 50, 48]
PLAIN_BITS = 50
CIPHERTEXTS_AT_ONCE = 32


def step_for(rows: int) -> float:
    """Return the quantization step for standardised columns of that many rows.

    Such columns have products of at most `rows`, which must stay below half the plain modulus once they are quantized.
    """
    return 2.0 ** -((PLAIN_BITS - 2 - rows.bit_length()) // 2)


def keys_at_once(width: int) -> int:
    """Return how many keys go into one message, when `width` columns are encrypted."""
    return CIPHERTEXTS_AT_ONCE * (SLOTS // width)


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

    def __init__(self) -> None:
        self._keys = seal.KeyGenerator(_context())
        self._keys.create_public_key(public_key := seal.PublicKey())
        self.public_key = _serialise(public_key)

    def encrypt(self, columns: np.ndarray) -> list[bytes]:
        """Encrypt columns of whole numbers, with a row for each key, into a ciphertext for each chunk of keys."""
        encryptor = seal.Encryptor(_context(), self._keys.secret_key())
        ciphertext = seal.Ciphertext()
        encrypted = []
        for chunk in _chunks(columns, columns.shape[1]):
            encryptor.encrypt_symmetric(_encode(chunk.T), ciphertext)
            encrypted.append(_serialise(ciphertext))
        return encrypted

    def decrypt(self, products: Sequence[bytes], width: int) -> np.ndarray:
        """Decrypt the products of this party's columns with the other's.

        Args:
            products: What `Multiplier.products` returned.
            width: The number of columns that this party encrypted.

        Returns:
            A row for each of this party's columns, and a column for each of the other's.
        """
        decryptor = seal.Decryptor(_context(), self._keys.secret_key())
        totals = []
        for product in products:
            decryptor.decrypt(_deserialise(seal.Ciphertext(), product), plain := seal.Plaintext())
            slots = np.array(_encoder().decode_uint64(plain), np.int64)[: SLOTS // width * width]
            totals.append(slots.reshape(width, -1).sum(axis=1))
        return (np.array(totals).T + _modulus() // 2) % _modulus() - _modulus() // 2


class Multiplier:
    """The party without the secret key: it multiplies the other's encrypted columns by its own.

    Args:
        public_key: The other party's, under which the masks are encrypted.
        width: The number of encrypted columns.
        own_width: The number of this party's columns.
    """

    def __init__(self, public_key: bytes, width: int, own_width: int) -> None:
        encryptor = seal.Encryptor(_context(), _deserialise(seal.PublicKey(), public_key))
        self._evaluator = seal.Evaluator(_context())
        self._width = width
        self._totals = [seal.Ciphertext() for _ in range(own_width)]
        for total in self._totals:
            mask = np.frombuffer(keystream(secrets.token_bytes(KEY_BYTES), 8 * (SLOTS // width * width)), "<u8")
            mask = (mask % np.uint64(_modulus())).astype(np.int64).reshape(width, -1)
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
        chunks = _chunks(columns, self._width)
        if len(ciphertexts) != len(chunks):
            raise BadMessageError("the sealed columns do not fit the keys")
        for content, chunk in zip(ciphertexts, chunks, strict=True):
            evaluator.transform_to_ntt_inplace(ciphertext := _deserialise(seal.Ciphertext(), content))
            for total, column in zip(self._totals, chunk.T, strict=True):
                if column.any():  # SEAL refuses to multiply by zero.
                    evaluator.transform_to_ntt_inplace(
                        plain := _encode(np.tile(column, self._width)), ciphertext.parms_id()
                    )
                    evaluator.multiply_plain(ciphertext, plain, product)
                    evaluator.add_inplace(total, product)

    def products(self) -> list[bytes]:
        """Finish the totals, and return a ciphertext for each of this party's columns. Call it only once."""
        for total in self._totals:
            self._evaluator.transform_from_ntt_inplace(total)
            # A ciphertext's noise depends on this party's columns. Dropping 110 bits leaves only that of the rounding.
            self._evaluator.mod_switch_to_inplace(total, _context().last_parms_id())
        return list(map(_serialise, self._totals))


def _chunks(columns: np.ndarray, width: int) -> np.ndarray:
    """Split the rows into chunks that each fill a ciphertext of `width` columns, padding the last with zeros."""
    length = SLOTS // width
    return np.pad(columns, ((0, -len(columns) % length), (0, 0))).reshape(-1, length, columns.shape[1])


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
