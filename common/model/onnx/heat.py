"""The heat map: what each place of a photo adds to the answer's score."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ..network.pooling import paired, spatial_mean


class RecordingPool:
    """A pooling function that keeps the maps that it was given."""

    def __init__(self, pool: Callable[[Tensor], Tensor]) -> None:
        self.pool = pool
        self.maps: list[Tensor] = []

    def __call__(self, feature_map: Tensor) -> Tensor:
        self.maps.append(feature_map)
        return self.pool(feature_map)

    def by_place(self, feature_map: Tensor, slopes: Tensor) -> tuple[Tensor, int]:
        """Return what each place of a map adds to a score, and how many features the map gave.

        Those features' slopes are the last of `slopes`.
        """
        if self.pool is spatial_mean:
            count = int(feature_map.shape[1])
            return slopes[:, -count:] @ feature_map.flatten(2), count
        first, second = paired(feature_map)
        side = int(first.shape[1])
        return (first * (slopes[:, -(side**2) :].reshape(side, side) @ second)).sum(1), side**2


def heat_of(pools: list[RecordingPool], slopes: Tensor) -> Tensor:
    """Return the heat map, less its mean, at the size of the first recorded map.

    Each feature is a mean over places, so a score is the mean of what each place adds to it.

    Args:
        pools: Those that made the last features, in the features' order.
        slopes: How the score changes with each feature. They may cover only the last ones.
    """
    maps = [(pool, feature_map) for pool in pools for feature_map in pool.maps]
    size = [int(side) for side in maps[0][1].shape[2:]]
    end = int(slopes.shape[1])
    layers = []
    for pool, feature_map in reversed(maps):
        if end > 0:
            added, count = pool.by_place(feature_map, slopes[:, :end])
            added = added.reshape(-1, 1, *map(int, feature_map.shape[2:]))
            layers.append(functional.interpolate(added, size, mode="bilinear"))
            end -= count
    total = torch.cat(layers, 1).sum(1)
    return total - total.mean((1, 2), keepdim=True)
