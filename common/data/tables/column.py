"""One column of a table, and what kind of thing it holds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from .cells import MISSING
from .values import LARGEST, Mark, Parsed, date_of, dates_in, numbers_in

Kind = Literal["number", "date", "category", "empty"]

_HOW_TO_WRITE = {
    "number": (
        "Write one number of the column with other than three decimals, "
        "or save the file without separators of thousands"
    ),
    "date": "Write dates with the year first, as 2024-02-01",
}


@dataclass(frozen=True)
class Flaw:
    row: int
    """As a spreadsheet numbers it."""
    cell: str
    what: str


@dataclass(frozen=True, eq=False)
class Column:
    heading: str
    kind: Kind
    numbers: np.ndarray
    """Not a number where a cell is missing or is none. Dates are in years."""
    words: pl.Series | None = None
    """The cells that are not such numbers."""
    flaw: Flaw | None = None
    """The first cell that keeps the column from being read as its kind."""

    def take(self, rows: np.ndarray) -> "Column":
        return replace(self, numbers=self.numbers[rows], words=None if self.words is None else self.words.gather(rows))

    @cached_property
    def levels(self) -> tuple[list[str], np.ndarray]:
        """The distinct cells as text, with a missing one as "", and each row's place among them."""
        values, places = np.unique(self.numbers, return_inverse=True)
        names = [self._written(value) for value in values.tolist()]
        if self.words is not None:
            distinct = self.words.drop_nulls().unique().sort()
            ranks = self.words.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
            names, places = [*names, *distinct], np.where(ranks < 0, places, len(names) + ranks)
        used, places = np.unique(places, return_inverse=True)
        return [names[place] for place in used.tolist()], places

    def _written(self, value: float) -> str:
        if value != value:
            return ""
        # Names are compared without their dashes, which must not make -1 and 1 the same.
        return str(date_of(value)) if self.kind == "date" else "minus " * (value < 0) + f"{abs(value):.15g}"


def column_of(heading: str, cells: pl.Series, rows: np.ndarray, mark: Mark | None) -> Column:
    """`mark` is the table's decimal mark, if that is evident."""
    if mark == "." or (mark is None and not cells.str.contains(".", literal=True).any()):
        plain = cells.cast(pl.Float64, strict=False)
        if plain.null_count() == cells.null_count() < len(cells) and (plain.abs() < LARGEST).all():
            return Column(heading, "number", plain.to_numpy())
    cells = cells.str.strip_chars().str.strip_chars('"\0\u200b\ufeff')
    cells = cells.set(cells.str.contains(f"(?i)^({MISSING})$").fill_null(False), None)
    distinct, counts = cells.drop_nulls().alias("cell").value_counts().get_columns()
    if not len(distinct):
        return Column(heading, "empty", np.full(len(cells), np.nan))

    def is_most(parsed: Parsed) -> bool:
        return 2 * counts.filter(parsed.values.is_not_null()).sum() > counts.sum()

    parsed = numbers_in(distinct, mark)
    parsed = parsed._replace(values=parsed.values.set((parsed.values.abs() >= LARGEST).fill_null(False), None))
    kind: Kind = "number" if is_most(parsed) else "category"
    if kind == "category" and is_most(dates := dates_in(distinct.to_list())):
        kind, parsed = "date", dates
    numbers = cells.replace_strict(distinct, parsed.values, default=None, return_dtype=pl.Float64)
    words, flaw = cells.set(numbers.is_not_null(), None), None
    if kind != "category":
        ambiguous = cells.is_in(distinct.filter(parsed.ambiguous).implode()).fill_null(False)
        stray = words.is_not_null() & (words.str.to_lowercase() != "none")
        for wrong, what in (
            (ambiguous, f"can be read in two ways. {_HOW_TO_WRITE[kind]}"),
            (stray, f"is not a {kind}. Mend or empty the cell, or list the column in the plan's categories"),
        ):
            if wrong.any():
                flaw = Flaw(int(rows[at := wrong.arg_true()[0]]), cells[at], what)
    return Column(heading, kind, numbers.to_numpy(), words, flaw)
