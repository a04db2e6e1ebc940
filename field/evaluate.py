"""Scoring a model on labelled photos."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..common.cache import Cache
from ..common.classes import class_numbers, unknown_classes
from ..common.console import progress, say
from ..common.errors import UserError
from ..common.metrics import TestScores, calibration_error, confusion_counts, scores_from
from ..common.model.fast import FastModel
from ..common.model.file import Card, Model
from ..common.parallel import in_parallel
from ..common.photos.catalogue import Photo, pixels_of


def evaluate(model: FastModel, photos: Sequence[Photo]) -> TestScores:
    """Photos of a class that the model lacks count as mistakes."""
    size = model.card.preprocessing.image_size
    outputs = in_parallel(lambda photo: model(pixels_of(photo, size, None)), photos)
    return _scores(model.card, photos, ((one.probabilities, one.sure) for one in outputs))


def evaluate_cached(model: Model, photos: Sequence[Photo], cache: Cache) -> TestScores:
    """The same, for photos that are scored run after run."""
    from ..common.photos.features import Extractor  # Importing PyTorch takes seconds.

    diagnoses = (model.diagnosis(features)[:2] for features in Extractor(model, cache).features(photos))
    return _scores(model.card, photos, (pair for batch in diagnoses for pair in zip(*batch, strict=True)))


def labels_for(card: Card, photos: Sequence[Photo]) -> list[str]:
    labels = card.names_for([photo.label for photo in photos])
    if max(class_numbers(labels, card.classes)) < 0:
        theirs = ", ".join(unknown_classes(labels, card.classes))
        raise UserError(f"The model knows {', '.join(card.classes)}, but the photos are labelled {theirs}.")
    return labels


def _scores(card: Card, photos: Sequence[Photo], answers: Iterable[tuple[np.ndarray, np.bool_]]) -> TestScores:
    labels = labels_for(card, photos)
    if unknown := unknown_classes(labels, card.classes):
        say(f"The model does not know {', '.join(unknown)}, so those photos count as mistakes.")
    classes = (*card.classes, *unknown)
    truth = np.array(class_numbers(labels, classes))
    predicted, confidence, sure = np.empty_like(truth), np.empty(len(truth)), np.empty(len(truth), bool)
    with progress("Scoring") as report:
        for row, (probabilities, is_sure) in enumerate(answers):
            predicted[row], confidence[row], sure[row] = probabilities.argmax(), probabilities.max(), is_sure
            report(row / len(truth))
    right = predicted == truth
    return TestScores(
        **dict(scores_from(confusion_counts(truth, predicted, len(classes)), classes)),
        calibration_error=round(calibration_error(confidence, right), 4),
        sure_share=float(sure.mean()),
        sure_accuracy=float(right[sure].mean()) if sure.any() else None,
    )
