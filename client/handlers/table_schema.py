"""A farm's parts of the sums that agree on a table's scales and inputs."""

import numpy as np

from ...common.arrays import Arrays
from ...common.data.tables.examples import Examples
from ...common.data.tables.headings import heading_key
from ...common.data.tables.schema import Input
from ...common.data.tables.terms import numbers_of
from ...common.metrics.leakage import filled, is_copy_in
from ...common.model.card import ModelCard
from ...common.model.linear import gram_of, upper_triangle
from ...common.protocol.requests.tables import (
    ColumnMomentsRequest,
    LeakageRequest,
)
from ..context import Context
from ..task import Handlers
from .table_data import TableData


def offered_numbers(examples: Examples, column: Input) -> np.ndarray:
    """Return the values of an input or of the target. A column that the farm withholds is missing in every row."""
    is_target = heading_key(column.name) == heading_key(examples.plan.target or "")
    return numbers_of(examples.table if is_target else examples.input_table, column)


def _column_moments(request: ColumnMomentsRequest, context: Context[TableData]) -> Arrays:
    sums: Arrays = {"present": np.zeros(len(request.inputs), np.int64)}
    for place, column in enumerate(request.inputs):
        z = (offered_numbers(context.task.examples, column) - column.mean) / column.scale
        z = z[~np.isnan(z)]
        sums["present"][place] = len(z)
        sums[str(place)] = np.array([z.sum(), z @ z if request.squares else np.abs(z).sum()]) / request.rows
    return sums


def _leakage(request: LeakageRequest, context: Context[TableData]) -> Arrays:
    card = ModelCard.of_table(request.table, request.classes, request.plan.aliases)
    split = context.task.split(card, request.plan)
    rows = np.concatenate([split.training, split.held_out])
    targets = np.eye(card.outputs)[split.labels[rows]] if split.targets is None else split.targets[rows]
    sums: Arrays = {"cells": np.zeros((len(request.table.inputs), 2), np.int64)}
    for place, (column, start) in enumerate(request.table.starts()):
        terms = context.task.terms(card)[rows, start : start + column.width]
        sums[str(place)] = upper_triangle(gram_of(terms, targets))
        sums["cells"][place, int(is_copy_in(column, terms, targets))] = filled(column, terms).sum()
    return sums


HANDLERS: Handlers = {
    ColumnMomentsRequest: _column_moments,
    LeakageRequest: _leakage,
}
