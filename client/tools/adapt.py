"""Tuning the shared model to one farm's photos, on that farm alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...common.arrays import Arrays
from ...common.class_names import unknown_classes
from ...common.config.plan import Plan
from ...common.data.images.catalogue import Photo
from ...common.data.images.copies import picture_hashes
from ...common.data.images.features import FeatureExtractor
from ...common.data.images.holdout import held_out_order, units_of
from ...common.errors import UserError
from ...common.io.cache import Cache
from ...common.io.console import say
from ...common.metrics.calibration import best_temperature, calibration_losses
from ...common.metrics.scores import Scores, confusion_counts, scores_from
from ...common.model import ood, readout
from ...common.model.model import SHARPNESS, Model
from ..crossfit import MOST_ROWS, DesignMatrix, cross_fit

FEWEST_PHOTOS = 10
HELD_OUT_FOR_HOME = 0.25
ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Adaptation:
    model: Model
    """The better of the two."""
    is_adapted: bool
    before: Scores
    after: Scores


def adapt(start: Model, photos: Sequence[Photo], cache: Cache) -> Adaptation:
    """An adapted `start` is adapted afresh from its shared part, and kept unless that does better."""
    photos, truth = _usable(start, photos)
    pictures, classes = picture_hashes(photos), start.card.classes
    units = units_of(photos, pictures)
    if len(set(units)) < 2 or len(set(pictures)) < FEWEST_PHOTOS:
        raise UserError(f"Adapting needs {FEWEST_PHOTOS} different photos of the model's classes, in over one group.")
    features = FeatureExtractor(start, cache).each(photos)
    weights = {name: array for name, array in start.weights.items() if ".local_" not in name}
    held = np.isin(np.arange(len(classes)), truth).astype(np.float32)
    shared = _in_batches(partial(readout.logits, weights), features)

    # Only differences among the farm's classes are learnt. A head's logits are on a larger scale than ridge scores.
    scale = 1 if start.has_readout else SHARPNESS
    missed = (scale * np.eye(len(classes))[truth] - shared) * held
    missed -= missed.sum(axis=1, keepdims=True) / held.sum() * held
    fit = cross_fit(DesignMatrix(features, weights), missed, units, Plan().penalty)
    tuned = readout.adapted(shared, fit.held_out, held)
    before, after = (
        scores_from(confusion_counts(truth, logits.argmax(axis=1), len(classes)), classes)
        for logits in (_in_batches(start.logits, features), tuned)
    )

    drift = ood.drift_notice(_in_batches(start.novelty, features))
    say(*filter(None, [drift]))
    gain = (after.accuracy or 0) - (before.accuracy or 0)
    if gain < 0 or (gain == 0 and not drift):
        return Adaptation(start, False, before, after)
    weights |= {"readout.local_weight": fit.weights, "readout.local_classes": held}
    if drift:
        weights |= ood.joined_homes(weights, _own_home(weights, features, held_out_order(photos, pictures)))
    # The farm's photos cannot vouch for the other classes, so the model never becomes bolder than it was.
    temperature = max(
        start.card.calibration.temperature, best_temperature(calibration_losses(tuned, truth), len(truth))
    )
    card = start.card.calibrated(temperature, start.card.calibration.sure_above)
    return Adaptation(Model(card, weights), True, before, after)


def _in_batches(measure: Callable[[np.ndarray], np.ndarray], features: np.ndarray) -> np.ndarray:
    return np.concatenate([measure(batch) for batch in _batches(features)])


def _batches(features: np.ndarray) -> list[np.ndarray]:
    """Reading takes several times the memory of the features that are read."""
    return np.array_split(features, len(features) // ROWS_AT_ONCE + 1)


def _usable(model: Model, photos: Sequence[Photo]) -> tuple[list[Photo], np.ndarray]:
    labels = model.card.names_for([photo.label for photo in photos])
    if unknown := unknown_classes(labels, model.card.classes):
        say(f"Leaving out {', '.join(unknown)}: only a run with the other farms can add a class.")
    truth = np.array(model.card.numbers(labels))
    rows = np.flatnonzero(truth >= 0)
    if len(rows) > MOST_ROWS:
        say(f"Adapting on {MOST_ROWS:,} of the photos, taken at random.")
        rows = rows[:MOST_ROWS]  # They are ordered by their hashes.
    return [photos[row] for row in rows.tolist()], truth[rows]


def _own_home(weights: Arrays, features: np.ndarray, order: np.ndarray) -> Arrays:
    kept_back = order < HELD_OUT_FOR_HOME
    shape = ood.shape_of_home(ood.spread(readout.sketch(weights, some) for some in _batches(features[~kept_back])))
    limits = ood.limit_of_home(ood.distance_counts(weights | shape, _batches(features[kept_back])))
    # Nothing shows how the farm's other conditions would look to the model.
    held = weights["readout.local_classes"] > 0
    return shape | {name: np.where(held, limit, np.float32(ood.NOWHERE)) for name, limit in limits.items()}
