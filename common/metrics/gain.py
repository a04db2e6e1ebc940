"""Comparing the shared model with the models that farms would have learnt alone."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from .scores import confusion_counts


class Gain(BaseModel):
    """The shared model's score beside that of each farm's own model, on the same held-out examples."""

    measure: Literal["accuracy", "rmse"] = "accuracy"
    examples: int
    alone: float
    shared: float
    is_clear: bool
    """Whether the difference is beyond chance, at 95%."""

    @staticmethod
    def counts(right_alone: np.ndarray, right_shared: np.ndarray) -> np.ndarray:
        """Count the examples in a 2 x 2 table, by whether the farm's own model (row) and the shared one are right."""
        return confusion_counts(right_alone.astype(int), right_shared.astype(int), 2)

    @classmethod
    def from_counts(cls, counts: np.ndarray) -> Self:
        """Compare the two accuracies, from a table that `counts` gave or a sum of such tables."""
        examples = int(counts.sum())
        won = int(counts[0, 1])
        lost = int(counts[1, 0])
        alone = float(counts[1].sum() / max(examples, 1))
        shared = float(counts[:, 1].sum() / max(examples, 1))
        # McNemar's test, with the continuity correction.
        return cls(
            examples=examples, alone=alone, shared=shared, is_clear=abs(won - lost) - 1 > 1.96 * math.sqrt(won + lost)
        )

    def describe(self, noun: str) -> str:
        """Return the comparison as text for the user. `noun` names one example, such as "photo" or "row"."""
        doubt = "" if self.is_clear else f" With so few {noun}s that could be chance."
        if self.measure == "rmse":
            return (
                f"the shared model's RMSE is {self.shared:.4g} on {self.examples:,} held-out {noun}s, "
                f"and that of a model learnt alone {self.alone:.4g}.{doubt}"
            )
        return (
            f"the shared model is right about {self.shared:.1%} of {self.examples:,} held-out {noun}s, "
            f"and a model learnt alone about {self.alone:.1%}.{doubt}"
        )
