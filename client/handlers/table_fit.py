"""A farm's parts of the sums that fit and score a table's model."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...common.arrays import Arrays
from ...common.data.tables.examples import Examples
from ...common.data.tables.schema import FOLDS, Input, Schema
from ...common.errors import BadMessageError
from ...common.metrics import regression
from ...common.metrics.gain import Gain
from ...common.metrics.review import review_counts
from ...common.metrics.scores import confusion_counts
from ...common.model import linear
from ...common.protocol.request import ModelRequest
from ...common.protocol.requests.scoring import ErrorsRequest
from ...common.protocol.requests.tables import GramRequest, LogisticSumsRequest, TableReviewRequest
from ..context import Context
from ..task import Handlers
from .scoring import model_logits
from .table_data import TableData
from .table_schema import offered_numbers

OTHER_UNITS = 1.7
FEWEST_TO_COMPARE = 5


class _SummedRows:
    """Those of a farm's rows that are in a sum, as the request's model reads them."""

    def __init__(self, request: ModelRequest, context: Context[TableData]) -> None:
        self.model, split = context.model_and_split(request)
        self.schema = self.model.card.columns
        rows = np.sort(np.concatenate([split.training, split.held_out]))
        chosen = slice(None) if len(rows) == len(split.labels) else rows  # A slice copies nothing.
        self.terms = context.task.terms(self.model.card)[chosen]
        self.folds = context.task.examples.folds[chosen]
        self.truth = (split.labels if split.targets is None else split.targets)[chosen]

    def grams(self) -> np.ndarray:
        """Return each fold's Gram matrix."""
        in_fold = (self.folds == fold for fold in range(FOLDS))
        return np.array([linear.gram_of(self.terms[rows], self.truth[rows]) for rows in in_fold])

    def held_out_outputs(self, fits: np.ndarray) -> np.ndarray:
        """Return each row's outputs from the fit that left its fold out."""
        every = self.terms @ fits[:, :, 1:].reshape(-1, self.terms.shape[1]).T + fits[:, :, 0].ravel()
        return every.reshape(len(every), *fits.shape[:2])[np.arange(len(every)), self.folds]

    def shape_of_fits(self, outputs: int) -> tuple[int, int, int]:
        """Return the shape of a fit without each fold and one with all."""
        return FOLDS + 1, outputs, self.schema.width + 1


def _grams(request: GramRequest, context: Context[TableData]) -> Arrays:
    return {"grams": linear.upper_triangle(_SummedRows(request, context).grams())}


def _logistic_sums(request: LogisticSumsRequest, context: Context[TableData]) -> Arrays:
    rows = _SummedRows(request, context)
    fits = _attached_fits(context, rows.shape_of_fits(rows.model.card.outputs - 1))
    return linear.logistic_sums(rows.terms, rows.truth, rows.folds, fits)


def _errors(request: ErrorsRequest, context: Context[TableData]) -> Arrays:
    model, split = context.model_and_sample(request)
    if split.targets is None:
        raise BadMessageError("it asks for the errors of a model that predicts classes")
    predicted = model_logits(context.task, model, request.plan, split.held_out)[:, 0]
    return regression.error_sums(predicted, split.targets[split.held_out])


def _review(request: TableReviewRequest, context: Context[TableData]) -> Arrays:
    rows = _SummedRows(request, context)
    context.task.tell(*_notices(context.task.examples, rows.schema, request.rows))
    if "fits" in context.attached:
        scored = slice(None)
        shared = rows.held_out_outputs(_attached_fits(context, rows.shape_of_fits(rows.model.card.outputs)))
    else:
        scored = rows.folds == 0
        shared = rows.model.logits(rows.terms)[scored]
    sums, gain = (_review_classes if rows.model.card.classes else _review_numbers)(rows, scored, shared)
    context.callbacks.on_gain(gain)
    ranges = [regression.range_counts(rows.terms[:, start]) for _, start in rows.schema.starts()]
    return sums | {"ranges": np.array(ranges)}


def _review_numbers(rows: _SummedRows, scored: slice | np.ndarray, shared: np.ndarray) -> tuple[Arrays, Gain]:
    """Sum the errors of the `shared` outputs for the `scored` rows, beside those of the farm's own ridge regression."""
    _, own_fits = linear.cross_validated_ridge(rows.grams(), 0)
    actual = rows.truth[scored]
    comparison = regression.comparison_sums(rows.held_out_outputs(own_fits)[scored, 0], shared[:, 0], actual)
    sums = regression.error_sums(shared[:, 0], actual) | {"comparison": comparison}
    return sums, regression.gain_from(comparison, rows.schema.target)


def _review_classes(rows: _SummedRows, scored: slice | np.ndarray, shared: np.ndarray) -> tuple[Arrays, Gain]:
    """Count the answers of the `shared` logits for the `scored` rows, beside those of the farm's own logistic fit."""
    card = rows.model.card
    own_sums = partial(linear.logistic_sums, rows.terms, rows.truth, rows.folds)
    shape = rows.shape_of_fits(card.outputs - 1)
    _, own_fits = linear.cross_validated_logistic(own_sums, shape, rows.schema.penalty, rough=True)
    truth = rows.truth[scored]
    alone = rows.held_out_outputs(own_fits)[scored].argmax(axis=1)
    counts = review_counts(shared / card.calibration.temperature, alone, truth)
    confusion = confusion_counts(truth, shared.argmax(axis=1), card.outputs)
    return counts | {"confusion": confusion}, Gain.from_counts(counts["outcomes"])


def _attached_fits(context: Context[TableData], shape: tuple[int, ...]) -> np.ndarray:
    if (fits := context.attached.get("fits", np.empty(0))).shape != shape:
        raise BadMessageError(f"the solver's weights have the shape {fits.shape}")
    return fits


def _notices(examples: Examples, schema: Schema, all_rows: int) -> Iterator[str]:
    """Point out the columns that this farm lacks, and those that it seems to have in other units."""
    if lacking := [column.name for column in schema.inputs if not examples.table.has(column.name)]:
        yield f"The other farms have the columns {', '.join(lacking)}, which count as missing here."
    for column in (schema.target, *schema.inputs):
        if column.kind == "number" and (notice := _unit_notice(offered_numbers(examples, column), column, all_rows)):
            yield notice


def _unit_notice(values: np.ndarray, column: Input, all_rows: int) -> str | None:
    """Warn if this farm's numbers are several times the other farms', and lie apart from theirs."""
    own = values[~np.isnan(values)]
    others = all_rows - len(own)
    if min(len(own), others) < FEWEST_TO_COMPARE:
        return None
    mean = (all_rows * column.mean - own.sum()) / others
    squares = (all_rows * column.scale**2 - np.square(own - column.mean).sum()) / others
    spread = np.sqrt(max(squares - (mean - column.mean) ** 2, 0))
    ratio = own.mean() / mean if mean else 1
    is_apart = abs(own.mean() - mean) > 2.5 * min(spread, own.std()) + 1e-9 and own.std() > 0
    # One farm in other units spoils the others' average for all, and widens its spread more than it moves it.
    is_odd_one = ratio > 1 or 1.2 * spread < abs(own.mean() - mean)
    if is_apart and is_odd_one and not 1 / OTHER_UNITS < ratio < OTHER_UNITS:
        return f"Is {column.name} in other units here? It averages {own.mean():.4g}, and {mean:.4g} on the other farms."
    return None


HANDLERS: Handlers = {
    GramRequest: _grams,
    LogisticSumsRequest: _logistic_sums,
    ErrorsRequest: _errors,
    TableReviewRequest: _review,
}
