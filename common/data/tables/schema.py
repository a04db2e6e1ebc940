"""The encoding of a table's columns as numbers that the farms have agreed on. It is part of the model."""

import math
from itertools import accumulate
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Heading = Annotated[str, StringConstraints(min_length=1, max_length=255)]
InputKind = Literal["number", "date", "category"]

FOLDS = 5
JITTER = 1.0
"""A blurred sum, over all rows or over a fold, has the noise of this many rows in each term."""
LASTING_JITTER = 1 / 3
"""The share of that noise that is the same in every run."""
MAX_TERMS = 1000
"""A term is one column of the design matrix. An input has one or more."""
MAX_LEVELS = 100
LONGEST_LEVEL = 40
"""The most bytes in a category's name."""
COVERAGE = 0.9
"""The share of rows that a prediction interval is to cover."""


def rounding_noise(mean: float) -> float:
    """Return the spread that floating point alone can give equal numbers. A column varies only if it has more."""
    return max(4 * math.ulp(mean), 1e-30)


class Input(BaseModel):
    """How one column is encoded: a standardised number, a date with its season, or one-hot categories."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: Heading
    kind: InputKind = "number"
    mean: float = 0
    scale: float = Field(default=1, gt=0)
    levels: tuple[str, ...] = Field(default=(), max_length=MAX_LEVELS)
    """The categories that are one-hot encoded. Any other category, or none, has no term."""
    marks_missing: bool = False
    """Whether a missing value, besides being imputed with the mean, has an indicator term."""
    seen: tuple[float, float] | None = None
    """The range of values that the model learnt from."""
    percent_is_fraction: bool = False
    """Whether the text `12%` is 0.12. Models stored in format 1 lack this, and learnt from it as 12."""

    @property
    def width(self) -> int:
        """The number of terms that the column becomes. A date also has the sine and cosine of its season."""
        return {"number": 1, "date": 3, "category": len(self.levels)}[self.kind] + self.marks_missing


class Schema(BaseModel):
    """The encoding of a table model's target and of all its inputs."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    target: Input
    inputs: tuple[Input, ...] = Field(max_length=2 * MAX_TERMS)
    penalty: float = 0
    """The ridge penalty of the fit."""
    margin: float | None = None
    """A prediction is within this of the truth for `COVERAGE` of held-out rows."""

    @property
    def width(self) -> int:
        """The number of terms of all the inputs together."""
        return sum(column.width for column in self.inputs)

    def term_names(self) -> list[str]:
        """Name each term by its column, and by its category or its place among the column's terms."""
        return [f"{column.name}: {term}" for column in self.inputs for term in column.levels or range(column.width)]

    def starts(self) -> list[tuple[Input, int]]:
        """Return each input with the index of its first term."""
        return list(zip(self.inputs, accumulate((column.width for column in self.inputs), initial=0), strict=False))

    def ranged(self) -> list[tuple[Input, int]]:
        """Do as `starts`, for the inputs that have a range: the numbers and the dates."""
        return [(column, start) for column, start in self.starts() if column.kind != "category"]
