"""What a farm needs from its data, whatever kind that is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ..common.arrays import Arrays
from ..common.config.plan import Plan
from ..common.io.console import OnProgress
from ..common.io.hashing import short_hash
from ..common.model.card import ModelCard
from ..common.model.model import Model
from ..common.protocol.messages import DatasetInfo
from ..strategies.local import Correction, Training


@dataclass(frozen=True)
class Split:
    """Row numbers. Rows of classes that the model does not have are in neither part."""

    labels: np.ndarray
    training: np.ndarray
    held_out: np.ndarray
    targets: np.ndarray | None = None
    """Standardised, where the model predicts a number. The labels are then all 0."""

    @classmethod
    def by_lot(cls, labels: np.ndarray, lots: np.ndarray, share: float, targets: np.ndarray | None = None) -> "Split":
        known, kept_back = labels >= 0, lots < share
        return cls(labels, np.flatnonzero(known & ~kept_back), np.flatnonzero(known & kept_back), targets)

    @property
    def key(self) -> str:
        return short_hash(b"/".join(part.tobytes() for part in (self.labels, self.training, self.held_out)))

    def counts(self, classes: int) -> np.ndarray:
        """Of the training rows."""
        return np.bincount(self.labels[self.training], minlength=classes)

    def without(self, left_out: np.ndarray) -> "Split":
        return replace(
            self, training=self.training[~left_out[self.training]], held_out=self.held_out[~left_out[self.held_out]]
        )


class Learner(Protocol):
    """A network that starts from a model."""

    def take(self, arrays: Arrays) -> None:
        """Start from these in place of the model's."""

    def train(
        self,
        split: Split,
        learning_rate: float,
        correction: Correction,
        rng: np.random.Generator,
        on_progress: OnProgress,
    ) -> Training: ...

    def logits(self, rows: np.ndarray) -> np.ndarray: ...


class Task(Protocol):
    labels: Sequence[str]
    keys: Sequence[str]
    """Each photo's content, hashed."""
    stamp: str
    """Changes when the examples do."""

    def prepare(self, plan: Plan) -> None:
        """Comes before all else, and raises `DeclinedError` if the data does not fit the plan."""

    def holdings(self) -> DatasetInfo: ...

    def split(self, card: ModelCard, plan: Plan) -> Split: ...

    def originals(self) -> np.ndarray:
        """One row for each example and all its copies."""
        ...

    def features(self, model: Model, plan: Plan, rows: np.ndarray) -> Iterator[np.ndarray]:
        """In batches."""
        ...

    def learner(self, model: Model, plan: Plan) -> Learner: ...
