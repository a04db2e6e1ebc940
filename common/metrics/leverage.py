"""Finding the rows that an exact sum would give away, by their leverage.

If some mix of the terms is zero in all rows but one, the Gram matrix times that mix is the row, and its leverage is 1.
If the mix is zero in all but k rows, one of them has a leverage of 1 / k or more.
"""

from typing import NamedTuple

import numpy as np

from ..limits import MIN_GROUP_SIZE

HIGH_LEVERAGE = 0.4
"""Lies between that of a pair of rows and that of a category's five, with room for the blur."""
FAINT = 0.5
"""A blurred Gram matrix cannot tell a sum of squares below this from none."""
ROUNDING = 1e-13
"""A mix that is shorter than this share of the longest is zero but for floating point."""


class Whitening(NamedTuple):
    """What a blurred Gram matrix tells of the rows' leverages."""

    matrix: np.ndarray
    """Maps a row to a vector whose squared length is its leverage among all farms' rows."""
    faint_mixes: int
    """How many mixes of the terms are all but zero in every row. A row could stand out along one and not be seen."""


def whitening_of(blurred_gram: np.ndarray, jitter: float) -> Whitening:
    """Whiten the rows behind a Gram matrix.

    Args:
        blurred_gram: The Gram matrix of those rows, with weights and jitter.
        jitter: What the jitter adds to its diagonal, other than for the column of ones.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(blurred_gram - jitter * np.diag(np.arange(len(blurred_gram)) > 0))
    return Whitening(eigenvectors / np.sqrt(eigenvalues.clip(FAINT)), int((eigenvalues < FAINT).sum()))


def leverages(columns: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Return each row's leverage. The first row of `whitening` is for a column of ones, which `columns` lacks."""
    whitened = columns @ whitening[1:]
    whitened += whitening[0]
    return np.einsum("ij,ij->i", whitened, whitened)


def stands_out(columns: np.ndarray, whitening: np.ndarray, all_rows: int) -> bool:
    """Tell whether an exact sum of `all_rows` would come too close to one of these standardised rows.

    It would if the row has a high leverage, or if one of its values holds as much of a column's variance as it does
    where fewer than five rows differ from the rest.
    """
    most_of_a_column = all_rows / MIN_GROUP_SIZE
    # In a large table, nearly every row is too short for either.
    shortest = min(HIGH_LEVERAGE / np.linalg.norm(whitening, 2) ** 2 - 1, most_of_a_column)
    suspects = columns[np.einsum("ij,ij->i", columns, columns) > shortest]
    return bool((leverages(suspects, whitening) > HIGH_LEVERAGE).any() or (suspects**2 > most_of_a_column).any())


def stands_out_locally(columns: np.ndarray) -> bool:
    """Tell whether a row has a high leverage among these rows alone, however faint the mix that singles it out.

    More rows can only lower a leverage. So if none is high here, none is among all farms' rows.
    """
    directions, lengths, _ = np.linalg.svd(np.column_stack([np.ones(len(columns)), columns]), full_matrices=False)
    is_real = lengths > ROUNDING * lengths.max(initial=0)
    return bool((np.square(directions[:, is_real]).sum(axis=1) > HIGH_LEVERAGE).any())
