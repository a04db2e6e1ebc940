"""A table of records as a farm's task."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from ...common.config.plan import Plan
from ...common.data.tables.examples import Examples, examples_in, read_table_for
from ...common.data.tables.headings import heading_key
from ...common.data.tables.personal import may_leave, why_sensitive
from ...common.data.tables.schema import FOLDS, InputKind
from ...common.data.tables.table import Table
from ...common.data.tables.terms import levels_of, numbers_of, terms_of
from ...common.errors import UserError
from ...common.io.console import say
from ...common.io.hashing import short_hash
from ...common.limits import MAX_EXAMPLES
from ...common.model.card import ModelCard
from ...common.model.model import Model
from ..consent import DeclinedError
from ..consent.approval import Approval
from ..consent.columns import approved_part
from ..handlers import SHARED_HANDLERS, table_fit, table_schema
from ..handlers.table_data import TableData
from ..task import Learner, Split

ROWS_AT_ONCE = 20_000


@contextmanager
def _declining_bad_cells() -> Iterator[None]:
    """Decline the request if the table does not fit it. The cause may quote a cell, so the server is not told it."""
    try:
        yield
    except UserError as error:
        message = "Its table does not fit the plan, and its own log says why."
        raise DeclinedError(message, for_the_farm=str(error)) from None


TABLE_HANDLERS = SHARED_HANDLERS | {
    request: _declining_bad_cells()(handler)
    for request, handler in {**table_schema.HANDLERS, **table_fit.HANDLERS}.items()
}


class TableTask(TableData):
    """A farm's records.

    Args:
        read: Returns the table, once a plan has named the columns to look for.
        tell: Takes lines for whoever runs the farm.
        is_approved: Tells by its heading whether a column may be used. By default all but the sensitive ones may.
    """

    handlers = TABLE_HANDLERS
    promise = "No row leaves this farm."

    def __init__(
        self,
        read: Callable[[Plan], Table],
        tell: Callable[..., None] = say,
        is_approved: Callable[[str], bool] = lambda heading: not why_sensitive(heading),
    ) -> None:
        self.tell = tell
        self._read = read
        self._is_approved = is_approved
        self._plan: Plan | None = None
        self._terms = lru_cache(1)(lambda inputs: terms_of(self.examples.input_table, inputs))

    @classmethod
    def from_file(cls, path: Path, tables: Sequence[Table], approval: Approval) -> Self:
        """Make the task of a farm whose process has nothing else to do, from the tables that its file has."""
        # A table's products are too narrow to gain from threads, which only spin where farms share a machine.
        threadpool_limits(1, "blas")

        def read(plan: Plan) -> Table:
            fitting = [table for table in tables if table.has(plan.target or "")]
            return fitting[0] if len(fitting) == 1 else read_table_for(plan, path)

        return cls(read, is_approved=lambda heading: approval.columns.get(heading_key(heading), False))

    def prepare(self, plan: Plan) -> None:
        if not plan.target:
            raise DeclinedError(
                "The plan has no target, and so is for photos. This farm's file has no headings 'file' and 'label'."
            )
        if plan == self._plan:
            return
        with _declining_bad_cells():
            self.examples = examples_in(approved_part(self._read(plan), plan, self._is_approved), plan)
            if len(self.examples.table) > MAX_EXAMPLES:
                raise UserError(f"A farm may have {MAX_EXAMPLES:,} rows.")
        self.tell(*self.examples.notes)
        self._load(self.examples)
        self._plan = plan

    def _load(self, examples: Examples) -> None:
        self.examples = examples
        self.labels = examples.labels
        self.stamp = short_hash(examples.fingerprints.tobytes())
        self.content_key = examples.content_key
        self._terms.cache_clear()

    @property
    def columns(self) -> dict[str, InputKind]:
        return self.examples.inputs

    def categories(self, heading: str) -> dict[str, int]:
        names, places = levels_of(self.examples.input_table, heading)
        counted = zip(names, np.bincount(places, minlength=len(names)).tolist(), strict=True)
        return {name: rows for name, rows in counted if rows and may_leave(name)}

    def identities(self) -> np.ndarray:
        return self.examples.fingerprints

    def keep_only(self, rows: np.ndarray) -> None:
        labels = [self.labels[row] for row in rows.tolist()]
        self._load(replace(self.examples, table=self.examples.table.take(rows), labels=labels))

    def describe_run(self, card: ModelCard, plan: Plan) -> str:
        inputs = ", ".join(column.name for column in card.columns.inputs)
        return f"Taking part in learning {card.columns.target.name} from: {inputs}."

    def split(self, card: ModelCard, plan: Plan) -> Split:
        """Hold out the first fold."""
        ranks = self.examples.folds / FOLDS
        if card.classes:
            return Split.by_rank(np.array(card.numbers(self.labels)), ranks, 0.5 / FOLDS)
        target = card.columns.target
        standardised = (numbers_of(self.examples.table, target) - target.mean) / target.scale
        return Split.by_rank(np.zeros(len(self.labels), int), ranks, 0.5 / FOLDS, standardised)

    def originals(self) -> np.ndarray:
        return np.unique(self.examples.fingerprints, return_index=True)[1]

    def terms(self, card: ModelCard) -> np.ndarray:
        # The ranges that were seen change no term, and so must not empty the cache.
        return self._terms(tuple(column.model_copy(update={"seen": None}) for column in card.columns.inputs))

    def features(self, model: Model, plan: Plan, rows: np.ndarray) -> Iterator[np.ndarray]:
        terms = self.terms(model.card)
        return (terms[rows[start : start + ROWS_AT_ONCE]] for start in range(0, len(rows), ROWS_AT_ONCE))

    def learner(self, model: Model, plan: Plan) -> Learner:
        from .table_network import network_learner  # Importing PyTorch takes seconds.

        return network_learner(model, self.terms(model.card), plan)
