"""Finding photos that look like another class than their own, by a linear probe that has not seen them."""

from collections.abc import Sequence

import numpy as np

from ...common.class_names import class_numbers, distinct_classes
from ...common.config.plan import Plan
from ...common.data.images.catalogue import Photo
from ...common.data.images.features import FeatureExtractor
from ...common.io.cache import Cache
from ...common.model.model import Model
from ...common.model.network.pretrained import card_for, fresh_layers, pretrained_backbone
from ..crossfit import MOST_ROWS, DesignMatrix, cross_fit

# A cautious fit, which has not learnt the other wrong labels.
PENALTY = 5000
MARGIN = 0.3
FEWEST_OF_A_CLASS = 10


def wrong_labels(photos: Sequence[Photo], pictures: np.ndarray, cache: Cache) -> list[tuple[Photo, str]]:
    """Return the photos whose label is likely to be wrong, the likeliest first, with the class that each looks like.

    Args:
        photos: The labelled photos.
        pictures: Their `picture_hashes`, so that a photo is not judged by its own copies.
        cache: Keeps the photos' features.
    """
    classes = distinct_classes(photo.label for photo in photos)
    if len(classes) < 2:
        return []
    labels = np.array(class_numbers([photo.label for photo in photos], classes))
    extractor = FeatureExtractor(_quick_recipe_model(classes), cache)
    suspects = []
    for rows in np.array_split(np.argsort(pictures), -(-len(photos) // MOST_ROWS)):
        terms = DesignMatrix(extractor.each([photos[row] for row in rows]), magnitudes=False)
        targets = np.eye(len(classes))[labels[rows]]
        shares = targets.mean(axis=0)
        scores = shares + cross_fit(terms, targets - shares, pictures[rows], PENALTY).held_out
        margins = scores.max(axis=1) - (scores * targets).sum(axis=1)
        # Every photo of a rare class looks like something else.
        suspect = (margins > MARGIN) & (targets @ targets.sum(axis=0) >= FEWEST_OF_A_CLASS)
        suspects += zip(-margins[suspect], rows[suspect], scores[suspect].argmax(axis=1), strict=True)
    return [(photos[row], classes[other]) for _, row, other in sorted(suspects)]


def _quick_recipe_model(classes: tuple[str, ...]) -> Model:
    """Return the model that the `quick` recipe starts from, so that the features are cached for such a run."""
    plan = Plan(recipe="quick")
    card = card_for(plan, classes)
    return Model(card, pretrained_backbone(plan) | fresh_layers(card))
