"""The corruptions that a plan can apply to virtual farms."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..class_names import ClassName


class Trouble(BaseModel):
    """One corruption of a simulation's data or training, and the farms that it affects."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    kind: Literal["wrong-labels", "blurred", "noisy", "dark", "copies", "no-training", "rare-class"]
    farms: tuple[str, ...] = ()
    """The affected farms, by name."""
    largest: int = Field(default=0, ge=0)
    """How many of the largest farms are affected."""
    smallest: int = Field(default=0, ge=0)
    """How many of the smallest farms are affected."""
    share: float = Field(default=1, ge=0, le=1)
    """The share of each farm's examples that is affected, or of a rare class's that is left."""
    of: ClassName | None = None
    """The only class that is affected."""
    to: ClassName | None = None
    """The wrong label, which is otherwise drawn at random."""
    times: int = Field(default=10, ge=1, le=100)
    """How many of each example a copying farm has."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not (self.farms or self.largest or self.smallest):
            raise ValueError("a trouble needs farms, largest or smallest")
        if self.kind == "rare-class" and not self.of:
            raise ValueError('a rare class is named with of = "CLASS"')
        return self
