"""Shapley values: what a farm adds to the worth of those before it, on average over all orders."""

from collections.abc import Callable
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ...common.io.console import OnProgress, no_progress

Worth = Callable[[np.ndarray], np.ndarray]
"""From the sum of a coalition's statistics to its worth, in parts that add up."""

MOST_FOR_EXACT = 12
FEWEST_PAIRS = 8


class Values(NamedTuple):
    parts: np.ndarray
    """A row for each farm."""
    error: np.ndarray
    """Half the 95% interval of each farm's total, from sampling."""


def exact_values(statistics: np.ndarray, worth: Worth, on_progress: OnProgress = no_progress) -> Values:
    farms = len(statistics)
    members = (np.arange(2**farms)[:, None] >> np.arange(farms)) & 1
    worths = []
    for coalition in members:
        worths.append(worth(np.tensordot(coalition, statistics, 1)))
        on_progress(len(worths) / len(members))
    # The chance that a farm comes just after exactly these others.
    chance = np.array([1 / (farms * comb(farms - 1, others)) for others in range(farms)] + [0])
    sizes = members.sum(axis=1, keepdims=True)
    return Values(np.where(members, chance[sizes - 1], -chance[sizes]).T @ np.array(worths), np.zeros(farms))


def sampled_values(
    statistics: np.ndarray, worth: Worth, pairs: int, rng: np.random.Generator, on_progress: OnProgress = no_progress
) -> Values:
    """Over that many random orders, each with its reverse, which cancels much of the noise."""
    nothing, pairs = worth(np.zeros_like(statistics[0])), max(pairs, FEWEST_PAIRS)
    gains = np.zeros((pairs, len(statistics), len(nothing)))
    for pair in range(pairs):
        drawn = rng.permutation(len(statistics))
        for order in (drawn, drawn[::-1]):
            total, before = np.zeros_like(statistics[0]), nothing
            for farm in order:
                total += statistics[farm]
                after = worth(total)
                gains[pair, farm] += (after - before) / 2
                before = after
        on_progress((pair + 1) / pairs)
    return Values(
        gains.mean(axis=0), stdtrit(pairs - 1, 0.975) * gains.sum(axis=2).std(axis=0, ddof=1) / np.sqrt(pairs)
    )
