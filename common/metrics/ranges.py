"""The range of each input over all farms, found from tests that show no farm's own lowest or highest value."""

import math

import numpy as np

from ..data.tables.schema import Input

STEP = 1 / 16
"""Near the mean, the marks are this many spreads apart. Further out they are this share of their distance apart."""
ROUNDING = 1e-6


def range_marks(all_rows: int) -> np.ndarray:
    """Return rising distances from the mean, in spreads, up to the farthest at which one of so many rows can lie."""
    return np.sinh(STEP * np.arange(1, math.asinh(math.sqrt(all_rows)) / STEP + 1))


def marks_passed(standardised: np.ndarray, all_rows: int) -> np.ndarray:
    """Tell for each mark but the last whether some value lies beyond it: below the mean, and then above."""
    farthest = np.array([-standardised.min(initial=0), standardised.max(initial=0)])
    return farthest[:, None] > range_marks(all_rows)[:-1]


def range_of(is_passed: np.ndarray, column: Input, all_rows: int) -> tuple[float, float]:
    """Return an input's range from the marks that any farm has passed. It ends at marks, and not at a row's value."""
    below, above = column.scale * (range_marks(all_rows)[is_passed.sum(axis=1)] + ROUNDING)
    return float(column.mean - below), float(column.mean + above)
