"""The cooperative's own labelled examples, on which a run scores its model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .metrics.scores import RegressionScores, TestScores
from .model.model import Model


@dataclass(frozen=True)
class TestSet:
    """What a run needs from a test set, whether of photos or of rows."""

    scores: Callable[[Model], TestScores | RegressionScores]
    examples: Callable[[Model], tuple[np.ndarray, np.ndarray]]
    """Returns the surrogate's terms and targets. Examples of a class that the model lacks are left out."""
    key: str
    """A hash that tells this set from any other."""
