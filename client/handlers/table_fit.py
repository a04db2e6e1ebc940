"""A farm's terms in the sums that fit and score a table's model."""

from collections.abc import Callable

import numpy as np

from ...common.arrays import Arrays
from ...common.data.tables.schema import FOLDS
from ...common.errors import BadMessageError
from ...common.metrics import regression
from ...common.metrics.gain import Gain
from ...common.metrics.review import review_counts
from ...common.metrics.scores import confusion_counts
from ...common.model import linear
from ...common.model.model import Model
from ...common.protocol import messages
from ..task import Split
from ..tasks.tables import TableTask
from .table_schema import unit_notices


class Rows:
    """Those of a farm's rows that are in a sum."""

    def __init__(self, task: TableTask, model: Model, split: Split) -> None:
        rows = np.sort(np.concatenate([split.training, split.held_out]))
        some = slice(None) if len(rows) == len(split.labels) else rows
        self.terms = task.terms(model.card)[some]
        self.folds = task.examples.folds[some]
        self.labels = split.labels[some]
        self.targets = None if split.targets is None else split.targets[some]

    def grams(self) -> np.ndarray:
        targets = self.labels if self.targets is None else self.targets
        return np.array(
            [linear.gram_of(self.terms[self.folds == fold], targets[self.folds == fold]) for fold in range(FOLDS)]
        )

    def held_out_answers(self, fits: np.ndarray) -> np.ndarray:
        """Each row's, from the fit that left its fold out."""
        every = self.terms @ fits[:, :, 1:].reshape(-1, self.terms.shape[1]).T + fits[:, :, 0].ravel()
        return every.reshape(len(every), *fits.shape[:2])[np.arange(len(every)), self.folds]


def part_of_sum(
    ask: messages.OfTable,
    task: TableTask,
    model: Model,
    split: Split,
    attached: Arrays,
    compared: Callable[[Gain], None],
) -> Arrays:
    rows, schema, outputs = Rows(task, model, split), model.card.columns, max(len(model.card.classes), 1)
    fits = attached.get("fits", np.empty(0))
    if isinstance(ask, messages.Gram):
        return {"grams": linear.upper_triangle(rows.grams())}
    if isinstance(ask, messages.Curvature):
        _require_shape(fits, (FOLDS + 1, outputs - 1, schema.width + 1))
        return linear.logistic_sums(rows.terms, rows.labels, rows.folds, fits)

    lacking = [one.name for one in schema.inputs if not task.examples.table.has(one.name)]
    task.tell(*[f"The other farms have the columns {', '.join(lacking)}, which count as missing here."] * bool(lacking))
    task.tell(*unit_notices(task.examples, [schema.target, *schema.inputs], ask.rows))
    if fits.size:
        _require_shape(fits, (FOLDS + 1, outputs, schema.width + 1))
    scored = slice(None) if fits.size else rows.folds == 0
    shared = (rows.held_out_answers(fits) if fits.size else model.logits(rows.terms))[scored]
    ranges = {"ranges": np.array([regression.range_counts(rows.terms[:, start]) for _, start in schema.starts()])}
    if rows.targets is not None:
        alone = rows.held_out_answers(linear.cross_validated_ridge(rows.grams(), 0)[1])[scored]
        actual = rows.targets[scored]
        rivalry = regression.comparison_sums(alone[:, 0], shared[:, 0], actual)
        compared(regression.gain_from(rivalry, schema.target))
        return ranges | regression.error_sums(shared[:, 0], actual) | {"rivalry": rivalry}

    def curvature(free: np.ndarray) -> Arrays:
        return linear.logistic_sums(rows.terms, rows.labels, rows.folds, free)

    own = linear.cross_validated_logistic(
        curvature, (FOLDS + 1, outputs - 1, schema.width + 1), schema.penalty, rough=True
    )[1]
    truth, alone = rows.labels[scored], rows.held_out_answers(own)[scored].argmax(axis=1)
    counts = review_counts(shared / model.card.calibration.temperature, alone, truth)
    compared(Gain.from_counts(counts["outcomes"]))
    return ranges | counts | {"confusion": confusion_counts(truth, shared.argmax(axis=1), outputs)}


def _require_shape(fits: np.ndarray, shape: tuple[int, ...]) -> None:
    if fits.shape != shape:
        raise BadMessageError(f"the solver's weights have the shape {fits.shape}")
