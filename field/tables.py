"""Using a table's model: predictions with their intervals, what-ifs, and scores."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..common.class_names import MAX_CLASSES, class_numbers, unknown_classes
from ..common.config.plan import Plan
from ..common.data.tables.column import Column
from ..common.data.tables.examples import read_table_for, rows_with
from ..common.data.tables.headings import heading_key
from ..common.data.tables.schema import Input, Schema
from ..common.data.tables.table import Table, read_table
from ..common.data.tables.terms import numbers_of, out_of_range, terms_of
from ..common.data.tables.values import date_of
from ..common.errors import UserError
from ..common.io.console import say
from ..common.io.hashing import short_hash
from ..common.metrics import regression
from ..common.metrics.calibration import log_softmax
from ..common.metrics.scores import RegressionScores, TestScores, finished_scores
from ..common.model.card import ModelCard
from ..common.model.model import Model
from ..common.model.surrogate import surrogate_of
from ..common.report.pages import figure
from ..common.testset import TestSet

Prediction = dict[str, Any]
"""One row's prediction, ready for JSON."""

STEPS = 11
MOST_WHAT_IFS = 1_000_000


def read_inputs(schema: Schema, path: Path) -> Table:
    """Read a table to predict on, and refuse one that lacks any of the schema's inputs."""
    table = read_table(path, [column.name for column in schema.inputs])
    for column in schema.inputs:
        table.column(column.name)  # Raises if the table lacks it.
    say(*table.notes)
    return table


def predict_rows(model: Model, table: Table) -> list[Prediction]:
    """Return a table model's prediction for each row."""
    schema = model.card.columns
    return predictions(model.card, model.logits(terms_of(table, schema.inputs)), out_of_range(table, schema.inputs))


def predictions(card: ModelCard, answers: np.ndarray, strange: dict[str, np.ndarray]) -> list[Prediction]:
    """Turn a table model's raw outputs into a prediction for each row.

    Args:
        card: The model's card.
        answers: For each row, the logits or the standardised number.
        strange: For each column, a mask of the rows that lie outside what the model learnt from.

    Returns:
        Records of `row`, `prediction` and `outside`. A class also has `confidence` and `probabilities`, and a number
        has its interval as `low` and `high`.
    """
    schema = card.columns
    records: list[Prediction] = [{"row": row + 1} for row in range(len(answers))]
    if card.classes:
        for record, probabilities in zip(records, _probabilities(card, answers).tolist(), strict=True):
            best = max(range(len(probabilities)), key=probabilities.__getitem__)
            record.update(
                prediction=card.classes[best],
                confidence=probabilities[best],
                probabilities=dict(zip(card.classes, probabilities, strict=True)),
            )
    else:
        values = schema.target.mean + schema.target.scale * answers[:, 0]
        for record, value in zip(records, values.tolist(), strict=True):
            low, high = (None, None) if schema.margin is None else (value - schema.margin, value + schema.margin)
            record.update(prediction=value, low=low, high=high)
    outside_columns: list[list[str]] = [[] for _ in records]
    for name, rows in strange.items():
        for row in np.flatnonzero(rows).tolist():
            outside_columns[row].append(name)
    return [record | {"outside": names} for record, names in zip(records, outside_columns, strict=True)]


def what_if(model: Model, table: Table, question: str) -> list[Prediction]:
    """Predict each row again for each of several values of one column.

    Args:
        model: The table model.
        table: The rows to vary.
        question: COLUMN, or COLUMN=FROM:TO, or COLUMN=FROM:TO:STEP. With COLUMN alone, the values are its categories,
            or span the range that the model learnt from.
    """
    name, _, range_text = question.partition("=")
    inputs = {heading_key(known.name): known for known in model.card.columns.inputs}
    if not (varied_input := inputs.get(heading_key(name))):
        names = ", ".join(known.name for known in inputs.values())
        raise UserError(f"The model does not read '{name}'. It reads: {names}.")
    values: list[Any] = (
        list(varied_input.levels)
        if varied_input.kind == "category" and not range_text
        else _what_if_values(varied_input, range_text)
    )
    if len(values) * len(table) > MOST_WHAT_IFS:
        raise UserError(f"That makes over {MOST_WHAT_IFS:,} answers. Give fewer rows, or larger steps.")
    rows = np.repeat(np.arange(len(table)), len(values))
    tried = values * len(table)
    if varied_input.kind == "category":
        column = Column(varied_input.name, "category", np.full(len(rows), np.nan), pl.Series(tried))
    else:
        column = Column(varied_input.name, varied_input.kind, np.array(tried))
    varied = table.take(rows)
    answers = predict_rows(model, replace(varied, columns=varied.columns | {heading_key(varied_input.name): column}))
    shown = [str(date_of(value)) for value in tried] if varied_input.kind == "date" else tried
    # The first "row" only puts that key before "value".
    return [
        {"row": 0, "value": value} | answer | {"row": row + 1}
        for answer, row, value in zip(answers, rows.tolist(), shown, strict=True)
    ]


def evaluate_rows(model: Model, table: Table) -> TestScores | RegressionScores:
    """Score a table model on the rows that have a target. A column that the table lacks counts as missing."""
    if lacking := [column.name for column in model.card.columns.inputs if not table.has(column.name)]:
        say(f"{table.path} lacks the columns {', '.join(lacking)}, which count as missing.")
    return score_outputs(model.card, model.logits(terms_of(table, model.card.columns.inputs)), table)


def table_test_set(path: Path, plan: Plan) -> TestSet:
    """Read a table as a `TestSet`, which scores models and gives the surrogate model its examples."""
    table = read_table_for(plan, path)
    table.column(plan.target or "")  # Raises if the table lacks it.

    def examples(model: Model) -> tuple[np.ndarray, np.ndarray]:
        rows, truth, _ = _truth(model.card, table)
        known = truth < len(model.card.classes) if model.card.classes else slice(None)
        terms = terms_of(table.take(rows[known]), model.card.columns.inputs)
        return terms, surrogate_of(model).targets(truth[known])

    return TestSet(partial(evaluate_rows, table=table), examples, short_hash(path.read_bytes()))


def score_outputs(card: ModelCard, answers: np.ndarray, table: Table) -> TestScores | RegressionScores:
    """Score a model's raw outputs, one for each row of the table. A class that the model lacks counts as a mistake."""
    rows, truth, classes = _truth(card, table)
    if not classes:
        return regression.regression_scores(regression.error_sums(answers[rows, 0], truth), card.columns.target)
    probabilities = _probabilities(card, answers[rows])
    return finished_scores(probabilities, probabilities.max(axis=1) >= card.calibration.sure_above, truth, classes)


def _truth(card: ModelCard, table: Table) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Return the rows with a target, their standardised values or class indices, and the classes with any new ones."""
    target = card.columns.target
    rows = rows_with(table, target.name, as_class=bool(card.classes))
    if not card.classes:
        return rows, (numbers_of(table, target)[rows] - target.mean) / target.scale, ()
    names, codes = table.column(target.name).take(rows).levels
    names = card.names_for(names)
    if len(names) > MAX_CLASSES or max(card.numbers(names)) < 0:
        raise UserError(f"The model knows {', '.join(card.classes)}, but {table.path} has {', '.join(names[:10])}.")
    classes = (*card.classes, *unknown_classes(names, card.classes))
    return rows, np.array(class_numbers(names, classes))[codes], classes


def format_prediction(prediction: Prediction) -> str:
    """Return a prediction as one line for the user."""
    if "error" in prediction:
        return f"row {prediction['row']}: {prediction['error']}"
    if "confidence" in prediction:
        answer = f"{prediction['prediction']} ({min(prediction['confidence'], 0.99):.0%})"
    else:
        interval = (
            "" if prediction["low"] is None else f" ({figure(prediction['low'], 4)} to {figure(prediction['high'], 4)})"
        )
        answer = figure(prediction["prediction"], 4) + interval
    value = prediction.get("value")
    at = "" if value is None else f", at {figure(value, 4) if isinstance(value, float) else value}"
    beyond = f", outside what was seen in {', '.join(prediction['outside'])}" if prediction["outside"] else ""
    return f"row {prediction['row']}{at}: {answer}{beyond}"


def prediction_rows(answers: list[Prediction]) -> Iterator[list[Any]]:
    """Yield predictions as the rows of a spreadsheet, with the header first."""
    flat = [
        {key: value for key, value in record.items() if key != "probabilities"}
        | {f"chance of {name}": probability for name, probability in record.get("probabilities", {}).items()}
        for record in answers
    ]
    header = list(dict.fromkeys(key for record in flat for key in record))
    yield header
    yield from (
        [", ".join(record.get(key, ())) if key == "outside" else record.get(key) for key in header] for record in flat
    )


def _probabilities(card: ModelCard, answers: np.ndarray) -> np.ndarray:
    return np.exp(log_softmax(answers / card.calibration.temperature))


def _what_if_values(column: Input, range_text: str) -> list[float]:
    """Return the numbers to try in a what-if. `range_text` is FROM:TO, FROM:TO:STEP or empty."""
    if not range_text:
        return np.linspace(*(column.seen or (column.mean - column.scale, column.mean + column.scale)), STEPS).tolist()
    try:
        first, last, *step = map(float, range_text.split(":"))
        count = int((last - first) / step[0] + 1e-9) + 1 if step else STEPS
        if (
            column.kind == "category"
            or len(step) > 1
            or not 0 < count <= MOST_WHAT_IFS
            or not np.isfinite(last - first)
        ):
            raise ValueError
    except ValueError, ZeroDivisionError, OverflowError:
        raise UserError(
            f"Write a number's range as {column.name}=FROM:TO or {column.name}=FROM:TO:STEP, and a category alone."
        ) from None
    return (first + step[0] * np.arange(count) if step else np.linspace(first, last, count)).tolist()
