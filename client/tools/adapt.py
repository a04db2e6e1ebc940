"""Tuning the shared model to one farm's photos, on that farm alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...common.class_names import unknown_classes
from ...common.config.plan import Plan
from ...common.data.images.catalogue import Photo
from ...common.data.images.copies import picture_hashes
from ...common.data.images.features import FeatureExtractor
from ...common.data.images.holdout import cross_fit_units, held_out_order
from ...common.errors import UserError
from ...common.io.cache import Cache
from ...common.io.console import say
from ...common.metrics.calibration import best_temperature, calibration_losses
from ...common.metrics.scores import Scores, confusion_counts, scores_from
from ...common.model.classifier import Classifier
from ...common.model.model import Model
from ...common.model.ood import EXCLUDED, OodDetector, Regions, drift_notice, fit_limits
from ...common.model.readout import SHARPNESS, reorder_held_classes
from ..crossfit import MOST_ROWS, DesignMatrix, cross_fit

FEWEST_PHOTOS = 10
HELD_OUT_FOR_LIMITS = 0.25
ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Adaptation:
    """The outcome of `adapt`, with the scores of the model that it was given and of the tuned one."""

    model: Model
    """The better of the two."""
    is_adapted: bool
    before: Scores
    after: Scores


def adapt(start: Model, photos: Sequence[Photo], cache: Cache) -> Adaptation:
    """Fit a farm's own correction to a model's read-out, and keep it if it does better on photos that are held out.

    A `start` that is already adapted is adapted afresh from its shared part.
    """
    photos, truth = _usable(start, photos)
    classes = start.card.classes
    pictures = picture_hashes(photos)
    units = cross_fit_units(photos, pictures)
    if len(set(units)) < 2 or len(set(pictures)) < FEWEST_PHOTOS:
        raise UserError(f"Adapting needs {FEWEST_PHOTOS} different photos of the model's classes, in over one group.")
    features = FeatureExtractor(start, cache).each(photos)
    readout = replace(start.readout, local_weight=None, local_classes=None)
    shared = _in_batches(replace(start.classifier, readout=readout).logits, features)
    held = np.isin(np.arange(len(classes)), truth).astype(np.float32)

    # Only differences among the farm's classes are learnt. A head's logits are on a larger scale than ridge scores.
    scale = 1 if readout.is_fitted else SHARPNESS
    missed = (scale * np.eye(len(classes))[truth] - shared) * held
    missed -= missed.sum(axis=1, keepdims=True) / held.sum() * held
    fit = cross_fit(DesignMatrix(features, readout), missed, units, Plan().penalty)
    tuned = reorder_held_classes(shared, fit.held_out, held)
    before, after = (
        scores_from(confusion_counts(truth, logits.argmax(axis=1), len(classes)), classes)
        for logits in (_in_batches(start.logits, features), tuned)
    )

    if drift := drift_notice(_in_batches(start.novelty, features)):
        say(drift)
    gain = (after.accuracy or 0) - (before.accuracy or 0)
    if gain < 0 or (gain == 0 and not drift):
        return Adaptation(start, False, before, after)
    classifier = replace(start.classifier, readout=replace(readout, local_weight=fit.weights, local_classes=held))
    weights = start.weights | classifier.readout.named()
    if drift:
        own_region = _own_region(classifier, features, held_out_order(photos, pictures) < HELD_OUT_FOR_LIMITS)
        weights |= OodDetector.union(classifier.detector, own_region).named()
    # The farm's photos cannot vouch for the other classes, so the model never becomes bolder than it was.
    calibration = start.card.calibration
    temperature = max(calibration.temperature, best_temperature(calibration_losses(tuned, truth), len(truth)))
    return Adaptation(Model(start.card.calibrated(temperature, calibration.sure_above), weights), True, before, after)


def _usable(model: Model, photos: Sequence[Photo]) -> tuple[list[Photo], np.ndarray]:
    """Return the photos to adapt on, and their class numbers."""
    labels = model.card.names_for([photo.label for photo in photos])
    if unknown := unknown_classes(labels, model.card.classes):
        say(f"Leaving out {', '.join(unknown)}: only a run with the other farms can add a class.")
    truth = np.array(model.card.numbers(labels))
    rows = np.flatnonzero(truth >= 0)
    if len(rows) > MOST_ROWS:
        say(f"Adapting on {MOST_ROWS:,} of the photos, taken at random.")
        rows = rows[:MOST_ROWS]  # They are ordered by their hashes.
    return [photos[row] for row in rows.tolist()], truth[rows]


def _own_region(classifier: Classifier, features: np.ndarray, is_held_out: np.ndarray) -> OodDetector:
    """Fit an out-of-distribution detector to the farm's own photos, so that they become familiar."""
    training = features[~is_held_out]
    if not len(training):
        return OodDetector()
    region = Regions.of_photos(training)
    limit = fit_limits(classifier.distance_counts(region, _batches(features[is_held_out])))
    if limit is None:
        return OodDetector()
    # Nothing shows how the farm's other conditions would look to the model.
    limit = np.where(classifier.readout.local_classes > 0, limit, np.float32(EXCLUDED))
    return OodDetector((replace(region, limit=limit),))


def _in_batches(measure: Callable[[np.ndarray], np.ndarray], features: np.ndarray) -> np.ndarray:
    return np.concatenate([measure(batch) for batch in _batches(features)])


def _batches(features: np.ndarray) -> list[np.ndarray]:
    """Cut features into batches, since classifying them takes several times their memory."""
    return np.array_split(features, len(features) // ROWS_AT_ONCE + 1)
