"""How well numbers are predicted, from sums that add up over farms. All is in units of the target's spread."""

import math

import numpy as np

from ..arrays import Arrays
from ..data.tables.schema import COVERAGE, Input
from ..secagg.quantization import ArraySpec, ArraySpecs
from .gain import Gain
from .scores import NumberScores

MISSES = np.geomspace(1e-6, 100, 1024)
RANGE = np.sinh(np.linspace(-8, 8, 257))
CELLS, REACH = 24, 3
"""The plot of predicted against actual has this many cells a side, to this many spreads from the mean."""


def error_terms(rows: int) -> ArraySpecs:
    return {
        "errors": ArraySpec((5,), 100 * rows, 1e-9),
        "misses": ArraySpec.of_counts((len(MISSES),), rows),
        "scatter": ArraySpec.of_counts((CELLS, CELLS), rows),
    }


def error_sums(predicted: np.ndarray, actual: np.ndarray) -> Arrays:
    missed = np.abs(np.nan_to_num(predicted).clip(-1e3, 1e3) - actual)
    cells = ((np.nan_to_num([actual, predicted]) + REACH) / (2 * REACH) * CELLS).clip(0, CELLS - 1).astype(int)
    return {
        "errors": np.array([len(actual), missed.sum(), missed @ missed, actual.sum(), actual @ actual]),
        "misses": np.bincount(np.searchsorted(MISSES[:-1], missed), minlength=len(MISSES)).astype(np.int64),
        "scatter": np.bincount(cells[0] * CELLS + cells[1], minlength=CELLS**2).reshape(CELLS, CELLS).astype(np.int64),
    }


def number_scores(total: Arrays, target: Input) -> NumberScores:
    count, absolute, squared, actual, actual_squared = total["errors"]
    if not (rows := round(count)):
        return NumberScores()
    spread = actual_squared - actual**2 / rows
    centres = target.mean + target.scale * REACH * ((2 * np.arange(CELLS) + 1) / CELLS - 1)
    return NumberScores(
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


def margin_of(total: Arrays, target: Input) -> float | None:
    """The conformal quantile of the held-out misses."""
    if not (rows := total["misses"].sum()):
        return None
    return target.scale * float(MISSES[np.searchsorted(total["misses"].cumsum(), min(COVERAGE * (rows + 1), rows))])


def comparison_sums(alone: np.ndarray, shared: np.ndarray, actual: np.ndarray) -> np.ndarray:
    own, joint = (np.square(np.nan_to_num(one).clip(-100, 100) - actual) for one in (alone, shared))
    return np.array([len(actual), own.sum(), joint.sum(), np.square(own - joint).sum()])


def gain_from(rivalry: np.ndarray, target: Input) -> Gain:
    """Clear by a paired test of the squared errors."""
    rows, own, joint, squares = rivalry.clip(0)
    alone, shared = (target.scale * math.sqrt(errors / max(rows, 1)) for errors in (own, joint))
    noise = math.sqrt(max(squares - (own - joint) ** 2 / max(rows, 1), 0))
    return Gain(
        measure="rmse",
        examples=round(rows),
        alone=alone,
        shared=shared,
        is_clear=rows > 10 and abs(own - joint) > 1.96 * noise + 1e-6,
    )


def range_counts(standardised: np.ndarray) -> np.ndarray:
    bins = (np.arcsinh(standardised) + 8) * (len(RANGE) - 1) / 16
    return np.bincount(bins.clip(0, len(RANGE) - 2).astype(int), minlength=len(RANGE) - 1).astype(np.int64)


def range_of(counts: np.ndarray, one: Input) -> tuple[float, float] | None:
    """To the edges of the outermost bins, so that it is no row's own value."""
    if not len(used := np.flatnonzero(counts)):
        return None
    low, high = one.mean + one.scale * (RANGE[[used[0], used[-1] + 1]] + [-1e-6, 1e-6])
    return float(low), float(high)
