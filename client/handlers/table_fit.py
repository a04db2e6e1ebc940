"""A farm's parts of the sums that fit and score a table's model."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...common.arrays import Arrays
from ...common.data.tables.examples import Examples
from ...common.data.tables.schema import FOLDS, Input, Schema
from ...common.errors import BadMessageError
from ...common.io.hashing import short_hash
from ...common.metrics import regression
from ...common.metrics.gain import Gain
from ...common.metrics.leverage import stands_out, stands_out_locally
from ...common.metrics.ranges import marks_passed
from ...common.metrics.regression import Rows
from ...common.metrics.review import review_counts
from ...common.metrics.scores import confusion_counts
from ...common.model import linear
from ...common.model.card import ModelCard
from ...common.model.linear import logistic
from ...common.model.model import Model
from ...common.protocol.request import ModelRequest
from ...common.protocol.requests.scoring import ErrorsRequest
from ...common.protocol.requests.tables import (
    FoldGramsRequest,
    FoldSizesRequest,
    FoldsRequest,
    GramRequest,
    LevelCountsRequest,
    LeverageRequest,
    LogisticGradientRequest,
    LogisticSumsRequest,
    TableReviewRequest,
    TotalRequest,
)
from ..context import Context
from ..protection.table_rows import TableRows, even_weights
from ..task import Handlers
from .table_data import TableData
from .table_schema import offered_numbers

OTHER_UNITS = 1.7
FEWEST_TO_COMPARE = 5
# The parts that have a blur of their own.
ALL_ROWS, ALL_FOLDS, FIRST_FOLD = "all rows", "all folds", "first fold"


def _model_and_rows(request: ModelRequest, context: Context[TableData]) -> tuple[Model, TableRows]:
    """Return the request's model, and the farm's exact rows of the classes that it knows."""
    model, split = context.model_and_split(request)
    examples = context.task.examples
    is_known = split.labels >= 0
    known = slice(None) if is_known.all() else is_known  # A slice copies nothing.
    targets = np.empty((len(is_known), 0)) if split.targets is None else split.targets[:, None]
    arrays = context.task.terms(model.card), split.labels, targets, examples.folds, examples.keys
    return model, TableRows(model.card.columns, *(array[known] for array in arrays))


def _total_rows(request: TotalRequest, context: Context[TableData]) -> tuple[Model, TableRows]:
    model, rows = _model_and_rows(request, context)
    return model, rows.blurred(context.blur(request, ALL_ROWS if request.blurred else ""))


def _gram(request: GramRequest, context: Context[TableData]) -> Arrays:
    return {"gram": linear.upper_triangle(_total_rows(request, context)[1].gram())}


def _fold_sizes(request: FoldSizesRequest, context: Context[TableData]) -> Arrays:
    _, rows = _model_and_rows(request, context)
    return {"sizes": np.bincount(rows.folds, even_weights(context.blur(request), len(rows.folds)), FOLDS)}


def _blurred_folds(rows: TableRows, request: FoldsRequest, context: Context[TableData]) -> TableRows:
    # Other sizes get other noise, since the same noise at two strengths could be subtracted.
    return rows.blurred(context.blur(request, f"{ALL_FOLDS} {request.fold_sizes}"), request.fold_sizes)


def _fold_grams(request: FoldGramsRequest, context: Context[TableData]) -> Arrays:
    rows = _blurred_folds(_model_and_rows(request, context)[1], request, context)
    return {"grams": linear.upper_triangle(rows.fold_grams())}


def _logistic_gradient(request: LogisticGradientRequest, context: Context[TableData]) -> Arrays:
    model, rows = _total_rows(request, context)
    fit = _attached(context, "fit", (model.card.outputs - 1, rows.schema.width + 1))
    return logistic.logistic_gradient(rows.terms, rows.labels, fit, rows.weights)


def _logistic_sums(request: LogisticSumsRequest, context: Context[TableData]) -> Arrays:
    model, rows = _model_and_rows(request, context)
    fits = _attached(context, "fits", (FOLDS, model.card.outputs - 1, rows.schema.width + 1))
    learnt = _blurred_folds(rows, request, context)
    sums = logistic.logistic_sums(learnt.terms, rows.labels, rows.folds, fits, learnt.weights)
    # The folds' jitter would favour too high a penalty. So the held-out loss is a total over all folds, with its blur.
    scored = rows.blurred(context.blur(request, ALL_ROWS))
    logits = scored.held_out_outputs(logistic.contrasts(model.card.outputs) @ fits)
    sums["losses"][:, 1] = logistic.log_loss(logits, rows.labels, scored.weights) / FOLDS
    return sums


def _leverage(request: LeverageRequest, context: Context[TableData]) -> Arrays:
    objects = bool(context.cohort_number(request.plan, request.cohort)) or _has_exposed_row(request, context)
    return {"objects": _on_any_farm(np.array(objects), request, context)}


def _has_exposed_row(request: LeverageRequest, context: Context[TableData]) -> bool:
    _, rows = _model_and_rows(request, context)
    columns = np.hstack([rows.terms, rows.targets])
    if "whitening" not in context.attached:
        return stands_out_locally(columns)
    whitening = _attached(context, "whitening", (columns.shape[1] + 1,) * 2)
    return stands_out(columns, whitening, context.cohort(request).roster.examples)


def _on_any_farm(holds: np.ndarray, request: LeverageRequest | TableReviewRequest, context: Context) -> np.ndarray:
    """Blind truth values, so that their total shows only whether each holds on some farm."""
    about = f"{request.kind} {request.model} {holds.shape} {short_hash(context.payload)}"
    return context.cohort(request).blinder(about).threshold_part(holds.astype(np.int64), 1)


def _level_counts(request: LevelCountsRequest, context: Context[TableData]) -> Arrays:
    _, rows = _model_and_rows(request, context)
    is_counted = context.blur(request).counted(rows.labels)
    counts = {}
    for place, (column, start) in enumerate(rows.schema.starts()):
        if column.levels:
            levels = is_counted @ rows.terms[:, start : start + column.width]
            counts[str(place)] = np.array([is_counted.sum() - levels.sum(), *levels], np.int64)
    return counts


def _errors(request: ErrorsRequest, context: Context[TableData]) -> Arrays:
    model, rows = _model_and_rows(request, context)
    if model.card.classes:
        raise BadMessageError("it asks for the errors of a model that predicts classes")
    blur = context.blur(request, FIRST_FOLD)
    scored = rows.folds == 0
    predicted = model.logits(rows.terms[scored])[:, 0]
    weights = even_weights(blur, len(predicted))
    return regression.error_sums(predicted, rows.targets[scored, 0], weights, blur.counted(rows.labels)[scored])


def _review(request: TableReviewRequest, context: Context[TableData]) -> Arrays:
    model, rows = _model_and_rows(request, context)
    context.task.tell(*_notices(context.task.examples, rows.schema, request.rows))
    scored, part = slice(None), ""
    if "fits" in context.attached:
        shared = rows.held_out_outputs(_attached(context, "fits", (FOLDS, model.card.outputs, rows.schema.width + 1)))
    elif request.leverage is not None:
        shared = rows.targets - (rows.targets - model.logits(rows.terms)) / (1 - request.leverage)
    else:
        scored, part = rows.folds == 0, FIRST_FOLD
        shared = model.logits(rows.terms[scored])
    blur = context.blur(request, part)
    counted = blur.counted(rows.labels)[scored]
    if model.card.classes:
        sums, gain = _review_classes(model.card, rows, scored, shared, counted)
    else:
        actual, weights = rows.targets[scored, 0], even_weights(blur, len(shared))
        alone = _own_ridge(rows, by_folds=request.leverage is None)[scored]
        comparison = regression.comparison_sums(alone, shared[:, 0], actual, weights)
        sums = regression.error_sums(shared[:, 0], actual, weights, counted) | {"comparison": comparison}
        gain = regression.gain_from(comparison, rows.schema.target)
    context.callbacks.on_gain(gain)
    if passed := [marks_passed(rows.terms[:, start], request.rows) for _, start in rows.schema.ranged()]:
        sums["ranges"] = _on_any_farm(np.array(passed), request, context)
    return sums


def _own_ridge(rows: TableRows, *, by_folds: bool) -> np.ndarray:
    """Predict each row by the farm's own ridge regression, fitted without the row's fold or without the row."""
    if by_folds:
        return rows.held_out_outputs(linear.cross_validated_ridge(rows.fold_grams(), 0)[1])[:, 0]
    return linear.leave_one_out(rows.terms, rows.targets[:, 0])


def _review_classes(
    card: ModelCard, rows: TableRows, scored: Rows, shared: np.ndarray, counted: np.ndarray
) -> tuple[Arrays, Gain]:
    """Count the answers of the `shared` logits for the `scored` rows, beside those of the farm's own logistic fit."""
    own_sums = partial(logistic.logistic_sums, rows.terms, rows.labels, rows.folds)
    shape = FOLDS, card.outputs - 1, rows.schema.width + 1
    own = logistic.cross_validated_logistic(own_sums, shape, rows.schema.penalty)
    truth = rows.labels[scored]
    alone = rows.held_out_outputs(own.weights)[scored].argmax(axis=1)
    answers = shared.argmax(axis=1)
    counts = review_counts(shared[counted] / card.calibration.temperature, alone[counted], truth[counted])
    confusion = confusion_counts(truth[counted], answers[counted], card.outputs)
    return counts | {"confusion": confusion}, Gain.from_counts(Gain.counts(alone == truth, answers == truth))


def _attached(context: Context[TableData], name: str, shape: tuple[int, ...]) -> np.ndarray:
    if (array := context.attached.get(name, np.empty(0))).shape != shape:
        raise BadMessageError(f"the solver's weights have the shape {array.shape}")
    return array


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
    GramRequest: _gram,
    FoldSizesRequest: _fold_sizes,
    FoldGramsRequest: _fold_grams,
    LeverageRequest: _leverage,
    LevelCountsRequest: _level_counts,
    LogisticGradientRequest: _logistic_gradient,
    LogisticSumsRequest: _logistic_sums,
    ErrorsRequest: _errors,
    TableReviewRequest: _review,
}
