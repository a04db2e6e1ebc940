"""The results of valuing the farms, as they stand under `contributions` in a run's summary."""

from typing import Literal

from pydantic import BaseModel


class Contribution(BaseModel):
    """What one farm added to the model, and the evidence on whether it does harm."""

    value: float
    """The farm's Shapley value."""
    error: float
    """Half the 95% interval, where the value is sampled."""
    by_class: dict[str, float]
    """The value in parts, one for each class."""
    distinct_examples: int
    score_with: float
    """The score of all farms together, on the test set or else on the other farms' held-out examples."""
    score_without: float
    """The same without this farm."""
    misfit: float
    """The error of the other farms' surrogate model on this farm's examples, over the median farm's."""
    likely_harmful: bool
    idle_rounds: int = 0


class Contributions(BaseModel):
    """Every farm's contribution, and how it was measured.

    The scores are the surrogate model's. The values add up to `score` less `score_of_nobody`.
    """

    measure: Literal["accuracy", "r2"]
    scored_on: Literal["test", "held-out"]
    is_exact: bool
    score: float
    score_of_nobody: float
    farms: dict[str, Contribution]
