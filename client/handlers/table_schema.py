"""A farm's parts of the sums that agree on a table's scales, categories and inputs."""

from collections.abc import Iterator

import numpy as np

from ...common.arrays import Arrays
from ...common.data.tables.examples import Examples, hash64
from ...common.data.tables.headings import heading_key
from ...common.data.tables.personal import may_leave
from ...common.data.tables.schema import LONGEST_LEVEL, Input
from ...common.data.tables.terms import levels_of, numbers_of
from ...common.metrics.leakage import filled, is_copy_in
from ...common.model.card import ModelCard
from ...common.model.linear import gram_of, upper_triangle
from ...common.protocol.requests.tables import (
    HASH_BYTES,
    CategoryCountsRequest,
    CategoryNamesRequest,
    CategoryRequest,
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


def _category_counts(request: CategoryCountsRequest, context: Context[TableData]) -> Arrays:
    arrays = {}
    for heading, prefixes in request.prefixes.items():
        counts = arrays[request.array_name(heading)] = np.zeros((len(prefixes), 256, 2), np.int64)
        for place, name, rows in _matching(request, context, heading, request.known_bytes):
            cell = counts[place, _digest(name)[request.known_bytes]]
            cell[0] += rows
            cell[1] = 1
    return arrays


def _category_names(request: CategoryNamesRequest, context: Context[TableData]) -> Arrays:
    arrays = {}
    for heading, hashes in request.prefixes.items():
        names = arrays[request.array_name(heading)] = np.zeros((len(hashes), LONGEST_LEVEL + 1), np.int64)
        for place, name, _ in _matching(request, context, heading, HASH_BYTES):
            names[place] += [1, *name.encode().ljust(LONGEST_LEVEL, b"\0")]
    return arrays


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


def _matching(
    request: CategoryRequest, context: Context[TableData], heading: str, known_bytes: int
) -> Iterator[tuple[int, str, int]]:
    """Yield each category that may leave the farm and has one of the prefixes: that one's place, its name and rows."""
    examples = context.task.examples
    if not examples.input_table.has(heading):
        return
    place_of = {prefix: place for place, prefix in enumerate(request.prefixes[heading])}
    names, places = levels_of(examples.table, heading)
    for name, rows in zip(names, np.bincount(places, minlength=len(names)), strict=True):
        if rows and may_leave(name) and (place := place_of.get(_digest(name)[:known_bytes].hex())) is not None:
            yield place, name, rows


def _digest(name: str) -> bytes:
    return hash64(name).to_bytes(8)


HANDLERS: Handlers = {
    ColumnMomentsRequest: _column_moments,
    CategoryCountsRequest: _category_counts,
    CategoryNamesRequest: _category_names,
    LeakageRequest: _leakage,
}
