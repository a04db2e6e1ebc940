"""The secret basis in which the server solves for a read-out.

A solve's products lie in the span of the photos. In the true basis, a server could search that span for vectors whose
second half is the magnitude of the first, and would find the photos. Ridge regression is the same in any orthonormal
basis, so the farms turn every vector, and turn only the solution back.
"""

from functools import lru_cache

import numpy as np

BLOCK = 32
LAYERS = 2


class SecretBasis:
    """An orthogonal map that is quick to apply: each layer shuffles the terms, and then mixes them in blocks."""

    def __init__(self, key: bytes, terms: int) -> None:
        rng = np.random.default_rng([int.from_bytes(key), terms])
        self._orders = [rng.permutation(terms) for _ in range(LAYERS)]
        self._undoing = [np.argsort(order) for order in self._orders]
        self._mixers = np.linalg.qr(rng.standard_normal((LAYERS, BLOCK, BLOCK)))[0].astype(np.float32)
        self._last = np.empty(0), np.empty(0)

    def into(self, rows: np.ndarray) -> np.ndarray:
        """Express vectors, given as rows, in this basis."""
        for order, mixer in zip(self._orders, self._mixers, strict=True):
            rows = _mixed(rows.take(order, axis=1), mixer)
        return rows

    def out_of(self, rows: np.ndarray) -> np.ndarray:
        """Undo `into`. Virtual farms are given the very same array in turn, so the last result is kept."""
        if rows is not self._last[0]:
            turned = rows.astype(np.float32)
            for undoing, mixer in zip(self._undoing[::-1], self._mixers[::-1], strict=True):
                turned = _mixed(turned, mixer.T).take(undoing, axis=1)
            self._last = rows, turned
        return self._last[1]


secret_basis = lru_cache(1)(SecretBasis)
"""Makes a basis once for a whole solve."""


def _mixed(rows: np.ndarray, mixer: np.ndarray) -> np.ndarray:
    """Multiply each whole block of each row by the mixer."""
    whole = rows.shape[1] // BLOCK * BLOCK
    mixed = (rows[:, :whole].reshape(-1, BLOCK) @ mixer).reshape(len(rows), whole)
    return mixed if whole == rows.shape[1] else np.hstack([mixed, rows[:, whole:]])
