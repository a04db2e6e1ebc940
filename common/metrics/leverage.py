"""Finding the rows that an exact sum would give away, by their leverage.

If some mix of the terms is zero in all rows but one, the Gram matrix times that mix is the row, and its leverage is 1.
If the mix is zero in all but k rows, one of them has a leverage of 1 / k or more.
"""

import numpy as np

from ..limits import MIN_GROUP_SIZE

HIGH_LEVERAGE = 0.4
"""Lies between that of a pair of rows and that of a category's five, with room for the blur."""
FAINT = 0.1
"""A blurred Gram matrix cannot tell a sum of squares below this from none."""
SPARE_ROWS = 10
"""With fewer rows than this beyond the terms, an exact fit could be chance."""


def whitening_of(blurred_gram: np.ndarray, jitter: float) -> np.ndarray:
    """Return the matrix that maps a row to a vector whose squared length is its leverage among all farms' rows.

    Args:
        blurred_gram: The Gram matrix of those rows, with weights and jitter.
        jitter: What the jitter adds to its diagonal, other than for the column of ones.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(blurred_gram - jitter * np.diag(np.arange(len(blurred_gram)) > 0))
    return eigenvectors / np.sqrt(eigenvalues.clip(FAINT))


def leverages(columns: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Return each row's leverage. The first row of `whitening` is for a column of ones, which `columns` lacks."""
    whitened = columns @ whitening[1:]
    whitened += whitening[0]
    return np.einsum("ij,ij->i", whitened, whitened)


def has_lone_row(columns: np.ndarray, gram: np.ndarray) -> bool:
    """Tell whether one row alone breaks a relation among a farm's columns, by too little to show through blur."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_real = eigenvalues > 1e-14 * eigenvalues[-1]
    is_faint = is_real & (eigenvalues < 2 * FAINT)
    if len(columns) < is_real.sum() + SPARE_ROWS or not is_faint.any():
        return False
    whitening = eigenvectors / np.sqrt(np.where(is_real, eigenvalues, np.inf))
    is_lone = leverages(columns, whitening) > 0.99
    return bool((leverages(columns[is_lone], whitening[:, is_faint]) > 0.5).any())


def rests_on_few(standardised: np.ndarray, all_rows: int) -> bool:
    """Tell whether a value holds as much of its column's variance as it would if under five differed from the rest."""
    return bool(np.abs(standardised).max(initial=0) ** 2 > all_rows / MIN_GROUP_SIZE)
