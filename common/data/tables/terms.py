"""From a table to the numbers that a model reads."""

from collections.abc import Sequence

import numpy as np

from ...class_names import class_key, class_numbers
from .schema import Input
from .table import Table


def numbers_of(table: Table, one: Input) -> np.ndarray:
    """A column that the table lacks is missing in every row."""
    return table.numbers(one.name, one.kind) if table.has(one.name) else np.full(len(table), np.nan)


def levels_of(table: Table, heading: str) -> tuple[list[str], np.ndarray]:
    """Each category once, however it is spelt, and each row's place among them."""
    names, places = table.column(heading).levels if table.has(heading) else ([""], np.zeros(len(table), int))
    keys = [class_key(name).rstrip(".") for name in names]
    place_of = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    return list(place_of), np.array([place_of[key] for key in keys], int)[places]


def level_numbers(table: Table, one: Input) -> np.ndarray:
    """Each row's place among the input's levels, or -1."""
    names, places = levels_of(table, one.name)
    return np.array(class_numbers(names, one.levels), int)[places]


def terms_of(table: Table, inputs: Sequence[Input]) -> np.ndarray:
    """A row for each row."""
    terms, start = np.zeros((len(table), sum(one.width for one in inputs)), order="F"), 0
    for one in inputs:
        own, start = terms[:, start : start + one.width], start + one.width
        if one.kind == "category":
            own[:] = level_numbers(table, one)[:, None] == np.arange(one.width)
            continue
        values = numbers_of(table, one)
        own[:, 0] = (values - one.mean) / one.scale
        if one.kind == "date":
            own[:, 1], own[:, 2] = np.sin(2 * np.pi * values), np.cos(2 * np.pi * values)
        own[missing := np.isnan(values)] = 0
        if one.marks_missing:
            own[:, -1] = missing
    return terms


def outside(table: Table, inputs: Sequence[Input]) -> dict[str, np.ndarray]:
    """For each input, the rows whose cell is unlike any that the model learnt from."""
    found = {}
    for one in inputs:
        if one.kind == "category":
            found[one.name] = level_numbers(table, one) < 0
        elif one.seen:
            values = numbers_of(table, one)
            found[one.name] = (
                (values < one.seen[0]) | (values > one.seen[1]) | (np.isnan(values) & (not one.marks_missing))
            )
    return found
