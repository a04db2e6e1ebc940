"""Shapley values: what a farm adds to the utility of those before it, on average over all orders."""

from collections.abc import Callable
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ...common.io.console import OnProgress, no_progress

Utility = Callable[[np.ndarray], np.ndarray]
"""Maps the sum of a coalition's statistics to its utility, in parts that add up, such as one for each class."""

MAX_FARMS_FOR_EXACT = 12
MIN_PAIRS = 8


class ShapleyValues(NamedTuple):
    """Each farm's Shapley value, with its sampling error."""

    parts: np.ndarray
    """A row for each farm, and a column for each part of the utility."""
    error: np.ndarray
    """Half the 95% interval of each farm's total, from sampling."""


def exact_values(statistics: np.ndarray, utility: Utility, on_progress: OnProgress = no_progress) -> ShapleyValues:
    """Compute the Shapley values exactly, from the utility of every coalition.

    Args:
        statistics: Each farm's statistics, along the first axis. A coalition's are the sum of its farms'.
        utility: Scores a coalition from its statistics.
        on_progress: Told the fraction of the work that is done.
    """
    farms = len(statistics)
    members = (np.arange(2**farms)[:, None] >> np.arange(farms)) & 1
    utilities = []
    for coalition in members:
        utilities.append(utility(np.tensordot(coalition, statistics, 1)))
        on_progress(len(utilities) / len(members))
    # The chance that a farm comes just after exactly these others.
    chance = np.array([1 / (farms * comb(farms - 1, others)) for others in range(farms)] + [0])
    sizes = members.sum(axis=1, keepdims=True)
    return ShapleyValues(np.where(members, chance[sizes - 1], -chance[sizes]).T @ np.array(utilities), np.zeros(farms))


def sampled_values(
    statistics: np.ndarray,
    utility: Utility,
    pairs: int,
    rng: np.random.Generator,
    on_progress: OnProgress = no_progress,
) -> ShapleyValues:
    """Estimate the Shapley values from random orders of the farms.

    Each order is taken with its reverse (antithetic sampling), which cancels much of the noise.

    Args:
        statistics: Each farm's statistics, along the first axis. A coalition's are the sum of its farms'.
        utility: Scores a coalition from its statistics.
        pairs: How many orders to draw. At least `MIN_PAIRS` are.
        rng: Draws the orders.
        on_progress: Told the fraction of the work that is done.
    """
    empty_utility = utility(np.zeros_like(statistics[0]))
    pairs = max(pairs, MIN_PAIRS)
    gains = np.zeros((pairs, len(statistics), len(empty_utility)))
    for pair in range(pairs):
        drawn = rng.permutation(len(statistics))
        for order in (drawn, drawn[::-1]):
            total = np.zeros_like(statistics[0])
            before = empty_utility
            for farm in order:
                total += statistics[farm]
                after = utility(total)
                gains[pair, farm] += (after - before) / 2
                before = after
        on_progress((pair + 1) / pairs)
    return ShapleyValues(
        gains.mean(axis=0), stdtrit(pairs - 1, 0.975) * gains.sum(axis=2).std(axis=0, ddof=1) / np.sqrt(pairs)
    )
