"""Parsing one column of a table as numbers, dates or categories."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from .missing import MISSING, NO_NUMBER, missing_code
from .values import LARGEST, DecimalMark, ParsedCells, are_percentages, date_of, dates_in, numbers_in

ColumnKind = Literal["number", "date", "category", "empty"]

_NO_VALUE = f"^({NO_NUMBER}|(?i:none))$"
_HOW_TO_WRITE = {
    "number": (
        "Write one number of the column with other than three decimals, "
        "or save the file without separators of thousands"
    ),
    "date": "Write dates with the year first, as 2024-02-01",
}


@dataclass(frozen=True)
class BadCell:
    """A cell that is ambiguous, or is not of its column's kind."""

    row: int
    """The row's number, among the table's `rows`."""
    cell: str
    problem: str
    """Ends a sentence about the cell, and gives the remedy."""


@dataclass(frozen=True, eq=False)
class Column:
    """The parsed cells under one heading."""

    heading: str
    kind: ColumnKind
    numbers: np.ndarray
    """Each cell's value, with dates in years. It is NaN where a cell is missing or cannot be parsed."""
    words: pl.Series | None = None
    """The text of the cells that could not be parsed, and null for the others."""
    bad_cell: BadCell | None = None
    """The first cell that keeps the column from being read as its kind."""
    codes: tuple[float, ...] = ()
    """The numbers, such as -999, that were taken for missing values."""
    has_percent_signs: bool = False

    @property
    def has_values(self) -> bool:
        """Whether any cell holds more than a mark for a missing number."""
        return any(name and not re.fullmatch(_NO_VALUE, name) for name in self.levels[0])

    def take(self, rows: np.ndarray) -> Column:
        """Return the column with only the rows at these indices."""
        return replace(self, numbers=self.numbers[rows], words=None if self.words is None else self.words.gather(rows))

    @cached_property
    def levels(self) -> tuple[list[str], np.ndarray]:
        """The distinct cells as text, with a missing one as "", and each row's index among them."""
        values, codes = np.unique(self.numbers, return_inverse=True)
        names = [self._level_name(value) for value in values.tolist()]
        if self.words is not None:
            distinct = self.words.drop_nulls().unique().sort()
            ranks = self.words.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
            codes = np.where(ranks < 0, codes, len(names) + ranks)
            names = [*names, *distinct]
        used, codes = np.unique(codes, return_inverse=True)
        return [names[code] for code in used.tolist()], codes

    def _level_name(self, value: float) -> str:
        if value != value:
            return ""
        if self.kind == "date":
            return str(date_of(value))
        # Names are compared without their dashes, which must not make -1 and 1 the same.
        sign = "minus " if value < 0 else ""
        return f"{sign}{abs(value):.15g}"


def column_of(heading: str, cells: pl.Series, rows: np.ndarray, mark: DecimalMark | None) -> Column:
    """Parse a column's text as numbers or dates if most of its cells are such, and otherwise as categories.

    Args:
        heading: The column's name, as written.
        cells: Its text, with null for an empty cell.
        rows: Each cell's row number in the spreadsheet, for messages.
        mark: The table's decimal mark, if that is evident.
    """
    column = _parsed(heading, cells, rows, mark)
    if (code := missing_code(column.numbers)) is None:
        return column
    column = column_of(heading, cells.set(pl.Series(column.numbers == code), None), rows, mark)
    return replace(column, codes=(code, *column.codes))


def _parsed(heading: str, cells: pl.Series, rows: np.ndarray, mark: DecimalMark | None) -> Column:
    if mark == "." or (mark is None and not cells.str.contains(".", literal=True).any()):
        plain = cells.cast(pl.Float64, strict=False)
        if plain.null_count() == cells.null_count() < len(cells) and (plain.abs() < LARGEST).all():
            return Column(heading, "number", plain.to_numpy())
    cells = cells.str.strip_chars().str.strip_chars('"\0\u200b\ufeff')
    counted = cells.drop_nulls().alias("cell").value_counts()
    is_missing = counted["cell"].str.contains(f"(?i)^({MISSING})$")
    cells = cells.set(cells.is_in(counted["cell"].filter(is_missing).implode()).fill_null(False), None)
    distinct, counts = counted.filter(~is_missing).get_columns()
    if not len(distinct):
        return Column(heading, "empty", np.full(len(cells), np.nan))

    counts = counts.set(distinct.str.contains(f"^({NO_NUMBER})$"), 0)

    def covers_most_cells(parsed: ParsedCells) -> bool:
        return 2 * counts.filter(parsed.values.is_not_null()).sum() > counts.sum()

    parsed = numbers_in(distinct, mark)
    parsed = parsed._replace(values=parsed.values.set((parsed.values.abs() >= LARGEST).fill_null(False), None))
    kind: ColumnKind = "number" if covers_most_cells(parsed) else "category"
    if kind == "category" and covers_most_cells(dates := dates_in(distinct.to_list())):
        kind = "date"
        parsed = dates
    numbers = cells.replace_strict(distinct, parsed.values, default=None, return_dtype=pl.Float64)
    words = cells.set(numbers.is_not_null(), None)
    percentages = distinct.filter(are_percentages(distinct) & parsed.values.is_not_null())
    bad_cell = None
    if kind != "category":
        ambiguous = cells.is_in(distinct.filter(parsed.ambiguous).implode()).fill_null(False)
        stray = words.is_not_null() & ~words.str.contains(_NO_VALUE)
        unsigned = (numbers.abs() > 1) & ~are_percentages(cells) if len(percentages) else pl.Series([False])
        for wrong, problem in (
            (unsigned, "has no percent sign, unlike others. Write the sign in all of the column's cells, or in none"),
            (ambiguous, f"can be read in two ways. {_HOW_TO_WRITE[kind]}"),
            (stray, f"is not a {kind}. Mend or empty the cell, or list the column in the plan's categories"),
        ):
            if wrong.any():
                first = wrong.arg_true()[0]
                bad_cell = BadCell(int(rows[first]), cells[first], problem)
    return Column(heading, kind, numbers.to_numpy(), words, bad_cell, has_percent_signs=len(percentages) > 0)
