"""Records as a farm's task."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from ...common.class_names import distinct_classes
from ...common.config.plan import Plan
from ...common.data.tables.examples import Examples, examples_in, read_for
from ...common.data.tables.schema import FOLDS, Input
from ...common.data.tables.table import Table
from ...common.data.tables.terms import terms_of
from ...common.errors import UserError
from ...common.io.console import say
from ...common.io.hashing import short_hash
from ...common.limits import MAX_EXAMPLES
from ...common.model.card import ModelCard
from ...common.model.model import Model
from ...common.protocol.messages import DatasetInfo
from ..consent import DeclinedError
from ..task import Learner, Split

ROWS_AT_ONCE = 20_000


class TableTask:
    """It knows its examples once a plan has named the target."""

    keys: Sequence[str] = ()
    examples: Examples

    def __init__(self, read: Callable[[Plan], Table], tell: Callable[..., None] = say) -> None:
        self.tell = tell
        self.labels: Sequence[str] = ()
        self.stamp = ""
        self._read = read
        self._plan: Plan | None = None
        self._terms: tuple[object, np.ndarray] = (None, np.empty(0))

    @classmethod
    def from_file(cls, path: Path) -> "TableTask":
        # A table's products are too narrow to gain from threads, which only spin where farms share a machine.
        threadpool_limits(1, "blas")
        return cls(lambda plan: read_for(plan, path))

    def prepare(self, plan: Plan) -> None:
        if not plan.target:
            raise DeclinedError(
                "The plan has no target, and so is for photos. This farm's file has no headings 'file' and 'label'."
            )
        if plan == self._plan:
            return
        try:
            self.examples = examples_in(self._read(plan), plan)
            if len(self.examples.table) > MAX_EXAMPLES:
                raise UserError(f"A farm may have {MAX_EXAMPLES:,} rows.")
        except UserError as error:
            raise unfit(error) from None
        self.tell(*self.examples.notes)
        self._plan, self.labels, self._terms = plan, self.examples.labels, (None, np.empty(0))
        self.stamp = short_hash(self.examples.fingerprints.tobytes())

    def holdings(self) -> DatasetInfo:
        classes = distinct_classes(set(self.labels) - {""})
        return DatasetInfo(examples=len(self.labels), classes=classes, columns=self.examples.inputs)

    def split(self, card: ModelCard, plan: Plan) -> Split:
        if card.classes:
            labels, targets = np.array(card.numbers(self.labels)), None
        else:
            labels, targets = np.zeros(len(self.labels), int), self.standardised(card.columns.target)
        return Split.by_lot(labels, self.examples.folds / FOLDS, 0.5 / FOLDS, targets)

    def originals(self) -> np.ndarray:
        return np.unique(self.examples.fingerprints, return_index=True)[1]

    def standardised(self, target: Input) -> np.ndarray:
        return (self.examples.table.numbers(self.examples.plan.target or "") - target.mean) / target.scale

    def terms(self, card: ModelCard) -> np.ndarray:
        inputs = [one.model_copy(update={"seen": None}) for one in card.columns.inputs]
        if inputs != self._terms[0]:
            self._terms = inputs, terms_of(self.examples.offered, inputs)
        return self._terms[1]

    def features(self, model: Model, plan: Plan, rows: np.ndarray) -> Iterator[np.ndarray]:
        terms = self.terms(model.card)
        return (terms[rows[start : start + ROWS_AT_ONCE]] for start in range(0, len(rows), ROWS_AT_ONCE))

    def learner(self, model: Model, plan: Plan) -> Learner:
        from .table_network import network_learner  # Importing PyTorch takes seconds.

        return network_learner(model, self.terms(model.card), plan)


def unfit(error: UserError) -> DeclinedError:
    """The cause may quote a cell, so the server is not told it."""
    return DeclinedError("Its table does not fit the plan, and its own log says why.", for_the_farm=str(error))
