"""Fitting a home, the region where a model's photos lie, from sums. `reading.novelty` measures against it."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Arrays
from ..console import counted
from ..masks.grid import Term, Terms
from .reading import FOLDS, SKETCH

DIRECTIONS = 256
AT_HOME = 0.96
"""The share of held-out photos that a home's limit takes in."""
DISTANCES = np.geomspace(0.01, 1000, 1024)
NAMES = ("readout.home_centre", "readout.home_directions", "readout.home_limit")

ENOUGH_FOR_QUARTILES = 40
FENCE = 6
DRIFTED_SHARE, FEWEST_DRIFTED = 0.2, 5


def spread_terms(examples: int) -> Terms:
    bound = 2 * FOLDS**2 * examples
    return {
        "rows": Term.of_counts((), examples),
        "sketch_sum": Term((SKETCH,), bound, bound / 2**30),
        "sketch_products": Term((SKETCH * (SKETCH + 1) // 2,), bound, bound / 2**30),
    }


def spread(sketches: Iterable[np.ndarray]) -> Arrays:
    rows, total, products = 0, np.zeros(SKETCH), np.zeros((SKETCH, SKETCH))
    for batch in sketches:
        exact = batch.astype(np.float64)
        rows, total = rows + len(batch), total + exact.sum(axis=0)
        products += exact.T @ exact
    upper = products[np.triu_indices(SKETCH)].astype(np.float32)
    return {"rows": np.array(rows, np.int64), "sketch_sum": total, "sketch_products": upper}


def shape_of_home(total: Arrays) -> Arrays:
    """The centre, and the directions of least variance."""
    rows = max(float(total["rows"]), 1)
    centre, products = total["sketch_sum"] / rows, np.zeros((SKETCH, SKETCH))
    products[np.triu_indices(SKETCH)] = total["sketch_products"]
    # With few photos, many directions tie at no variance. Left to rounding, the choice would differ from run to run.
    tie_break = np.diag(2e-4 * np.random.default_rng(0).random(SKETCH))
    _, vectors = np.linalg.eigh(products / rows - np.outer(centre, centre) + tie_break, UPLO="U")
    directions = np.ascontiguousarray(vectors[:, :DIRECTIONS].T, np.float32)
    return {"readout.home_centre": centre[None].astype(np.float32), "readout.home_directions": directions[None]}


def distance_counts(distances: np.ndarray) -> np.ndarray:
    """For each of `DISTANCES`, how many are just below it."""
    bins = np.searchsorted(DISTANCES[:-1], distances)
    return np.bincount(bins, minlength=len(DISTANCES)).astype(np.int64)


def limit_of_home(counts: np.ndarray) -> Arrays:
    """From held-out photos. With none there is no limit, and so no home."""
    photos = counts.sum()
    if not photos:
        return {}
    ranks = np.minimum(np.array([0.5, 0.75, AT_HOME]) * (photos + 1), photos)
    median, quartile, limit = DISTANCES[np.searchsorted(counts.cumsum(), ranks)]
    if photos >= ENOUGH_FOR_QUARTILES:
        # A camera roll's screenshots and family photos must not stretch the limit over everything.
        limit = min(limit, median * (quartile / median) ** FENCE)
    return {"readout.home_limit": np.array([limit], np.float32)}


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
