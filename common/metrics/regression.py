"""How well numbers are predicted, from sums that add up over farms. All is in units of the target's spread."""

import math

import numpy as np

from ..arrays import Arrays
from ..data.tables.schema import COVERAGE, Input
from .gain import Gain
from .intervals import mean_interval
from .scores import RegressionScores, confusion_counts

Rows = slice | np.ndarray

MISS_BINS = np.geomspace(1e-6, 100, 1024)
"""The upper edges of a histogram of absolute errors."""
SCATTER_CELLS = 24
SCATTER_REACH = 3
"""The plot of predicted against actual values has that many cells a side, to this many spreads from the mean."""


def error_sums(
    predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray | None = None, counted: Rows = slice(None)
) -> Arrays:
    """Sum one farm's errors with these weights. Count those of the `counted` rows by size and by cell in the plot."""
    weights = np.ones(len(actual)) if weights is None else weights
    missed = np.abs(np.nan_to_num(predicted).clip(-1e3, 1e3) - actual)
    places = (np.nan_to_num([actual[counted], predicted[counted]]) + SCATTER_REACH) / (2 * SCATTER_REACH)
    actual_cell, predicted_cell = (places * SCATTER_CELLS).clip(0, SCATTER_CELLS - 1).astype(int)
    sizes = np.searchsorted(MISS_BINS[:-1], missed[counted])
    return {
        "errors": np.array([len(actual), *(weights @ values for values in (missed, missed**2, actual, actual**2))]),
        "misses": np.bincount(sizes, minlength=len(MISS_BINS)).astype(np.int64),
        "scatter": confusion_counts(actual_cell, predicted_cell, SCATTER_CELLS),
    }


def regression_scores(total: Arrays, target: Input) -> RegressionScores:
    """Turn a total of `error_sums` into scores in the target's own units."""
    count, absolute, squared, actual, actual_squared = total["errors"]
    if not (rows := round(count)):
        return RegressionScores()
    spread = actual_squared - actual**2 / rows
    centres = target.mean + target.scale * SCATTER_REACH * ((2 * np.arange(SCATTER_CELLS) + 1) / SCATTER_CELLS - 1)
    scores = RegressionScores(
        rmse=target.scale * math.sqrt(max(squared, 0) / rows),
        mae=target.scale * absolute / rows,
        r2=1 - squared / spread if spread > 1e-9 else None,
        scored_examples=rows,
        rmse_of_the_mean=target.scale * math.sqrt(max(actual_squared, 0) / rows),
        scatter=[
            (float(centres[a]), float(centres[p]), int(total["scatter"][a, p]))
            for a, p in np.argwhere(total["scatter"])
        ],
    )
    if total["misses"].sum() > 1:
        low, high = mean_interval(absolute / rows, squared / rows - (absolute / rows) ** 2, rows)
        scores.mae_interval = target.scale * low, target.scale * high
        # No sum holds the errors' fourth powers, so the variance of their squares comes from the histogram.
        # Few rows tend to miss the large errors, so it is taken to be at least that of normal errors.
        variance = max(float(np.cov(MISS_BINS**2, fweights=total["misses"], ddof=0)), 2 * (squared / rows) ** 2)
        low, high = mean_interval(squared / rows, variance, rows)
        scores.rmse_interval = target.scale * math.sqrt(low), target.scale * math.sqrt(high)
    return scores


def margin_of(total: Arrays, target: Input) -> float | None:
    """Return half the width of a prediction interval: the conformal quantile of the errors in `error_sums`."""
    if not (rows := total["misses"].sum()):
        return None
    return target.scale * float(MISS_BINS[np.searchsorted(total["misses"].cumsum(), min(COVERAGE * (rows + 1), rows))])


def comparison_sums(alone: np.ndarray, shared: np.ndarray, actual: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum the squared errors of a farm's own model and of the shared one, for a paired test of the two."""
    own, joint = (np.square(np.nan_to_num(values).clip(-100, 100) - actual) for values in (alone, shared))
    return np.array([len(actual), weights @ own, weights @ joint, np.square(weights * (own - joint)).sum()])


def gain_from(comparison: np.ndarray, target: Input) -> Gain:
    """Turn a total of `comparison_sums` into the gain from working together, tested on the paired squared errors."""
    rows, own, joint, squares = comparison.clip(0)
    alone, shared = (target.scale * math.sqrt(errors / max(rows, 1)) for errors in (own, joint))
    noise = math.sqrt(max(squares - (own - joint) ** 2 / max(rows, 1), 0))
    return Gain(
        measure="rmse",
        examples=round(rows),
        alone=alone,
        shared=shared,
        is_clear=rows > 10 and abs(own - joint) > 1.96 * noise + 1e-6,
    )
