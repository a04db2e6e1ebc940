"""Fitting a home, the region where a model's photos lie, from sums. `reading.diagnosis` measures against it."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Arrays
from ..io.console import counted
from ..secagg.quantization import ArraySpec, ArraySpecs
from .linear import from_upper_triangle, upper_triangle
from .readout import FOLDS, SKETCH, distances, logits

DIRECTIONS = 256
AT_HOME = 0.96
"""The share of held-out photos that a home's limit takes in."""
DISTANCES = np.geomspace(0.1, 1000, 768)
NOWHERE = 1e-3
"""The limit for a class that has no place in a home."""
NAMES = ("readout.home_centre", "readout.home_directions", "readout.home_limit")

ENOUGH_FOR_QUARTILES = 40
FENCE = 6
PHOTOS_TO_BELIEVE = 5
DRIFTED_SHARE, FEWEST_DRIFTED = 0.2, 5


def spread_terms(examples: int) -> ArraySpecs:
    bound = 2 * FOLDS**2 * examples
    return {
        "rows": ArraySpec.of_counts((), examples),
        "sketch_sum": ArraySpec((SKETCH,), bound, bound / 2**30),
        "sketch_products": ArraySpec((SKETCH * (SKETCH + 1) // 2,), bound, bound / 2**30),
    }


def spread(sketches: Iterable[np.ndarray]) -> Arrays:
    rows, total, products = 0, np.zeros(SKETCH), np.zeros((SKETCH, SKETCH))
    for batch in sketches:
        exact = batch.astype(np.float64)
        rows, total = rows + len(batch), total + exact.sum(axis=0)
        products += exact.T @ exact
    upper = upper_triangle(products).astype(np.float32)
    return {"rows": np.array(rows, np.int64), "sketch_sum": total, "sketch_products": upper}


def shape_of_home(total: Arrays) -> Arrays:
    """The centre, and the directions of least variance."""
    rows = max(float(total["rows"]), 1)
    centre, products = total["sketch_sum"] / rows, from_upper_triangle(total["sketch_products"])
    # With few photos, many directions tie at no variance. Left to rounding, the choice would differ from run to run.
    tie_break = np.diag(2e-4 * np.random.default_rng(0).random(SKETCH))
    _, vectors = np.linalg.eigh(products / rows - np.outer(centre, centre) + tie_break)
    directions = np.ascontiguousarray(vectors[:, :DIRECTIONS].T, np.float32)
    return {"readout.home_centre": centre[None].astype(np.float32), "readout.home_directions": directions[None]}


def distance_counts(weights: Arrays, batches: Iterable[np.ndarray]) -> np.ndarray:
    """Of photos' features: for each class that the model answers, how many lie just within each of `DISTANCES`."""
    counts = np.zeros((len(weights["head.bias"]), len(DISTANCES)), np.int64)
    for features in batches:
        bins = np.searchsorted(DISTANCES[:-1], distances(weights, features)[0])
        np.add.at(counts, (logits(weights, features).argmax(axis=1), bins), 1)
    return counts


def limit_of_home(counts: np.ndarray) -> Arrays:
    """For each class, from held-out photos. With none there is no limit, and so no home.

    Close-ups of insects vary more than leaves do, so each class's limit is shifted by where its own photos lie.
    """
    photos = counts.sum(axis=1)
    if not photos.any():
        return {}
    medians = np.array([_bin_at(own, 0.5) for own in counts]) - _bin_at(counts.sum(axis=0), 0.5)
    shifts = np.rint(medians * photos / (photos + PHOTOS_TO_BELIEVE)).astype(int)
    places = (np.arange(len(DISTANCES)) - shifts[:, None]).clip(0, len(DISTANCES) - 1)
    pooled = np.bincount(places.ravel(), counts.ravel())
    median, quartile, limit = (_bin_at(pooled, share) for share in (0.5, 0.75, AT_HOME))
    if photos.sum() >= ENOUGH_FOR_QUARTILES:
        # A camera roll's screenshots and family photos must not stretch the limit over everything.
        limit = min(limit, median + FENCE * (quartile - median))
    return {"readout.home_limit": DISTANCES.take(limit + shifts, mode="clip")[None].astype(np.float32)}


def _bin_at(counts: np.ndarray, share: float) -> int:
    return int(np.searchsorted(counts.cumsum(), min(share * (counts.sum() + 1), counts.sum())))


def joined_homes(*models: Arrays) -> Arrays:
    """A photo is at home if it is so in any. All must have the same features and standardisation."""
    housed = [weights for weights in models if "readout.home_limit" in weights]
    return {name: np.concatenate([weights[name] for weights in housed]) for name in NAMES if housed}


def drift_notice(novelty: np.ndarray, what: str = "photo") -> str | None:
    strange = int((novelty > 1).sum())
    if strange < max(FEWEST_DRIFTED, DRIFTED_SHARE * len(novelty)):
        return None
    return (
        f"{strange:,} of {counted(len(novelty), what)} are unlike those that the model learnt from, where "
        f"{1 - AT_HOME:.0%} would be usual. Has the camera, the light, the variety or the crop changed?"
    )
