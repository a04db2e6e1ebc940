"""Ridge regression on one machine's own photos, with each one's prediction had it been held out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..common.arrays import Arrays
from ..common.model import readout

MOST_ROWS = 5000
"""Time grows with the cube of the rows, so callers take no more than this at once."""
FEATURES_AT_ONCE = 1024


class DesignMatrix:
    """What a read-out weighs, made a few features at a time: all at once would take a farm past 2 GB."""

    def __init__(self, features: np.ndarray, moments: Arrays | None = None, *, magnitudes: bool = True) -> None:
        """Without `moments`, the features are standardised by their own."""
        self.moments = moments or {
            "readout.mean": features.mean(axis=0),
            "readout.scale": readout.scale_of(features.var(axis=0)),
        }
        self._features = features
        self._kinds = 2 if magnitudes else 1

    def kernel(self, penalty: float) -> np.ndarray:
        kernel = penalty * np.eye(len(self._features), dtype=self._features.dtype)
        for part in self._parts():
            kernel += part @ part.T
        return kernel

    def weights(self, duals: np.ndarray) -> np.ndarray:
        """A row for each column of the duals."""
        rows = duals.T.astype(np.float32)
        parts = [(rows @ part).reshape(len(rows), self._kinds, -1) for part in self._parts()]
        return np.concatenate(parts, axis=2).reshape(len(rows), -1)

    def _parts(self) -> Iterator[np.ndarray]:
        for start in range(0, self._features.shape[1], FEATURES_AT_ONCE):
            some = slice(start, start + FEATURES_AT_ONCE)
            moments = {name: self.moments[name][some] for name in ("readout.mean", "readout.scale")}
            yield readout.terms(moments, self._features[:, some], self._kinds * len(moments["readout.mean"]))


class CrossFit(NamedTuple):
    weights: np.ndarray
    """A row for each target."""
    held_out: np.ndarray


def cross_fit(terms: DesignMatrix, targets: np.ndarray, units: np.ndarray, penalty: float) -> CrossFit:
    """Rows of one unit are left out together. The leave-out formula is exact, and needs no second fit."""
    import scipy.linalg  # A farm with a table starts without SciPy.

    inverse = scipy.linalg.inv(terms.kernel(penalty).astype(np.float64, order="F"), overwrite_a=True, assume_a="pos")
    duals, held_out = inverse @ targets, np.empty(targets.shape)
    for unit in np.unique(units):
        rows = np.flatnonzero(units == unit)
        held_out[rows] = targets[rows] - np.linalg.solve(inverse[np.ix_(rows, rows)], duals[rows])
    return CrossFit(terms.weights(duals), held_out)
