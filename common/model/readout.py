"""The read-out: a linear probe on standardised features and their magnitudes.

This is its one formula. Farms run it in NumPy, the rounds train it in PyTorch, and the ONNX export traces it. Where a
method takes `xp`, that is the library of its arrays.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Self

import numpy as np

from ..arrays import Shapes
from .tensor_group import Array, TensorGroup

SHARPNESS = 6
"""The factor that turns ridge scores, which run from about 0 to 1, into logits where no calibration says better."""
USUAL_MAGNITUDE = 0.75
"""Roughly the mean magnitude of a standardised feature. Subtracting it centres the magnitudes."""
VARIANCE_FLOOR = 1e-5
"""Keeps a feature that hardly varies from being blown up."""
FAR_BELOW = 1e9


@dataclass(frozen=True, eq=False)
class ReadOut(TensorGroup):
    """A linear probe. Until a solve has fitted its weights, it only standardises features."""

    PREFIX = "readout."

    mean: Array
    scale: Array
    weight: Array = None
    """A row for each class and a column for each term."""
    bias: Array = None
    """The class shares of the examples that it was fitted to."""
    local_weight: Array = None
    """One farm's correction to `weight`, from `farmfed adapt`."""
    local_classes: Array = None
    """1 for each class that this farm holds, and 0 for the others."""

    @classmethod
    def from_moments(cls, mean: np.ndarray, variance: np.ndarray, bias: np.ndarray | None = None) -> Self:
        """Make an unfitted read-out for features with this mean and variance."""
        return cls(mean, np.sqrt(np.maximum(variance, 0) + VARIANCE_FLOOR), bias=bias)

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.mean)

    @property
    def is_fitted(self) -> bool:
        """Whether a solve has given it weights."""
        return self.weight is not None

    @property
    def has_magnitudes(self) -> bool:
        """Whether it weighs the magnitudes too, as a last solve's read-out does and a first solve's does not."""
        return self.is_fitted and self.weight.shape[1:] == (2 * self.width,)

    def expected_shapes(self, classes: int) -> Shapes:
        """Return the shape that each of its arrays must have, by stored name."""
        width = np.size(self.mean)
        shapes = ReadOut((width,), (width,)).named()
        if self.is_fitted:
            terms = 2 * width if self.weight.shape[1:] == (2 * width,) else width
            shapes |= ReadOut(None, None, weight=(classes, terms), bias=(classes,)).named()
        if self.local_weight is not None:
            shapes |= ReadOut(None, None, local_weight=(classes, 2 * width), local_classes=(classes,)).named()
        return shapes

    def standardise(self, features: Array) -> Array:
        """Centre and scale features, which have a row for each example."""
        return (features - self.mean) / self.scale

    def terms(self, features: Array, *, magnitudes: bool, xp: ModuleType = np) -> Array:
        """Return what the weights multiply: the standardised features and then, if asked for, their magnitudes.

        With the magnitudes, a feature can count differently above and below its mean.
        """
        z = self.standardise(features)
        return xp.concat([z, abs(z) - USUAL_MAGNITUDE], 1) if magnitudes else z

    def scores(self, features: Array, xp: ModuleType = np) -> Array:
        """Return each example's score for each class, before any farm's correction."""
        return weighed(self.terms(features, magnitudes=self.has_magnitudes, xp=xp), self.weight) + self.bias

    def corrected(self, scores: Array, features: Array, xp: ModuleType = np) -> Array:
        """Apply the farm's correction, if there is one, to the shared model's `scores` for these features."""
        if self.local_weight is None:
            return scores
        correction = weighed(self.terms(features, magnitudes=True, xp=xp), self.local_weight)
        return reorder_held_classes(scores, correction, self.local_classes, xp)

    def slopes(self, features: Array, classes: Array, xp: ModuleType = np) -> Array:
        """Return the gradient of `scores` with respect to the features, for one class of each example."""
        rows = self.weight[classes]
        slopes = rows[:, : self.width]
        if self.has_magnitudes:
            slopes = slopes + rows[:, self.width :] * xp.sign(self.standardise(features))
        return slopes / self.scale

    def gram_product(
        self,
        directions: np.ndarray,
        batches: Iterable[tuple[np.ndarray, np.ndarray]],
        weights: np.ndarray,
        targets: np.ndarray | None = None,
    ) -> np.ndarray:
        """Multiply `directions` V by the Gram matrix of the examples' terms Z, without forming that matrix or Z.

        Args:
            directions: A row for each direction, and a column for each feature or each term.
            batches: Features, and their examples' row numbers in the next two.
            weights: How much each example counts.
            targets: Y, with a row for each example. If given, the result is the gradient of the squared error at
                V, which is (Z Vᵀ - Y)ᵀ Z.
        """
        # Moving the terms' scale and shift onto the directions halves a solve's time.
        parts = directions.reshape(len(directions), -1, self.width).swapaxes(0, 1)
        shifts = np.array([0, USUAL_MAGNITUDE], np.float32)[: len(parts)]
        scaled = np.ascontiguousarray((parts / self.scale).mT)
        offset = shifts @ parts.sum(axis=2)
        total = np.zeros(parts.shape, np.float32)
        score_sums = np.zeros(len(directions), np.float32)
        buffer: np.ndarray = np.empty((len(parts), 0, self.width), np.float32)
        for features, rows in batches:
            if len(rows) > len(buffer[0]):
                buffer = np.empty((len(parts), *features.shape), np.float32)
            deviations = buffer[:, : len(rows)]
            np.subtract(features, self.mean, out=deviations[0])
            np.abs(deviations[0], out=deviations[1:])
            scores = (deviations @ scaled).sum(axis=0) - offset
            if targets is not None:
                scores -= targets[rows]
            scores *= weights[rows, None]
            total += scores.T @ deviations
            score_sums += scores.sum(axis=0)
        total /= self.scale
        total -= np.outer(shifts, score_sums)[..., None]
        return total.swapaxes(0, 1).reshape(directions.shape)


def weighed(terms: Array, weight: Array) -> Array:
    """Return each example's weighted sum of terms, for each row of `weight`."""
    # With the weights on the left, the ONNX graph holds no second, transposed copy of them.
    return (weight @ terms.T).T


def reorder_held_classes(scores: Array, correction: Array, held: Array, xp: ModuleType = np) -> Array:
    """Add a farm's correction to the scores of the classes that it holds, keeping the best of them as high as it was.

    So a photo that the shared model gives to any other class keeps that class.

    Args:
        scores: The shared model's, with a row for each photo.
        correction: What the farm would add to them.
        held: 1 for each class that the farm holds, and 0 for the others.
        xp: The library of the arrays.
    """

    def best_held(values: Array) -> Array:
        return xp.amax(values - FAR_BELOW * (1 - held), 1)[:, None]

    return scores + held * (correction + best_held(scores) - best_held(scores + correction))
