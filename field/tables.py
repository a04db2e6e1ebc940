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
from ..common.data.tables.cells import heading_key
from ..common.data.tables.column import Column
from ..common.data.tables.examples import read_for, rows_with
from ..common.data.tables.schema import Input, Schema
from ..common.data.tables.table import Table, read_table
from ..common.data.tables.terms import outside, terms_of
from ..common.data.tables.values import date_of
from ..common.errors import UserError
from ..common.io.console import say
from ..common.io.hashing import short_hash
from ..common.metrics import regression
from ..common.metrics.calibration import log_softmax
from ..common.metrics.scores import NumberScores, TestScores, finished_scores
from ..common.model import surrogate
from ..common.model.card import ModelCard
from ..common.model.model import Model
from ..common.report.pages import figure
from ..common.testset import TestSet

Prediction = dict[str, Any]

STEPS = 11
MOST_WHAT_IFS = 1_000_000


def rows_for(schema: Schema, path: Path) -> Table:
    table = read_table(path, [one.name for one in schema.inputs])
    for one in schema.inputs:
        table.column(one.name)
    say(*table.notes)
    return table


def predict_rows(model: Model, table: Table) -> list[Prediction]:
    schema = model.card.columns
    return predictions(model.card, model.logits(terms_of(table, schema.inputs)), outside(table, schema.inputs))


def predictions(card: ModelCard, answers: np.ndarray, strange: dict[str, np.ndarray]) -> list[Prediction]:
    """`strange` has, for each column, the rows that lie outside what was seen."""
    schema = card.columns
    found: list[Prediction] = [{"row": row + 1} for row in range(len(answers))]
    if card.classes:
        for one, chances in zip(found, _probabilities(card, answers).tolist(), strict=True):
            best = max(range(len(chances)), key=chances.__getitem__)
            one.update(
                prediction=card.classes[best],
                confidence=chances[best],
                probabilities=dict(zip(card.classes, chances, strict=True)),
            )
    else:
        for one, value in zip(found, (schema.target.mean + schema.target.scale * answers[:, 0]).tolist(), strict=True):
            low, high = (None, None) if schema.margin is None else (value - schema.margin, value + schema.margin)
            one.update(prediction=value, low=low, high=high)
    beyond: list[list[str]] = [[] for _ in found]
    for name, rows in strange.items():
        for row in np.flatnonzero(rows).tolist():
            beyond[row].append(name)
    return [one | {"outside": names} for one, names in zip(found, beyond, strict=True)]


def what_if(model: Model, table: Table, question: str) -> list[Prediction]:
    """Each row again for each value of one column. `question` is COLUMN, or COLUMN=FROM:TO, or COLUMN=FROM:TO:STEP."""
    name, _, stretch = question.partition("=")
    inputs = {heading_key(one.name): one for one in model.card.columns.inputs}
    if not (one := inputs.get(heading_key(name))):
        raise UserError(
            f"The model does not read '{name}'. It reads: {', '.join(one.name for one in inputs.values())}."
        )
    values: list[Any] = list(one.levels) if one.kind == "category" and not stretch else _values(one, stretch)
    if len(values) * len(table) > MOST_WHAT_IFS:
        raise UserError(f"That makes over {MOST_WHAT_IFS:,} answers. Give fewer rows, or larger steps.")
    rows, tried = np.repeat(np.arange(len(table)), len(values)), values * len(table)
    if one.kind == "category":
        column = Column(one.name, "category", np.full(len(rows), np.nan), pl.Series(tried))
    else:
        column = Column(one.name, one.kind, np.array(tried))
    varied = table.take(rows)
    answers = predict_rows(model, replace(varied, columns=varied.columns | {heading_key(one.name): column}))
    shown = [str(date_of(value)) for value in tried] if one.kind == "date" else tried
    return [
        {"row": 0, "value": value} | answer | {"row": row + 1}
        for answer, row, value in zip(answers, rows.tolist(), shown, strict=True)
    ]


def evaluate_rows(model: Model, table: Table) -> TestScores | NumberScores:
    if lacking := [one.name for one in model.card.columns.inputs if not table.has(one.name)]:
        say(f"{table.path} lacks the columns {', '.join(lacking)}, which count as missing.")
    return scores_of(model.card, model.logits(terms_of(table, model.card.columns.inputs)), table)


def table_test_set(path: Path, plan: Plan) -> TestSet:
    table = read_for(plan, path)
    table.column(plan.target or "")

    def examples(model: Model) -> tuple[np.ndarray, np.ndarray]:
        rows, truth, _ = _truth(model.card, table)
        known = truth < len(model.card.classes) if model.card.classes else slice(None)
        return terms_of(table.take(rows[known]), model.card.columns.inputs), surrogate.targets(model, truth[known])

    return TestSet(partial(evaluate_rows, table=table), examples, short_hash(path.read_bytes()))


def scores_of(card: ModelCard, answers: np.ndarray, table: Table) -> TestScores | NumberScores:
    """A class that the model lacks counts as a mistake."""
    rows, truth, classes = _truth(card, table)
    if not classes:
        return regression.number_scores(regression.error_sums(answers[rows, 0], truth), card.columns.target)
    chances = _probabilities(card, answers[rows])
    return finished_scores(chances, chances.max(axis=1) >= card.calibration.sure_above, truth, classes)


def _truth(card: ModelCard, table: Table) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """The rows that have a target, its standardised value or its class's place, and the classes with any new ones."""
    target = card.columns.target
    rows = rows_with(table, target.name, as_class=bool(card.classes))
    if not card.classes:
        return rows, (table.numbers(target.name)[rows] - target.mean) / target.scale, ()
    names, places = table.column(target.name).take(rows).levels
    names = card.names_for(names)
    if len(names) > MAX_CLASSES or max(card.numbers(names)) < 0:
        raise UserError(f"The model knows {', '.join(card.classes)}, but {table.path} has {', '.join(names[:10])}.")
    classes = (*card.classes, *unknown_classes(names, card.classes))
    return rows, np.array(class_numbers(names, classes))[places], classes


def told(one: Prediction) -> str:
    if "error" in one:
        return f"row {one['row']}: {one['error']}"
    if "confidence" in one:
        answer = f"{one['prediction']} ({min(one['confidence'], 0.99):.0%})"
    else:
        interval = "" if one["low"] is None else f" ({figure(one['low'], 4)} to {figure(one['high'], 4)})"
        answer = figure(one["prediction"], 4) + interval
    value = one.get("value")
    at = "" if value is None else f", at {figure(value, 4) if isinstance(value, float) else value}"
    beyond = f", outside what was seen in {', '.join(one['outside'])}" if one["outside"] else ""
    return f"row {one['row']}{at}: {answer}{beyond}"


def as_rows(answers: list[Prediction]) -> Iterator[list[Any]]:
    flat = [
        {key: value for key, value in one.items() if key != "probabilities"}
        | {f"chance of {name}": p for name, p in one.get("probabilities", {}).items()}
        for one in answers
    ]
    header = list(dict.fromkeys(key for one in flat for key in one))
    yield header
    yield from ([", ".join(one.get(key, ())) if key == "outside" else one.get(key) for key in header] for one in flat)


def _probabilities(card: ModelCard, answers: np.ndarray) -> np.ndarray:
    return np.exp(log_softmax(answers / card.calibration.temperature))


def _values(one: Input, stretch: str) -> list[float]:
    if not stretch:
        return np.linspace(*(one.seen or (one.mean - one.scale, one.mean + one.scale)), STEPS).tolist()
    try:
        first, last, *step = map(float, stretch.split(":"))
        count = int((last - first) / step[0] + 1e-9) + 1 if step else STEPS
        if one.kind == "category" or len(step) > 1 or not 0 < count <= MOST_WHAT_IFS or not np.isfinite(last - first):
            raise ValueError
    except (ValueError, ZeroDivisionError, OverflowError):
        raise UserError(
            f"Write a number's range as {one.name}=FROM:TO or {one.name}=FROM:TO:STEP, and a category alone."
        ) from None
    return (first + step[0] * np.arange(count) if step else np.linspace(first, last, count)).tolist()
