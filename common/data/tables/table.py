"""A farm's records, from a CSV file or a workbook."""

import difflib
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from ...errors import UserError
from ...io.console import counted
from ...parallel import in_parallel
from .cells import MISSING, ROWS_ABOVE_HEADER, Reading, heading_key, readings
from .column import Column, column_of
from .values import Mark, decimal_mark

MAX_COLUMNS = 2000
ROWS_FOR_MARK = 500
FOOTER_ROWS = 10
_NUMBER = re.compile(r"\W*\d")
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum(me)?|gesamt|mean|average)\W*", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    columns: dict[str, Column]
    """By `heading_key`."""
    rows: np.ndarray
    """Each row's number, as a spreadsheet shows it."""
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, heading: str) -> bool:
        return heading_key(heading) in self.columns

    def column(self, heading: str) -> Column:
        if not self.has(heading):
            headings = [column.heading for column in self.columns.values()]
            alike = difflib.get_close_matches(heading, headings, n=1)
            hint = f"Did you mean '{alike[0]}'?" if alike else f"Its columns are: {', '.join(headings[:50])}."
            raise UserError(f"{self.path} has no column '{heading}'. {hint}")
        return self.columns[heading_key(heading)]

    def numbers(self, heading: str, kind: str = "number") -> np.ndarray:
        column = self.column(heading)
        if column.flaw:
            raise UserError(self.describe(column))
        if column.kind not in (kind, "empty"):
            names, places = column.levels
            first = next(
                row
                for row, place in enumerate(places)
                if names[place] and (kind == "date" or column.kind == "date" or np.isnan(column.numbers[row]))
            )
            raise UserError(
                f"Row {self.rows[first]} of {self.path} has '{names[places[first]][:40]}' under "
                f"{column.heading}, where a {kind} is expected."
            )
        return column.numbers

    def describe(self, column: Column) -> str:
        flaw = column.flaw
        return (
            f"In row {flaw.row} of {self.path}, '{flaw.cell[:40]}' under {column.heading} {flaw.what}." if flaw else ""
        )

    def only(self, headings: Iterable[str]) -> "Table":
        kept = set(map(heading_key, headings))
        return replace(self, columns={key: column for key, column in self.columns.items() if key in kept})

    def take(self, rows: np.ndarray) -> "Table":
        if len(rows) == len(self) and np.array_equal(rows, np.arange(len(self))):
            return self
        return replace(self, columns={key: one.take(rows) for key, one in self.columns.items()}, rows=self.rows[rows])


def read_table(path: Path, wanted: Collection[str] = ()) -> Table:
    """The headings are in the row, on any sheet, that has most of those `wanted`."""
    reading, number, header, lines = _find_header(path, set(map(heading_key, wanted)))
    if len(header) > MAX_COLUMNS:
        raise UserError(f"{path} has {len(header):,} columns, and may have {MAX_COLUMNS:,}.")
    keys = [heading_key(heading) for heading in header]
    if twice := [heading for heading, key in zip(header, keys, strict=True) if key and keys.count(key) > 1]:
        raise UserError(f"{path} has two columns named '{twice[0]}'. Rename or remove one.")
    frame = _body(path, reading, lines, len(header) + 1).with_row_index("row", number + 1)
    if len(ragged := frame.filter(pl.col(frame.columns[-1]).str.strip_chars() != "")):
        raise UserError(
            f"Row {ragged['row'][0]} of {path} has more cells than headings. Check its separators and quotes."
        )
    frame, notes = _records(frame.drop(frame.columns[-1]), header)
    if not len(frame):
        raise UserError(f"{path} has no rows below its headings.")
    rows, *cells = frame.get_columns()
    mark = _mark(reading, pl.concat([one.head(ROWS_FOR_MARK).alias("") for one in cells]))
    named = [(heading, one) for heading, one in zip(header, cells, strict=True) if heading]
    columns = in_parallel(lambda pair: column_of(*pair, rows.to_numpy(), mark), named)
    return Table(path, {heading_key(column.heading): column for column in columns}, rows.to_numpy(), notes)


def _find_header(path: Path, wanted: set[str]) -> tuple[Reading, int, list[str], int]:
    """The reading, the row's number and cells, and the lines up to its end."""

    def candidates() -> Iterator[tuple[tuple[int, int], tuple[Reading, int, list[str], int]]]:
        for reading in readings(path):
            lines = 0
            for number, row in enumerate(islice(reading.rows(), ROWS_ABOVE_HEADER), 1):
                lines += 1 + (sum(cell.count("\n") for cell in row) if reading.separator else 0)
                worded = [cell for cell in row if re.search(r"[^\W\d_]", cell)]
                merit = len(wanted.intersection(map(heading_key, row))), 2 * len(worded) - sum(map(bool, row))
                yield merit, (reading, number, row, lines)

    merit, best = max(candidates(), key=lambda candidate: candidate[0], default=((0, 0), None))
    if not best or max(merit) <= 0:
        raise UserError(f"{path} has no row of headings. Give each column a name in the first row.")
    reading, number, row, lines = best
    return reading, number, row[: max(place for place, cell in enumerate(row) if cell) + 1], lines


def _body(path: Path, reading: Reading, lines: int, width: int) -> pl.DataFrame:
    """Exactly `width` columns of text."""
    schema = {str(place): pl.String for place in range(width)}
    if not reading.separator:
        rows = [
            [cell or None for cell in row[:width]] + [None] * (width - len(row))
            for row in islice(reading.rows(), lines, None)
        ]
        return pl.DataFrame(rows, schema, orient="row")
    text = io.BytesIO(reading.text)
    for _ in range(lines):
        text.readline()
    try:
        # A first row of its own makes the reader expect every column.
        content = reading.separator.join(schema).encode() + b"\n" + memoryview(reading.text)[text.tell() :]
        return pl.read_csv(content, separator=reading.separator, schema=schema, truncate_ragged_lines=True)
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{path} cannot be read: {str(error).splitlines()[0][:200]}. Check its quotes.") from None


def _records(frame: pl.DataFrame, header: list[str]) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """Without empty rows, repeated headings, units, and totals or remarks at the foot."""
    cells, named = frame.columns[1:], next(place for place, heading in enumerate(header) if heading)
    stripped = [pl.col(name).str.strip_chars().fill_null("") for name in cells]
    is_header = pl.all_horizontal(cell == heading for cell, heading in zip(stripped, header, strict=True))
    blank = [cell.str.contains(f"(?i)^({MISSING})$") for cell in stripped]
    suspects = frame.filter(blank[named] | (stripped[named] == header[named]))
    if len(idle := suspects.filter(pl.all_horizontal(blank) | is_header)["row"]):
        frame = frame.filter(~pl.col("row").is_in(idle.implode()))
    foot = 0
    for _, *row in frame.tail(FOOTER_ROWS).reverse().rows():
        filled = [cell.strip() for cell in row if cell and cell.strip()]
        is_remark = len(filled) == 1 < len(row) - 1 and not filled[0].isalnum() and bool(row[0])
        if not (is_remark or _TOTAL.fullmatch(filled[0])):
            break
        foot += 1
    notes = [f"Skipping {counted(foot, 'row')} of totals or remarks at the foot."] * bool(foot)
    frame = frame.head(len(frame) - foot)
    if len(frame) > 1 and _are_units(*(row[1:] for row in frame.head(2).rows())):
        frame, notes = frame[1:], [f"Taking row {frame['row'][0]} for units.", *notes]
    return frame, tuple(notes)


def _are_units(first: Sequence[str | None], second: Sequence[str | None]) -> bool:
    """Words above every number. A single word could be a slip, unless it is in brackets."""
    above = [(cell or "").strip() for cell, below in zip(first, second, strict=True) if _NUMBER.match(below or "")]
    words = [cell for cell in above if not re.fullmatch(MISSING, cell, re.IGNORECASE)]
    return not any(map(_NUMBER.match, words)) and (len(words) > 1 or any(word[0] in "([" for word in words))


def _mark(reading: Reading, sample: pl.Series) -> Mark | None:
    """Where semicolons part the cells, a point may well part thousands. So may a comma anywhere."""
    cells = sample.drop_nulls().unique().str.strip_chars()
    has_commas = cells.str.contains(r"^[^a-zA-Z]*\d,\d[^a-zA-Z]*$").any()
    if not reading.separator and not has_commas:
        return "."
    return decimal_mark(cells) or (None if reading.separator == ";" or has_commas else ".")
