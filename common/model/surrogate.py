"""A small ridge regression that stands in for the model, where one is needed for every coalition of farms."""

import numpy as np

from . import readout
from .model import Model

WIDTH = 256
PENALTY = 30


def width(model: Model) -> int:
    return model.card.table.width if model.card.table else WIDTH


def penalty(model: Model) -> float:
    return max(model.card.table.penalty, 1) if model.card.table else PENALTY


def terms(model: Model, features: np.ndarray) -> np.ndarray:
    """A table's own, or a photo's standardised features, folded together with fixed signs."""
    if model.card.table:
        return features
    z = readout.standardised(model.weights, features)
    signs = np.where(np.arange(z.shape[1]) ** 2 * 0.6180339887 % 1 < 0.5, 1, -1).astype(np.float32)
    folds = np.pad(z * signs, ((0, 0), (0, -z.shape[1] % WIDTH))).reshape(len(z), -1, WIDTH)
    return folds.sum(axis=1) / np.sqrt(folds.shape[1])


def targets(model: Model, labels_or_numbers: np.ndarray) -> np.ndarray:
    """A column for each class, or one for the standardised number."""
    classes = len(model.card.classes)
    return np.eye(classes)[labels_or_numbers] if classes else labels_or_numbers[:, None]
