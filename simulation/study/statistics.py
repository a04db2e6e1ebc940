"""Statistics over a few seeds: the interval of a score, and paired tests of the difference between two."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class MeanEstimate:
    """A mean over seeds, with their standard deviation and its 95% interval. With one seed there is only the mean."""

    mean: float
    sd: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Difference:
    """The paired difference between two rows' scores, with its effect sizes and its significance."""

    spread: MeanEstimate
    cohens_d: float | None
    rank_biserial: float | None
    p: float
    """The p-value of the paired t-test. It is 1 where the seeds show no variation to judge by."""


def spread_of(values: Sequence[float]) -> MeanEstimate:
    """Return the mean of the values, with their standard deviation and Student's 95% interval."""
    if len(values) < 2:
        return MeanEstimate(float(values[0]))
    mean = float(np.mean(values))
    sd = float(np.std(values, ddof=1))
    margin = float(stats.t.ppf(1 - SIGNIFICANCE / 2, len(values) - 1) * sd / np.sqrt(len(values)))
    return MeanEstimate(mean, sd, mean - margin, mean + margin)


def paired_difference(values: Sequence[float], others: Sequence[float]) -> Difference:
    """Compare two rows seed by seed, as `values` less `others`."""
    # Equal differences must tie, whatever floating point has made of them.
    differences = np.subtract(values, others).round(12)
    spread = spread_of(differences.tolist())
    nonzero = differences[differences != 0]
    ranks = stats.rankdata(np.abs(nonzero))
    rank_biserial = float(ranks @ np.sign(nonzero) / ranks.sum()) if len(nonzero) else None
    if not spread.sd or spread.sd < 1e-12:
        return Difference(spread, None, rank_biserial, 1)
    cohens_d = spread.mean / spread.sd
    return Difference(
        spread,
        cohens_d,
        rank_biserial,
        float(2 * stats.t.sf(abs(cohens_d) * np.sqrt(len(differences)), len(differences) - 1)),
    )


def beyond_chance(p: Sequence[float]) -> list[bool]:
    """Return whether each of these p-values is significant after Holm's correction.

    Among many comparisons, one would otherwise stand out by luck.
    """
    order = np.argsort(p)
    passed = np.logical_and.accumulate(np.array(p)[order] < SIGNIFICANCE / np.arange(len(p), 0, -1))
    return passed[np.argsort(order)].tolist()
