"""Ridge regression on one machine's own photos, with each one's prediction had it been held out."""

from typing import NamedTuple

import numpy as np

MOST_ROWS = 5000
"""Time grows with the cube of the rows, so callers take no more than this at once."""


class CrossFit(NamedTuple):
    weights: np.ndarray
    """A row for each target."""
    held_out: np.ndarray


def cross_fit(terms: np.ndarray, targets: np.ndarray, units: np.ndarray, penalty: float) -> CrossFit:
    """Rows of one unit are left out together. The leave-out formula is exact, and needs no second fit."""
    import scipy.linalg  # A farm with a table starts without SciPy.

    kernel = (terms @ terms.T).astype(np.float64)
    kernel[np.diag_indices_from(kernel)] += penalty
    inverse = scipy.linalg.inv(kernel, overwrite_a=True, assume_a="pos")
    duals, held_out = inverse @ targets, np.empty(targets.shape)
    for unit in np.unique(units):
        rows = np.flatnonzero(units == unit)
        held_out[rows] = targets[rows] - np.linalg.solve(inverse[np.ix_(rows, rows)], duals[rows])
    return CrossFit(duals.T.astype(np.float32) @ terms, held_out)
