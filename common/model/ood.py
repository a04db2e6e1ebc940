"""The out-of-distribution detector, which tells a photo that is unlike those that the model learnt from.

It works on a sketch of the features. A region is the training photos' centre there, and the directions in which they
vary least. A photo's novelty is how far it strays along those, over a limit that held-out photos set. Both are fitted
from sums over farms.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Self

import numpy as np

from ..arrays import Arrays, Shapes
from ..io.console import counted
from .linear import from_upper_triangle, upper_triangle
from .tensor_group import Array, TensorGroup

SKETCH_WIDTH = 1024
SKETCH_FOLDS = 5
DIRECTIONS = 256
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
class OodDetector(TensorGroup):
    """One or more regions, along the first axis of each array. A photo is familiar if it lies in any of them."""

    PREFIX = "readout.home_"

    centre: Array = None
    directions: Array = None
    limit: Array = None
    """The largest familiar distance, for each class that the model may answer."""

    @classmethod
    def from_moments(cls, moments: Arrays) -> Self:
        """Fit one region, as yet without limits, to a total of `sketch_moments`."""
        rows = max(float(moments["rows"]), 1)
        centre = moments["sketch_sum"] / rows
        covariance = from_upper_triangle(moments["sketch_products"]) / rows - np.outer(centre, centre)
        # With few photos, many directions tie at no variance. Left to rounding, the choice would differ between runs.
        tie_break = np.diag(2e-4 * np.random.default_rng(0).random(SKETCH_WIDTH))
        _, vectors = np.linalg.eigh(covariance + tie_break)
        return cls(centre[None].astype(np.float32), np.ascontiguousarray(vectors[:, :DIRECTIONS].T, np.float32)[None])

    @classmethod
    def union(cls, *detectors: "OodDetector") -> Self:
        """Join the regions of detectors that read the same standardised features. Unfitted ones are passed over."""
        regions = [(part.centre, part.directions, part.limit) for part in detectors if part.is_fitted]
        return cls(*map(np.concatenate, zip(*regions, strict=True)))

    @property
    def is_fitted(self) -> bool:
        """Whether it has limits, without which it cannot judge a photo."""
        return self.limit is not None

    def expected_shapes(self, classes: int) -> Shapes:
        """Return the shape that each of its arrays must have, by stored name."""
        if not self.is_fitted:
            return {}
        regions = len(self.limit)
        return OodDetector((regions, SKETCH_WIDTH), (regions, DIRECTIONS, SKETCH_WIDTH), (regions, classes)).named()

    def distances(self, standardised: Array) -> Array:
        """Return, for each region, how far each photo strays along its directions of least variance."""
        offsets = sketch(standardised).T - self.centre[:, :, None]
        return ((self.directions @ offsets) ** 2).sum(1) ** 0.5

    def novelty(self, standardised: Array, answers: Array, xp: ModuleType = np) -> Array:
        """Return each photo's distance over the limit for the class that it is given. Above 1 it is unfamiliar."""
        return xp.amin(self.distances(standardised) / self.limit[:, answers], 0)


def sketch(standardised: Array) -> Array:
    """Reduce photos' features to `SKETCH_WIDTH` numbers, by adding up the first ones in groups of five or fewer.

    Those come from the lower blocks. The rounds make every leaf look alike to the upper ones.
    """
    folds = min(SKETCH_FOLDS, int(standardised.shape[1]) // SKETCH_WIDTH)
    return standardised[:, : folds * SKETCH_WIDTH].reshape(-1, folds, SKETCH_WIDTH).sum(1)


def sketch_moments(standardised: Iterable[np.ndarray]) -> Arrays:
    """Count the photos in batches of standardised features, and sum their sketches and the sketches' products."""
    rows = 0
    total = np.zeros(SKETCH_WIDTH)
    products = np.zeros((SKETCH_WIDTH, SKETCH_WIDTH))
    for batch in standardised:
        sketches = sketch(batch).astype(np.float64)
        rows += len(sketches)
        total += sketches.sum(axis=0)
        products += sketches.T @ sketches
    upper = upper_triangle(products).astype(np.float32)
    return {"rows": np.array(rows, np.int64), "sketch_sum": total, "sketch_products": upper}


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


def _quantile_bin(counts: np.ndarray, share: float) -> int:
    return int(np.searchsorted(counts.cumsum(), min(share * (counts.sum() + 1), counts.sum())))
