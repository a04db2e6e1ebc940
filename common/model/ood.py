"""The out-of-distribution detector, which tells a photo that is unlike those that the model learnt from.

A region is the training photos' centre, and a few directions in which they vary most. A photo's novelty is how far it
lies from the plane that those span, over a limit that held-out photos set. Both are fitted from sums over farms.

A region must say little of any one photo. With many directions it would pass through every training photo, and so tell
those from all others.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Self

import numpy as np

from ..arrays import Shapes
from ..io.console import counted
from .readout import ReadOut
from .tensor_group import Array, TensorGroup

FEWEST_FEATURES = 1024
LOWER_SHARE = 0.4
"""A region reads these first features, from the lower blocks. The rounds make every leaf look alike to the others."""
MOST_FEATURES = 6144
SCALE_FLOOR = 150
"""In median scales, over the root of the photos. A rare photo sets a quiet feature's scale, and is known by that."""
PHOTOS_PER_DIRECTION = 60
MOST_DIRECTIONS = 37
"""More would tell other crops a little better, but each costs every farm 50 kB of uploads."""
SUBSPACE_STEPS = 2

FAMILIAR_SHARE = 0.96
"""The share of held-out photos that a region's limit takes in."""
DISTANCE_BINS = np.geomspace(0.1, 1000, 768)
"""The upper edges of a histogram of distances."""
EXCLUDED = 1e-3
"""The limit for a class that has no place in a region."""

ENOUGH_FOR_QUARTILES = 40
FENCE = 6
PHOTOS_TO_BELIEVE = 5
DRIFTED_SHARE = 0.2
FEWEST_DRIFTED = 5


@dataclass(frozen=True, eq=False)
class Regions(TensorGroup):
    """One or more regions, along the first axis of each array."""

    PREFIX = "readout.region_"

    centre: Array = None
    scale: Array = None
    directions: Array = None
    """Orthonormal rows, and then rows of zeros where a region has fewer than the array has room for."""
    limit: Array = None
    """The largest familiar distance, for each class that the model may answer."""

    @classmethod
    def from_moments(cls, photos: float, mean: np.ndarray, variance: np.ndarray) -> Self:
        """Make one region, as yet without directions or limits, for photos whose features have these moments."""
        width = _width(len(mean))
        scale = ReadOut.from_moments(mean, variance).scale[None, :width]
        scale = np.hypot(scale, SCALE_FLOOR * np.median(scale) / photos**0.5).astype(np.float32)
        return cls(mean[None, :width].astype(np.float32), scale, np.zeros_like(scale)[None])

    @classmethod
    def of_photos(cls, features: np.ndarray) -> Self:
        """Fit one region, as yet without limits, to photos that are all at hand."""
        region = cls.from_moments(len(features), features.mean(axis=0), features.var(axis=0))
        batches = [(features, np.ones(len(features)))]
        return region.with_directions(len(features), lambda directions: region.spread(directions, batches))

    def with_directions(self, photos: float, spread_along: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Give one region as many directions as that many photos allow, by subspace iteration.

        Args:
            photos: The number of training photos.
            spread_along: Returns `spread` of some directions, over all those photos.
        """
        count = min(int(photos / PHOTOS_PER_DIRECTION) - 1, MOST_DIRECTIONS)
        if count < 1:
            return self
        width = self.centre.shape[1]
        # Runs on different numbers of photos start apart, so that their sums cannot be subtracted.
        directions = np.random.default_rng(round(photos)).choice([-1, 1], (count, width)) / width**0.5
        for _ in range(SUBSPACE_STEPS):
            directions = np.linalg.qr(spread_along(directions.astype(np.float16)).T)[0].T
        return replace(self, directions=np.ascontiguousarray(directions, np.float32)[None])

    def spread(self, directions: np.ndarray, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """Multiply `directions` by the scatter matrix of photos about the first region's centre.

        Each photo's offset is brought to length 1 first, or an odd photo would get a direction to itself.

        Args:
            directions: A row for each.
            batches: Photos' features, and how much each photo counts.
        """
        total = np.zeros(directions.shape, np.float32)
        for features, weights in batches:
            offsets = self._offsets(features)[:, 0]
            shares = weights / (offsets**2).sum(1).clip(np.finfo(np.float32).eps)
            total += (directions @ offsets.T * shares.astype(np.float32)) @ offsets
        return total

    def distances(self, features: Array, readout: ReadOut) -> Array:
        """Return how far each photo lies from each region's plane, with a row for each region."""
        offsets = self._offsets(features)
        along = (self.directions @ offsets[..., None])[..., 0]
        return ((offsets**2).sum(2) - (along**2).sum(2)).clip(0).T ** 0.5

    def expected_shapes(self, classes: int, features: int) -> Shapes:
        """Return the shape that each of its arrays must have, by stored name."""
        regions = len(self.limit)
        width = _width(features)
        directions = (regions, *np.shape(self.directions)[1:2], width)
        return Regions((regions, width), (regions, width), directions, (regions, classes)).named()

    def _offsets(self, features: Array) -> Array:
        """Return photos x regions x features."""
        return (features[:, None, : int(self.centre.shape[1])] - self.centre) / self.scale


@dataclass(frozen=True, eq=False)
class SketchRegions(Regions):
    """The regions of model format 1, which are read and never fitted, since they tell a training photo from others.

    They work on sums of up to five standardised features, and keep the directions in which those vary least.
    """

    PREFIX = "readout.home_"
    WIDTH = 1024
    FOLDS = 5
    DIRECTIONS = 256

    def distances(self, features: Array, readout: ReadOut) -> Array:
        """Return, for each region, how far each photo strays along its directions."""
        folds = min(self.FOLDS, int(features.shape[1]) // self.WIDTH)
        sketches = readout.standardise(features)[:, : folds * self.WIDTH].reshape(-1, folds, self.WIDTH).sum(1)
        return ((self.directions @ (sketches.T - self.centre[:, :, None])) ** 2).sum(1) ** 0.5

    def expected_shapes(self, classes: int, features: int) -> Shapes:
        regions = len(self.limit)
        directions = (regions, self.DIRECTIONS, self.WIDTH)
        return SketchRegions((regions, self.WIDTH), None, directions, (regions, classes)).named()


@dataclass(frozen=True, eq=False)
class OodDetector:
    """A model's regions that have limits, in one group for each kind. A photo is familiar if it lies in any region."""

    groups: tuple[Regions, ...] = ()

    @classmethod
    def read(cls, weights: Mapping[str, Array]) -> Self:
        """Pick the detector out of a model's weights, without copying."""
        return cls(tuple(group for kind in (Regions, SketchRegions) if (group := kind.read(weights)).limit is not None))

    @classmethod
    def union(cls, *detectors: OodDetector) -> Self:
        """Join the regions of detectors that read the same features."""
        groups = [group for detector in detectors for group in detector.groups]
        kinds = dict.fromkeys(map(type, groups))
        return cls(tuple(_joined([group for group in groups if type(group) is kind]) for kind in kinds))

    @property
    def is_fitted(self) -> bool:
        """Whether it has a region, without which it cannot judge a photo."""
        return bool(self.groups)

    def named(self) -> dict[str, Array]:
        """Return its arrays under their stored names."""
        return {name: array for group in self.groups for name, array in group.named().items()}

    def expected_shapes(self, classes: int, features: int) -> Shapes:
        """Return the shape that each of its arrays must have, by stored name."""
        return {
            name: shape for group in self.groups for name, shape in group.expected_shapes(classes, features).items()
        }

    def novelty(self, features: Array, readout: ReadOut, answers: Array, xp: ModuleType = np) -> Array:
        """Return each photo's distance over the limit for the class that it is given. Above 1 it is unfamiliar."""
        ratios = [group.distances(features, readout) / group.limit[:, answers] for group in self.groups]
        return xp.amin(xp.concat(ratios), 0)


def fit_limits(counts: np.ndarray) -> np.ndarray | None:
    """Return one region's `limit`, from a histogram of held-out photos' distances for each class, or None if empty.

    Close-ups of insects vary more than leaves do, so each class's limit is shifted by where its own photos lie.
    """
    photos = counts.sum(axis=1)
    if not photos.any():
        return None
    medians = np.array([_quantile_bin(of_class, 0.5) for of_class in counts]) - _quantile_bin(counts.sum(axis=0), 0.5)
    shifts = np.rint(medians * photos / (photos + PHOTOS_TO_BELIEVE)).astype(int)
    places = (np.arange(len(DISTANCE_BINS)) - shifts[:, None]).clip(0, len(DISTANCE_BINS) - 1)
    pooled = np.bincount(places.ravel(), counts.ravel())
    median, quartile, limit = (_quantile_bin(pooled, share) for share in (0.5, 0.75, FAMILIAR_SHARE))
    if photos.sum() >= ENOUGH_FOR_QUARTILES:
        # A camera roll's screenshots and family photos must not stretch the limit over everything.
        limit = min(limit, median + FENCE * (quartile - median))
    return DISTANCE_BINS.take(limit + shifts, mode="clip")[None].astype(np.float32)


def drift_notice(novelty: np.ndarray, what: str = "photo") -> str | None:
    """Return a warning if far more of these photos are unfamiliar than is usual. `what` is the word for one."""
    strange = int((novelty > 1).sum())
    if strange < max(FEWEST_DRIFTED, DRIFTED_SHARE * len(novelty)):
        return None
    return (
        f"{strange:,} of {counted(len(novelty), what)} are unlike those that the model learnt from, where "
        f"{1 - FAMILIAR_SHARE:.0%} would be usual. Has the camera, the light, the variety or the crop changed?"
    )


def _width(features: int) -> int:
    """Return how many of a model's features a region reads."""
    return min(int(LOWER_SHARE * features), MOST_FEATURES)


def _joined(groups: list[Regions]) -> Regions:
    """Stack groups of one kind."""
    most = max(group.directions.shape[1] for group in groups)
    padded = [
        replace(group, directions=np.pad(group.directions, [(0, 0), (0, most - group.directions.shape[1]), (0, 0)]))
        for group in groups
    ]
    named = [group.named() for group in padded]
    return groups[0].read({name: np.concatenate([arrays[name] for arrays in named]) for name in named[0]})


def _quantile_bin(counts: np.ndarray, share: float) -> int:
    return int(np.searchsorted(counts.cumsum(), min(share * (counts.sum() + 1), counts.sum())))
