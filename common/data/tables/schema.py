"""How the farms have agreed to turn a table's columns into numbers. It is part of the model."""

from itertools import accumulate
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Heading = Annotated[str, StringConstraints(min_length=1, max_length=255)]
InputKind = Literal["number", "date", "category"]

FOLDS = 5
MAX_TERMS = 1000
MAX_LEVELS = 100
LONGEST_LEVEL = 40
"""In bytes."""
COVERAGE = 0.9


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: Heading
    kind: InputKind = "number"
    mean: float = 0
    scale: float = Field(default=1, gt=0)
    levels: tuple[str, ...] = Field(default=(), max_length=MAX_LEVELS)
    """Any other category, or none, has no term."""
    marks_missing: bool = False
    """Being missing has a term of its own, beside standing for the mean."""
    seen: tuple[float, float] | None = None

    @property
    def width(self) -> int:
        """A date also has the sine and cosine of its season."""
        return {"number": 1, "date": 3, "category": len(self.levels)}[self.kind] + self.marks_missing


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    target: Input
    inputs: tuple[Input, ...] = Field(max_length=2 * MAX_TERMS)
    penalty: float = 0
    margin: float | None = None
    """A prediction is within this of the truth for `COVERAGE` of held-out rows."""

    @property
    def width(self) -> int:
        return sum(one.width for one in self.inputs)

    def starts(self) -> list[tuple[Input, int]]:
        """Each input, with the place of its first term."""
        return list(zip(self.inputs, accumulate((one.width for one in self.inputs), initial=0), strict=False))
