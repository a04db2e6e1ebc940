"""The description of one array in a summed reply. Quantization, checks and screening all read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Self

import numpy as np

from ..arrays import Shapes


class Honest(Flag):
    """What holds for every honest farm's part of an array. A robust plan shuts out a farm that breaks it."""

    SIMILAR_SIZE = auto()
    """For each example, it is about as large as other farms' parts."""
    SIMILAR_DIRECTION = auto()
    """It does not point against other farms' parts."""
    NON_NEGATIVE = auto()
    SIMILAR = SIMILAR_SIZE | SIMILAR_DIRECTION


@dataclass(frozen=True)
class ArraySpec:
    """What the server expects of one array."""

    shape: tuple[int, ...]
    bound: float
    """On each number of the total. If it proves too low, the sum is taken again."""
    step: float
    """The coarsest quantization that will do."""
    whole: bool = False
    """Its numbers are integers, and are summed exactly."""
    counted_axes: tuple[int, ...] | None = None
    """For counts: the axes along which each example is counted at most once."""
    honest: Honest = Honest(0)  # noqa: RUF009
    positive_along: np.ndarray | None = field(default=None, compare=False)
    """An array with which every honest farm's part has an inner product of zero or more."""

    @classmethod
    def of_integers(cls, shape: tuple[int, ...], bound: float) -> Self:
        """Describe whole numbers that are not counts of examples."""
        return cls(shape, bound, 1, whole=True)

    @classmethod
    def of_counts(cls, shape: tuple[int, ...], examples: int, axes: tuple[int, ...] | None = None) -> Self:
        """Describe counts of at most that many examples: over the whole array, or over `axes` for each other index."""
        return cls(shape, examples, 1, whole=True, counted_axes=tuple(range(len(shape))) if axes is None else axes)


ArraySpecs = Mapping[str, ArraySpec]


def shapes_of(specs: ArraySpecs) -> Shapes:
    """Return the shape of each array."""
    return {name: spec.shape for name, spec in specs.items()}
