"""From a photo's features to a diagnosis: the read-out or the head, and the out-of-distribution detector."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Shapes
from .ood import DISTANCE_BINS, OodDetector, Regions
from .readout import ReadOut, weighed
from .tensor_group import Array, TensorGroup


@dataclass(frozen=True, eq=False)
class Head(TensorGroup):
    """The network's own linear layer, which reads only the last of the features."""

    PREFIX = "head."

    weight: Array
    bias: Array


CLASSIFIER_PREFIXES = (Head.PREFIX, ReadOut.PREFIX)
"""How the names begin of all arrays that come after the features."""


class Classification(NamedTuple):
    """What a classifier makes of a batch of photos."""

    probabilities: Array
    sure: Array
    novelty: Array
    """Above 1 for an unfamiliar photo, and not a number if the model cannot tell."""


@dataclass(frozen=True, eq=False)
class Classifier:
    """All of a photo model that follows the features. Where a method takes `xp`, that is the library of its arrays."""

    readout: ReadOut
    head: Head
    detector: OodDetector

    @classmethod
    def read(cls, weights: Mapping[str, Array]) -> Self:
        """Pick the classifier out of a model's weights, without copying."""
        return cls(ReadOut.read(weights), Head.read(weights), OodDetector.read(weights))

    def expected_shapes(self, classes: int) -> Shapes:
        """Return the shape that each of its arrays must have, by stored name. The network checks the head's weight."""
        head = Head(None, (classes,)).named()
        detector = self.detector.expected_shapes(classes, np.size(self.readout.mean))
        return {**head, **self.readout.expected_shapes(classes), **detector}

    def logits(self, features: Array, xp: ModuleType = np) -> Array:
        """Score each class for each photo: by the read-out if one was fitted, and else by the head."""
        if self.readout.is_fitted:
            scores = self.readout.scores(features, xp)
        else:
            scores = weighed(features[:, -int(self.head.weight.shape[1]) :], self.head.weight) + self.head.bias
        return self.readout.corrected(scores, features, xp)

    def slopes(self, features: Array, classes: Array, xp: ModuleType = np) -> Array:
        """Return how one class's shared score changes with each feature that it reads, for each photo."""
        return self.readout.slopes(features, classes, xp) if self.readout.is_fitted else self.head.weight[classes]

    def classify(self, features: Array, temperature: float, sure_above: float, xp: ModuleType = np) -> Classification:
        """Diagnose photos. An answer is sure if the photo is familiar and its confidence is at least `sure_above`."""
        scores = self.logits(features, xp) / temperature
        odds = xp.exp(scores - xp.amax(scores, 1)[:, None])
        probabilities = odds / odds.sum(1)[:, None]
        if self.detector.is_fitted:
            novelty = self.detector.novelty(features, self.readout, scores.argmax(1), xp)
        else:
            novelty = features[:, 0] * float("nan")
        return Classification(probabilities, (xp.amax(probabilities, 1) >= sure_above) & (novelty <= 1), novelty)

    def distance_counts(self, region: Regions, batches: Iterable[np.ndarray]) -> np.ndarray:
        """Return a histogram of photos' distances from one region, for each class that is answered."""
        counts = np.zeros((len(self.head.bias), len(DISTANCE_BINS)), np.int64)
        for features in batches:
            distances = region.distances(features, self.readout)[0]
            np.add.at(counts, (self.logits(features).argmax(axis=1), np.searchsorted(DISTANCE_BINS[:-1], distances)), 1)
        return counts
