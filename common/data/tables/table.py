"""CellSource a farm's records from a CSV file or a workbook."""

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
from .cells import MISSING, ROWS_ABOVE_HEADER, CellSource, cell_sources, heading_key
from .column import Column, column_of
from .values import DecimalMark, decimal_mark

MAX_COLUMNS = 2000
ROWS_FOR_MARK = 500
FOOTER_ROWS = 10
_NUMBER = re.compile(r"\W*\d")
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum(me)?|gesamt|mean|average)\W*", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Table:
    """The parsed columns of one file, with the row numbers that messages refer to."""

    path: Path
    columns: dict[str, Column]
    """The columns, by the `heading_key` of their headings."""
    rows: np.ndarray
    """Each row's number, as a spreadsheet shows it."""
    notes: tuple[str, ...] = ()
    """Messages that tell the user how the file was read."""

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, heading: str) -> bool:
        """Return whether there is a column with this heading, however it is spelt."""
        return heading_key(heading) in self.columns

    def column(self, heading: str) -> Column:
        """Return the column with this heading, or raise a `UserError` that suggests the nearest."""
        if not self.has(heading):
            headings = [column.heading for column in self.columns.values()]
            alike = difflib.get_close_matches(heading, headings, n=1)
            hint = f"Did you mean '{alike[0]}'?" if alike else f"Its columns are: {', '.join(headings[:50])}."
            raise UserError(f"{self.path} has no column '{heading}'. {hint}")
        return self.columns[heading_key(heading)]

    def numbers(self, heading: str, kind: str = "number") -> np.ndarray:
        """Return a column's values, with NaN where one is missing.

        Args:
            heading: The column's heading.
            kind: `number`, or `date` for dates as years.

        Raises:
            UserError: The column is absent, is of another kind, or has a cell that cannot be read.
        """
        column = self.column(heading)
        if column.bad_cell:
            raise UserError(self.describe(column))
        if column.kind not in (kind, "empty"):
            names, codes = column.levels
            first = next(
                row
                for row, code in enumerate(codes)
                if names[code] and (kind == "date" or column.kind == "date" or np.isnan(column.numbers[row]))
            )
            raise UserError(
                f"Row {self.rows[first]} of {self.path} has '{names[codes[first]][:40]}' under "
                f"{column.heading}, where a {kind} is expected."
            )
        return column.numbers

    def describe(self, column: Column) -> str:
        """Return the message about a column's bad cell, or "" if it has none."""
        if not (bad := column.bad_cell):
            return ""
        return f"In row {bad.row} of {self.path}, '{bad.cell[:40]}' under {column.heading} {bad.problem}."

    def only(self, headings: Iterable[str]) -> "Table":
        """Return the table with only the columns that have these headings."""
        kept = set(map(heading_key, headings))
        return replace(self, columns={key: column for key, column in self.columns.items() if key in kept})

    def take(self, rows: np.ndarray) -> "Table":
        """Return the table with only the rows at these indices."""
        if len(rows) == len(self) and np.array_equal(rows, np.arange(len(self))):
            return self
        columns = {key: column.take(rows) for key, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[rows])


def read_table(path: Path, wanted: Collection[str] = ()) -> Table:
    """Read and parse a CSV file or a workbook.

    Args:
        path: The file.
        wanted: Headings to look for. The header is the row, on any sheet, that has most of them, and among equals the
            one that looks most like headings.

    Raises:
        UserError: The file cannot be read as one table with a header and rows.
    """
    source, number, header, lines = _find_header(path, set(map(heading_key, wanted)))
    if len(header) > MAX_COLUMNS:
        raise UserError(f"{path} has {len(header):,} columns, and may have {MAX_COLUMNS:,}.")
    keys = [heading_key(heading) for heading in header]
    if repeated := [heading for heading, key in zip(header, keys, strict=True) if key and keys.count(key) > 1]:
        raise UserError(f"{path} has two columns named '{repeated[0]}'. Rename or remove one.")
    frame = _body(path, source, lines, len(header) + 1).with_row_index("row", number + 1)
    if len(ragged := frame.filter(pl.col(frame.columns[-1]).str.strip_chars() != "")):
        raise UserError(
            f"Row {ragged['row'][0]} of {path} has more cells than headings. Check its separators and quotes."
        )
    frame, notes = _records(frame.drop(frame.columns[-1]), header)
    if not len(frame):
        raise UserError(f"{path} has no rows below its headings.")
    rows, *cells = frame.get_columns()
    mark = _table_decimal_mark(source, pl.concat([series.head(ROWS_FOR_MARK).alias("") for series in cells]))
    named = [(heading, series) for heading, series in zip(header, cells, strict=True) if heading]
    columns = in_parallel(lambda pair: column_of(*pair, rows.to_numpy(), mark), named)
    return Table(path, {heading_key(column.heading): column for column in columns}, rows.to_numpy(), notes)


def _find_header(path: Path, wanted: set[str]) -> tuple[CellSource, int, list[str], int]:
    """Return the header's source, its row number, its cells, and the number of lines up to its end."""

    def candidates() -> Iterator[tuple[tuple[int, int], tuple[CellSource, int, list[str], int]]]:
        for source in cell_sources(path):
            lines = 0
            for number, row in enumerate(islice(source.rows(), ROWS_ABOVE_HEADER), 1):
                lines += 1 + (sum(cell.count("\n") for cell in row) if source.separator else 0)
                with_letters = [cell for cell in row if re.search(r"[^\W\d_]", cell)]
                score = len(wanted.intersection(map(heading_key, row))), 2 * len(with_letters) - sum(map(bool, row))
                yield score, (source, number, row, lines)

    score, best = max(candidates(), key=lambda candidate: candidate[0], default=((0, 0), None))
    if not best or max(score) <= 0:
        raise UserError(f"{path} has no row of headings. Give each column a name in the first row.")
    source, number, row, lines = best
    return source, number, row[: max(index for index, cell in enumerate(row) if cell) + 1], lines


def _body(path: Path, source: CellSource, lines: int, width: int) -> pl.DataFrame:
    """Read what follows the first `lines` lines as exactly `width` columns of text."""
    schema = {str(index): pl.String for index in range(width)}
    if not source.separator:
        rows = [
            [cell or None for cell in row[:width]] + [None] * (width - len(row))
            for row in islice(source.rows(), lines, None)
        ]
        return pl.DataFrame(rows, schema, orient="row")
    text = io.BytesIO(source.text)
    for _ in range(lines):
        text.readline()
    try:
        # A first row of its own makes the reader expect every column.
        content = source.separator.join(schema).encode() + b"\n" + memoryview(source.text)[text.tell() :]
        return pl.read_csv(content, separator=source.separator, schema=schema, truncate_ragged_lines=True)
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{path} cannot be read: {str(error).splitlines()[0][:200]}. Check its quotes.") from None


def _records(frame: pl.DataFrame, header: list[str]) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """Drop empty rows, repeated headings, units, and totals or remarks at the foot. Return the rest, and notes."""
    cells = frame.columns[1:]
    first_named = next(index for index, heading in enumerate(header) if heading)
    stripped = [pl.col(name).str.strip_chars().fill_null("") for name in cells]
    is_header = pl.all_horizontal(cell == heading for cell, heading in zip(stripped, header, strict=True))
    blank = [cell.str.contains(f"(?i)^({MISSING})$") for cell in stripped]
    suspects = frame.filter(blank[first_named] | (stripped[first_named] == header[first_named]))
    if len(empty_rows := suspects.filter(pl.all_horizontal(blank) | is_header)["row"]):
        frame = frame.filter(~pl.col("row").is_in(empty_rows.implode()))
    footer_rows = 0
    for _, *row in frame.tail(FOOTER_ROWS).reverse().rows():
        filled = [cell.strip() for cell in row if cell and cell.strip()]
        is_remark = len(filled) == 1 < len(row) - 1 and not filled[0].isalnum() and bool(row[0])
        if not (is_remark or _TOTAL.fullmatch(filled[0])):
            break
        footer_rows += 1
    notes = [f"Skipping {counted(footer_rows, 'row')} of totals or remarks at the foot."] if footer_rows else []
    frame = frame.head(len(frame) - footer_rows)
    if len(frame) > 1 and _are_units(*(row[1:] for row in frame.head(2).rows())):
        notes.insert(0, f"Taking row {frame['row'][0]} for units.")
        frame = frame[1:]
    return frame, tuple(notes)


def _are_units(first: Sequence[str | None], second: Sequence[str | None]) -> bool:
    """Return whether the first row holds units: it has no number where the second has one, but words.

    A single word could be a slip, unless it is in brackets.
    """
    above = [(cell or "").strip() for cell, below in zip(first, second, strict=True) if _NUMBER.match(below or "")]
    words = [cell for cell in above if not re.fullmatch(MISSING, cell, re.IGNORECASE)]
    return not any(map(_NUMBER.match, words)) and (len(words) > 1 or any(word[0] in "([" for word in words))


def _table_decimal_mark(source: CellSource, sample: pl.Series) -> DecimalMark | None:
    """Return the table's decimal mark, or None if it is in doubt.

    Where semicolons part the cells, a point may well part thousands. So may a comma anywhere.
    """
    cells = sample.drop_nulls().unique().str.strip_chars()
    has_commas = cells.str.contains(r"^[^a-zA-Z]*\d,\d[^a-zA-Z]*$").any()
    if not source.separator and not has_commas:
        return "."
    return decimal_mark(cells) or (None if source.separator == ";" or has_commas else ".")
