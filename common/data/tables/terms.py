"""Encoding a table as the design matrix that a model reads. Each of its columns is called a term."""

from collections.abc import Sequence

import numpy as np

from ...class_names import class_key, class_numbers
from .schema import Input
from .table import Table


def numbers_of(table: Table, column: Input) -> np.ndarray:
    """Return an input's value in each row. A column that the table lacks is missing (NaN) in every row."""
    if not table.has(column.name):
        return np.full(len(table), np.nan)
    as_learnt = table if column.percent_is_fraction else table.only([column.name]).with_whole_percentages()
    return as_learnt.numbers(column.name, column.kind)


def levels_of(table: Table, heading: str) -> tuple[list[str], np.ndarray]:
    """Return a column's categories, each once however it is spelt, and each row's index among them."""
    names, codes = table.column(heading).levels if table.has(heading) else ([""], np.zeros(len(table), int))
    keys = [class_key(name).rstrip(".") for name in names]
    code_of = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    return list(code_of), np.array([code_of[key] for key in keys], int)[codes]


def level_numbers(table: Table, column: Input) -> np.ndarray:
    """Return each row's index among the input's levels, or -1."""
    names, codes = levels_of(table, column.name)
    return np.array(class_numbers(names, column.levels), int)[codes]


def terms_of(table: Table, inputs: Sequence[Input]) -> np.ndarray:
    """Return the design matrix: a row for each of the table's, and each input's terms side by side."""
    terms = np.zeros((len(table), sum(column.width for column in inputs)), order="F")
    start = 0
    for column in inputs:
        block = terms[:, start : start + column.width]
        start += column.width
        if column.kind == "category":
            block[:] = level_numbers(table, column)[:, None] == np.arange(column.width)
            continue
        values = numbers_of(table, column)
        block[:, 0] = (values - column.mean) / column.scale
        if column.kind == "date":
            block[:, 1] = np.sin(2 * np.pi * values)
            block[:, 2] = np.cos(2 * np.pi * values)
        missing = np.isnan(values)
        block[missing] = 0
        if column.marks_missing:
            block[:, -1] = missing
    return terms


def out_of_range(table: Table, inputs: Sequence[Input]) -> dict[str, np.ndarray]:
    """Return, by input, a mask of the rows whose cell is unlike any that the model learnt from."""
    masks = {}
    for column in inputs:
        if column.kind == "category":
            masks[column.name] = level_numbers(table, column) < 0
        elif column.seen:
            values = numbers_of(table, column)
            masks[column.name] = (
                (values < column.seen[0]) | (values > column.seen[1]) | (np.isnan(values) & (not column.marks_missing))
            )
    return masks
