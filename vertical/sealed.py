"""The products of two parties' columns, of which each sees only its own. The scheme is SEAL's BFV, through TenSEAL.

One party lays its columns side by side in a ciphertext's slots, a stretch of keys at a time. The other multiplies by
one of its own columns, adds the stretches up, and adds random numbers that cancel within each column. So the slots say
nothing but their sums, which are the products.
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

seal: Any = sealapi

SLOTS = 8192
PRIME_BITS = [60, 60, 50, 48]
PLAIN_BITS = 50
CIPHERTEXTS_AT_ONCE = 32


def step_for(rows: int) -> float:
    """Standardised columns have products of at most `rows`, which must stay below half the plain modulus."""
    return 2.0 ** -((PLAIN_BITS - 2 - rows.bit_length()) // 2)


def keys_at_once(width: int) -> int:
    return CIPHERTEXTS_AT_ONCE * (SLOTS // width)


@cache
def _context() -> Any:  # noqa: ANN401
    parameters = seal.EncryptionParameters(seal.SCHEME_TYPE.BFV)
    parameters.set_poly_modulus_degree(SLOTS)
    parameters.set_coeff_modulus(seal.CoeffModulus.Create(SLOTS, PRIME_BITS))
    # Other than the prime of the same size above.
    parameters.set_plain_modulus(seal.CoeffModulus.Create(SLOTS, [PLAIN_BITS] * 2)[0])
    return seal.SEALContext(parameters, True, seal.SEC_LEVEL_TYPE.TC128)


def _modulus() -> int:
    return _context().first_context_data().parms().plain_modulus().value()


class Sealer:
    """The party that holds the secret key. Columns are whole numbers, with a row for each key."""

    def __init__(self) -> None:
        self._keys = seal.KeyGenerator(_context())
        self._keys.create_public_key(public_key := seal.PublicKey())
        self.public_key = _saved(public_key)

    def sealed(self, columns: np.ndarray) -> list[bytes]:
        encryptor, ciphertext, sealed = seal.Encryptor(_context(), self._keys.secret_key()), seal.Ciphertext(), []
        for stretch in _stretches(columns, columns.shape[1]):
            encryptor.encrypt_symmetric(_encoded(stretch.T), ciphertext)
            sealed.append(_saved(ciphertext))
        return sealed

    def opened(self, products: Sequence[bytes], width: int) -> np.ndarray:
        """A row for each of this party's columns, and a column for each of the other's."""
        decryptor, totals = seal.Decryptor(_context(), self._keys.secret_key()), []
        for product in products:
            decryptor.decrypt(_loaded(seal.Ciphertext(), product), plain := seal.Plaintext())
            slots = np.array(_encoder().decode_uint64(plain), np.int64)[: SLOTS // width * width]
            totals.append(slots.reshape(width, -1).sum(axis=1))
        return (np.array(totals).T + _modulus() // 2) % _modulus() - _modulus() // 2


class Multiplier:
    """The other party. `width` is the number of sealed columns."""

    def __init__(self, public_key: bytes, width: int, own_width: int) -> None:
        encryptor = seal.Encryptor(_context(), _loaded(seal.PublicKey(), public_key))
        self._evaluator = seal.Evaluator(_context())
        self._width = width
        self._totals = [seal.Ciphertext() for _ in range(own_width)]
        for total in self._totals:
            noise = np.frombuffer(keystream(secrets.token_bytes(KEY_BYTES), 8 * (SLOTS // width * width)), "<u8")
            noise = (noise % np.uint64(_modulus())).astype(np.int64).reshape(width, -1)
            encryptor.encrypt(_encoded(noise - np.roll(noise, 1, axis=1)), total)
            self._evaluator.transform_to_ntt_inplace(total)

    def add(self, sealed: Sequence[bytes], columns: np.ndarray) -> None:
        """`columns` are this party's, for the same keys."""
        evaluator, product, stretches = self._evaluator, seal.Ciphertext(), _stretches(columns, self._width)
        if len(sealed) != len(stretches):
            raise BadMessageError("the sealed columns do not fit the keys")
        for content, stretch in zip(sealed, stretches, strict=True):
            evaluator.transform_to_ntt_inplace(theirs := _loaded(seal.Ciphertext(), content))
            for total, column in zip(self._totals, stretch.T, strict=True):
                if column.any():  # SEAL refuses to multiply by zero.
                    evaluator.transform_to_ntt_inplace(
                        plain := _encoded(np.tile(column, self._width)), theirs.parms_id()
                    )
                    evaluator.multiply_plain(theirs, plain, product)
                    evaluator.add_inplace(total, product)

    def products(self) -> list[bytes]:
        for total in self._totals:
            self._evaluator.transform_from_ntt_inplace(total)
            # A ciphertext's noise depends on this party's columns. Dropping 110 bits leaves only that of the rounding.
            self._evaluator.mod_switch_to_inplace(total, _context().last_parms_id())
        return list(map(_saved, self._totals))


def _stretches(columns: np.ndarray, width: int) -> np.ndarray:
    length = SLOTS // width
    return np.pad(columns, ((0, -len(columns) % length), (0, 0))).reshape(-1, length, columns.shape[1])


@cache
def _encoder() -> Any:  # noqa: ANN401
    return seal.BatchEncoder(_context())


def _encoded(numbers: np.ndarray) -> Any:  # noqa: ANN401
    _encoder().encode((numbers.ravel() % _modulus()).tolist(), plain := seal.Plaintext())
    return plain


def _saved(thing: Any) -> bytes:  # noqa: ANN401
    """The library reads and writes only files."""
    with tempfile.TemporaryDirectory() as folder:
        thing.save(str(path := Path(folder, "sealed")))
        return path.read_bytes()


def _loaded(blank: Any, content: bytes) -> Any:  # noqa: ANN401
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "sealed")).write_bytes(content)
        try:
            blank.load(_context(), str(path))
        except (RuntimeError, ValueError) as error:
            raise BadMessageError(f"a ciphertext cannot be read ({error})") from None
    return blank
