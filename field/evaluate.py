"""Scoring a model on labelled photos."""

from collections.abc import Sequence

import numpy as np

from ..common.cache import Cache
from ..common.classes import class_numbers, distinct_classes
from ..common.console import counted, progress, say
from ..common.errors import UserError
from ..common.metrics import Scores, confusion_counts, scores_from
from ..common.model.file import Model
from ..common.photos.catalogue import Photo
from ..common.photos.features import Extractor


def evaluate(model: Model, photos: Sequence[Photo], cache: Cache | None = None) -> Scores:
    """Photos of a class that the model lacks count as mistakes."""
    known, labels = model.card.classes, [photo.label for photo in photos]
    unknown = [label for label, number in zip(labels, class_numbers(labels, known), strict=True) if number < 0]
    names = distinct_classes(unknown)
    if len(unknown) == len(photos):
        raise UserError(f"The model knows {', '.join(known)}, but the folders are named {', '.join(names)}.")
    if unknown:
        say(f"The model does not know {', '.join(names)}, so it is wrong on {counted(len(unknown), 'photo')} at least.")
    predicted: list[int] = []
    with progress("Scoring") as report:
        for features in Extractor(model, cache).features(photos):
            predicted += model.logits(features).argmax(axis=1).tolist()
            report(len(predicted) / len(photos))
    classes = (*known, *names)
    truth = np.array(class_numbers(labels, classes))
    return scores_from(confusion_counts(truth, np.array(predicted), len(classes)), classes)
