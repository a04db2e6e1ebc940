"""A farm's parts of the sums that agree on a table's scales and inputs."""

import numpy as np

from ...common.arrays import Arrays
from ...common.class_names import class_numbers, resolve_aliases
from ...common.data.tables.examples import Examples
from ...common.data.tables.headings import heading_key
from ...common.data.tables.schema import Input
from ...common.data.tables.terms import numbers_of
from ...common.metrics.leakage import copy_votes
from ...common.model.card import ModelCard
from ...common.protocol.requests.tables import (
    ColumnMomentsRequest,
    LeakageRequest,
)
from ..context import Context
from ..protection.table_rows import even_weights
from ..task import Handlers
from .table_data import TableData


def offered_numbers(examples: Examples, column: Input) -> np.ndarray:
    """Return the values of an input or of the target. A column that the farm withholds is missing in every row."""
    is_target = heading_key(column.name) == heading_key(examples.plan.target or "")
    return numbers_of(examples.table if is_target else examples.input_table, column)


def _column_moments(request: ColumnMomentsRequest, context: Context[TableData]) -> Arrays:
    task = context.task
    rows = slice(None)
    if request.classes:
        rows = np.array(class_numbers(resolve_aliases(task.labels, request.plan.aliases), request.classes)) >= 0
    weights = even_weights(context.blur(request), len(task.examples.keys[rows]))
    sums: Arrays = {"present": np.full(len(request.inputs) + 1, weights.sum())}
    for place, column in enumerate(request.inputs):
        z = (offered_numbers(task.examples, column)[rows] - column.mean) / column.scale
        is_missing = np.isnan(z)
        z[is_missing] = 0
        sums["present"][place] = weights[~is_missing].sum()
        sums[str(place)] = np.array([weights @ z, weights @ (z * z if request.squares else np.abs(z))]) / request.rows
    return sums


def _leakage(request: LeakageRequest, context: Context[TableData]) -> Arrays:
    card = ModelCard.of_table(request.table, request.classes, request.plan.aliases)
    split = context.task.split(card, request.plan)
    is_known = split.labels >= 0
    rows = slice(None) if is_known.all() else is_known  # A slice copies nothing.
    targets = np.eye(card.outputs)[split.labels[rows]] if split.targets is None else split.targets[rows]
    weights = even_weights(context.blur(request), len(targets))
    terms = context.task.terms(card)
    blocks = ((column, terms[rows, start : start + column.width]) for column, start in request.table.starts())
    return {"votes": np.array([copy_votes(column, block, targets, weights) for column, block in blocks], float)}


HANDLERS: Handlers = {
    ColumnMomentsRequest: _column_moments,
    LeakageRequest: _leakage,
}
