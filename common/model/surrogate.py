"""The surrogate model: a small ridge regression that can be fitted for every coalition of farms, to value them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .model import Model
from .readout import ReadOut

PHOTO_WIDTH = 256
PHOTO_PENALTY = 30


@dataclass(frozen=True)
class Surrogate:
    """What the surrogate of one model reads and predicts."""

    width: int
    penalty: float
    terms: Callable[[np.ndarray], np.ndarray]
    """Takes a batch of the model's features to `width` terms for each example."""
    classes: int

    def targets(self, labels_or_numbers: np.ndarray) -> np.ndarray:
        """Return a one-hot column for each class, or one column for a standardised number."""
        return np.eye(self.classes)[labels_or_numbers] if self.classes else labels_or_numbers[:, None]


def surrogate_of(model: Model) -> Surrogate:
    """Return the surrogate, which reads a table's own terms, or a random projection of a photo's features."""
    classes = len(model.card.classes)
    if schema := model.card.table:
        return Surrogate(schema.width, max(schema.penalty, 1), np.asarray, classes)
    return Surrogate(PHOTO_WIDTH, PHOTO_PENALTY, partial(_projected, model.readout), classes)


def _projected(readout: ReadOut, features: np.ndarray) -> np.ndarray:
    """Add the standardised features up in `PHOTO_WIDTH` groups, with fixed pseudo-random signs."""
    z = readout.standardise(features)
    signs = np.where(np.arange(z.shape[1]) ** 2 * 0.6180339887 % 1 < 0.5, 1, -1).astype(np.float32)
    folds = np.pad(z * signs, ((0, 0), (0, -z.shape[1] % PHOTO_WIDTH))).reshape(len(z), -1, PHOTO_WIDTH)
    return folds.sum(axis=1) / np.sqrt(folds.shape[1])
