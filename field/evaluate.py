"""Scoring a model on labelled photos."""

from collections.abc import Sequence

import numpy as np

from ..common.cache import Cache
from ..common.classes import class_numbers, unknown_classes
from ..common.console import progress, say
from ..common.errors import UserError
from ..common.metrics import Scores, confusion_counts, scores_from
from ..common.model.file import Model
from ..common.photos.catalogue import Photo
from ..common.photos.features import Extractor


def evaluate(model: Model, photos: Sequence[Photo], cache: Cache | None = None) -> Scores:
    """Photos of a class that the model lacks count as mistakes."""
    known, labels = model.card.classes, [photo.label for photo in photos]
    unknown = unknown_classes(labels, known)
    classes = (*known, *unknown)
    truth = np.array(class_numbers(labels, classes))
    if truth.min() >= len(known):
        raise UserError(f"The model knows {', '.join(known)}, but the folders are named {', '.join(unknown)}.")
    if unknown:
        say(f"The model does not know {', '.join(unknown)}, so those photos count as mistakes.")
    predicted: list[int] = []
    with progress("Scoring") as report:
        for features in Extractor(model, cache).features(photos):
            predicted += model.logits(features).argmax(axis=1).tolist()
            report(len(predicted) / len(photos))
    return scores_from(confusion_counts(truth, np.array(predicted), len(classes)), classes)
