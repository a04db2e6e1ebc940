"""Robust aggregation, which combines updates so that a few hostile farms cannot steer the result.

Each rule takes the farms' own updates, the strategy's weights, and how many farms may be hostile. Two farms have no
majority, so with two every rule clips the longer update to the shorter.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ..common.arrays import Arrays
from .fedavg import normalised

UpdatesByFarm = Mapping[str, Arrays]
WeightsByFarm = Mapping[str, float]
RobustAggregate = tuple[Arrays, dict[str, float]]
"""The model's change, and the weight that each farm came to have in it."""


def clipped_mean(updates: UpdatesByFarm, weights: WeightsByFarm, hostile: int) -> RobustAggregate:
    """Return the weighted mean after clipping each array to the median farm's norm (after Sun et al. 2019)."""
    shares = normalised({farm: weights[farm] for farm in updates})
    change = {}
    for name, stack in _stacks(updates):
        norms = np.linalg.norm(stack.reshape(len(stack), -1), axis=1)
        # The median of two is their mean, which either can drive as high as it likes.
        limit = np.median(norms) if len(norms) > 2 else norms.min()
        shrink = np.minimum(1, limit / np.maximum(norms, 1e-30))
        change[name] = np.tensordot(shrink * list(shares.values()), stack, 1)
    return change, shares


def trimmed_mean(updates: UpdatesByFarm, weights: WeightsByFarm, hostile: int) -> RobustAggregate:
    """Return each coordinate's mean without its `hostile` highest and lowest values (Yin et al. 2018).

    Farms count alike, whatever their weights.
    """
    if not (cut := _outvoted(hostile, len(updates))):
        return clipped_mean(updates, dict.fromkeys(updates, 1.0), hostile)
    change = {name: np.sort(stack, axis=0)[cut : len(stack) - cut].mean(axis=0) for name, stack in _stacks(updates)}
    return change, dict.fromkeys(updates, 1 / len(updates))


def median(updates: UpdatesByFarm, weights: WeightsByFarm, hostile: int) -> RobustAggregate:
    """Return each coordinate's median. Farms count alike, whatever their weights."""
    return trimmed_mean(updates, weights, len(updates))


def krum(updates: UpdatesByFarm, weights: WeightsByFarm, hostile: int) -> RobustAggregate:
    """Return the weighted mean of the updates that lie closest to their nearest neighbours.

    This is Multi-Krum (Blanchard et al. 2017). With fewer farms than the paper assumes, an update is still compared
    with as many neighbours as there are hostile farms, so that those cannot vouch for each other alone.
    """
    farms = list(updates)
    if not (hostile := _outvoted(hostile, len(farms))):
        return clipped_mean(updates, weights, hostile)
    gram = np.zeros((len(farms), len(farms)))
    for _, stack in _stacks(updates):
        flat = stack.reshape(len(farms), -1).astype(np.float64)
        gram += flat @ flat.T
    squared_distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    neighbours = max(len(farms) - hostile - 2, hostile)
    scores = np.sort(squared_distances, axis=1)[:, 1 : neighbours + 1].sum(axis=1)
    chosen = sorted(farms[index] for index in np.argsort(scores, kind="stable")[: len(farms) - hostile])
    shares = normalised({farm: weights[farm] for farm in chosen})
    stacks = _stacks({farm: updates[farm] for farm in chosen})
    change = {name: np.tensordot(list(shares.values()), stack, 1) for name, stack in stacks}
    return change, dict.fromkeys(farms, 0.0) | shares


ROBUST_AGGREGATORS: dict[str, Callable[[UpdatesByFarm, WeightsByFarm, int], RobustAggregate]] = {
    "clip": clipped_mean,
    "median": median,
    "trimmed-mean": trimmed_mean,
    "krum": krum,
}


def _outvoted(hostile: int, farms: int) -> int:
    """Return how many of the hostile farms can be left out, so that a majority of all remains."""
    return min(hostile, (farms - 1) // 2)


def _stacks(updates: UpdatesByFarm) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each array's name, and all the farms' values of it stacked along a first axis."""
    for name in next(iter(updates.values())):
        yield name, np.stack([update[name] for update in updates.values()])
