"""Ridge regression on one farm's own photos, with each photo's prediction had it been held out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..common.model.readout import ReadOut

MOST_ROWS = 5000
"""Time grows with the cube of the rows, so callers take no more than this at once."""
FEATURES_AT_ONCE = 1024


class DesignMatrix:
    """A read-out's terms for some photos. They are made a few features at a time, to keep a farm under 2 GB.

    Args:
        features: A row for each photo.
        readout: Standardises the features. By default their own mean and variance do.
        magnitudes: Whether the terms include the features' magnitudes.
    """

    def __init__(self, features: np.ndarray, readout: ReadOut | None = None, *, magnitudes: bool = True) -> None:
        self.readout = readout or ReadOut.from_moments(features.mean(axis=0), features.var(axis=0))
        self._features = features
        self._magnitudes = magnitudes

    def kernel(self, penalty: float) -> np.ndarray:
        """Return the inner products of the photos' terms, with `penalty` added on the diagonal."""
        kernel = penalty * np.eye(len(self._features), dtype=self._features.dtype)
        for part in self._parts():
            kernel += part @ part.T
        return kernel

    def weights(self, duals: np.ndarray) -> np.ndarray:
        """Turn the dual solution, which has a column for each target, into weights with a row for each."""
        rows = duals.T.astype(np.float32)
        parts = [(rows @ part).reshape(len(rows), 2 if self._magnitudes else 1, -1) for part in self._parts()]
        return np.concatenate(parts, axis=2).reshape(len(rows), -1)

    def _parts(self) -> Iterator[np.ndarray]:
        for start in range(0, self._features.shape[1], FEATURES_AT_ONCE):
            columns = slice(start, start + FEATURES_AT_ONCE)
            readout = ReadOut(self.readout.mean[columns], self.readout.scale[columns])
            yield readout.terms(self._features[:, columns], magnitudes=self._magnitudes)


class CrossFit(NamedTuple):
    """A ridge fit to all the photos, and each photo's prediction by the fit without it."""

    weights: np.ndarray
    """A row for each target."""
    held_out: np.ndarray


def cross_fit(design: DesignMatrix, targets: np.ndarray, units: np.ndarray, penalty: float) -> CrossFit:
    """Fit a ridge regression, and predict each photo without its unit, by an exact formula that needs no second fit.

    Args:
        design: The photos' terms.
        targets: A row for each photo.
        units: A number for each photo. Those with the same one are left out together.
        penalty: On the squared weights.
    """
    import scipy.linalg  # A farm with a table starts without SciPy.

    inverse = scipy.linalg.inv(design.kernel(penalty).astype(np.float64, order="F"), overwrite_a=True, assume_a="pos")
    duals = inverse @ targets
    held_out = np.empty(targets.shape)
    for unit in np.unique(units):
        rows = np.flatnonzero(units == unit)
        held_out[rows] = targets[rows] - np.linalg.solve(inverse[np.ix_(rows, rows)], duals[rows])
    return CrossFit(design.weights(duals), held_out)
