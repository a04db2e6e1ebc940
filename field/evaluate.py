"""Scoring a model on labelled photos."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..common.class_names import class_numbers, unknown_classes
from ..common.data.images.catalogue import Photo, dataset_key, pixels_of
from ..common.errors import UserError
from ..common.io.cache import Cache
from ..common.io.console import progress, say
from ..common.metrics.scores import TestScores, finished_scores
from ..common.model.card import ModelCard
from ..common.model.model import Model
from ..common.model.onnx.inference import OnnxModel
from ..common.model.surrogate import surrogate_of
from ..common.parallel import in_parallel
from ..common.testset import TestSet


def evaluate(model: OnnxModel, photos: Sequence[Photo]) -> TestScores:
    """Score an ONNX model on labelled photos. Photos of a class that the model lacks count as mistakes."""
    size = model.card.preprocessing.image_size
    outputs = in_parallel(lambda photo: model(pixels_of(photo, size, None)), photos)
    return _scores(model.card, photos, ((output.probabilities, output.sure) for output in outputs))


def evaluate_cached(model: Model, photos: Sequence[Photo], cache: Cache) -> TestScores:
    """Score a model as `evaluate` does, but from cached features, for photos that are scored run after run."""
    from ..common.data.images.features import FeatureExtractor  # Importing PyTorch takes seconds.

    diagnoses = (model.classify(features)[:2] for features in FeatureExtractor(model, cache).features(photos))
    return _scores(model.card, photos, (pair for batch in diagnoses for pair in zip(*batch, strict=True)))


def photo_test_set(photos: Sequence[Photo], cache: Cache, copies_left_out: int | None = None) -> TestSet:
    """Return labelled photos as a `TestSet`, which scores models and gives the surrogate model its examples.

    Args:
        photos: The photos to score on.
        cache: Keeps their features.
        copies_left_out: How many more there were that farms have too, or None if the farms' photos cannot be seen.
    """

    def scores(model: Model) -> TestScores:
        return evaluate_cached(model, photos, cache).model_copy(update={"copies_left_out": copies_left_out})

    def examples(model: Model) -> tuple[np.ndarray, np.ndarray]:
        from ..common.data.images.features import FeatureExtractor

        labels = np.array(model.card.numbers(labels_for(model.card, photos)))
        surrogate = surrogate_of(model)
        terms = FeatureExtractor(model, cache).each(photos, surrogate.terms)
        return terms[labels >= 0], surrogate.targets(labels[labels >= 0])

    return TestSet(scores, examples, dataset_key([photos]))


def labels_for(card: ModelCard, photos: Sequence[Photo]) -> list[str]:
    """Return the photos' labels under the model's names, or raise a `UserError` if it knows none of them."""
    labels = card.names_for([photo.label for photo in photos])
    if max(class_numbers(labels, card.classes)) < 0:
        unknown = ", ".join(unknown_classes(labels, card.classes))
        raise UserError(f"The model knows {', '.join(card.classes)}, but the photos are labelled {unknown}.")
    return labels


def _scores(card: ModelCard, photos: Sequence[Photo], predictions: Iterable[tuple[np.ndarray, np.bool_]]) -> TestScores:
    """Score `predictions`, which yields each photo's probabilities and whether the model is sure."""
    labels = labels_for(card, photos)
    if unknown := unknown_classes(labels, card.classes):
        say(f"The model does not know {', '.join(unknown)}, so those photos count as mistakes.")
    rows = []
    with progress("Scoring") as on_progress:
        for prediction in predictions:
            rows.append(prediction)
            on_progress(len(rows) / len(photos))
    probabilities, sure = map(np.array, zip(*rows, strict=True))
    classes = (*card.classes, *unknown)
    return finished_scores(probabilities, sure, np.array(class_numbers(labels, classes)), classes)
