"""The cooperative's own labelled examples, which no farm learns from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .metrics.scores import NumberScores, TestScores
from .model.model import Model


@dataclass(frozen=True)
class TestSet:
    scores: Callable[[Model], TestScores | NumberScores]
    examples: Callable[[Model], tuple[np.ndarray, np.ndarray]]
    """Their `stand_in.terms` and `stand_in.targets`. Those of a class that the model lacks are left out."""
    key: str
    """Tells this set from any other."""
