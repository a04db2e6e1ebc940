"""The interface between a farm's replies and its data, whatever kind that is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from ..common.arrays import Arrays
from ..common.class_names import distinct_classes
from ..common.config.plan import Plan
from ..common.data.tables.schema import InputKind
from ..common.io.console import OnProgress, counted
from ..common.io.hashing import short_hash
from ..common.model.card import ModelCard
from ..common.model.model import Model
from ..common.privacy import policy_of
from ..common.protocol.request import Request
from ..strategies.local import Correction, Training

Handlers = Mapping[type[Request], Callable[[Any, Any], Any]]
"""For each type of request, the function that takes one and its `Context`, and returns the reply.

The reply is arrays for a `SumRequest`, the `reply_type` or None for any other `PlanRequest`, and else bytes or None.
"""


@dataclass(frozen=True)
class Split:
    """A farm's examples as row numbers, parted for training and scoring. Those of unknown classes are in neither."""

    labels: np.ndarray
    """Each example's place among the model's classes, or -1."""
    training: np.ndarray
    held_out: np.ndarray
    size: int = 0
    """The examples that are not held out, whatever their classes."""
    targets: np.ndarray | None = None
    """Each example's standardised number, where the model predicts one. The labels are then all 0."""

    @classmethod
    def by_rank(cls, labels: np.ndarray, ranks: np.ndarray, share: float, targets: np.ndarray | None = None) -> Self:
        """Hold out the examples whose `ranks`, which run from 0 to 1, are below `share`."""
        is_known = labels >= 0
        is_held_out = ranks < share
        training, held_out = (np.flatnonzero(is_known & part) for part in (~is_held_out, is_held_out))
        return cls(labels, training, held_out, int((~is_held_out).sum()), targets)

    @property
    def key(self) -> str:
        """A hash of the labels and the two parts."""
        return short_hash(b"/".join(part.tobytes() for part in (self.labels, self.training, self.held_out)))

    def class_counts(self, classes: int) -> np.ndarray:
        """Count the training examples of each class."""
        return np.bincount(self.labels[self.training], minlength=classes)

    def without(self, left_out: np.ndarray) -> Self:
        """Drop from both parts the examples for which `left_out` is true."""
        return replace(
            self, training=self.training[~left_out[self.training]], held_out=self.held_out[~left_out[self.held_out]]
        )


class Learner(Protocol):
    """A network that starts from a model, and trains on one farm's examples."""

    def load(self, arrays: Arrays) -> None:
        """Start from these arrays in place of the model's."""

    def train(
        self,
        split: Split,
        learning_rate: float,
        correction: Correction,
        rng: np.random.Generator,
        on_progress: OnProgress,
    ) -> Training:
        """Train for one round.

        Args:
            split: Its training examples are used.
            learning_rate: The round's rate. With 0, only the batch-norm statistics are measured.
            correction: What the strategy adds to each gradient.
            rng: The source of all randomness, so that a round can be repeated.
            on_progress: Is told of each step.
        """
        ...

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """Return the network's outputs for these examples, as it is now."""
        ...


class Task(ABC):
    """One kind of data on a farm: photos, or a table. `server.run.ServerTask` is its other half."""

    handlers: ClassVar[Handlers]
    """All the requests that the farm answers. The notice to the farm is made from them."""
    promise: ClassVar[str]
    """The first sentence of that notice, which says what stays on the farm."""

    labels: Sequence[str] = ()
    """Each example's class, as the farm spells it."""
    keys: Sequence[str] = ()
    """A hash of each example's content, where examples are recognised from run to run."""
    stamp: str = ""
    """A hash of the examples and their labels, which seeds the farm's training."""
    content_key: str = ""
    """A hash that changes with anything in the data that a reply could depend on."""

    @abstractmethod
    def prepare(self, plan: Plan) -> None:
        """Get ready for a plan. This comes before all else, and raises `DeclinedError` if the data does not fit."""

    @property
    def columns(self) -> Mapping[str, InputKind]:
        """The kind of each column that a model may read, by heading. Photos have none."""
        return {}

    def categories(self, heading: str) -> dict[str, int]:
        """Count the examples of each of a column's categories that may leave the farm."""
        return {}

    @abstractmethod
    def identities(self) -> np.ndarray:
        """Return a 64-bit hash of each example and its label, by which it is recognised in a later run."""

    @abstractmethod
    def keep_only(self, rows: np.ndarray) -> None:
        """Go on as if the farm had only these examples."""

    @abstractmethod
    def describe_run(self, card: ModelCard, plan: Plan) -> str:
        """Tell the farm's technician, in a sentence, what the run learns."""

    def describe_left_out(self, split: Split, plan: Plan) -> str:
        """Tell the farm's technician which of its classes the run lacks, if any."""
        if not (left_out := int((split.labels < 0).sum())):
            return ""
        names = ", ".join(distinct_classes(compress(self.labels, split.labels < 0)))
        line = f"Leaving out {counted(left_out, plan.noun)} of classes that this run lacks: {names}."
        if (fewest := policy_of(plan).min_class_examples) > 1 and not plan.classes:
            line += f" A class needs {fewest} {plan.noun}s among the farms that start the run."
        return line

    @abstractmethod
    def split(self, card: ModelCard, plan: Plan) -> Split:
        """Number the examples' classes as the model does, and hold some of them out."""

    @abstractmethod
    def originals(self) -> np.ndarray:
        """Return one row number for each example and all its copies."""

    @abstractmethod
    def features(self, model: Model, plan: Plan, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield, in batches, what `Model.logits` takes for these examples."""

    @abstractmethod
    def learner(self, model: Model, plan: Plan) -> Learner:
        """Build the network that a round trains."""
