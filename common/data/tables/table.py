"""Reading a farm's records from a CSV file or a workbook."""

import difflib
import io
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import polars as pl

from ...errors import UserError
from ...io.console import counted
from ...parallel import in_parallel
from .cells import WORKBOOK_SUFFIXES, CellSource, Sheets, ambiguous_sheets, cell_sources, row_name
from .column import Column, column_of
from .headings import Header, find_header, heading_key
from .missing import MISSING, NO_NUMBER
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
    """Each row's number, as a spreadsheet shows it. The numbers run on through joined sheets."""
    notes: tuple[str, ...] = ()
    """Messages that tell the user how the file was read."""
    sheets: Sheets = ()

    def __len__(self) -> int:
        return len(self.rows)

    def row_name(self, index: int | np.integer) -> str:
        """Return the number of the row at this index for a message, with its sheet if there are several."""
        return row_name(int(self.rows[index]), self.sheets)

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
        if column.kind not in (kind, "empty") and column.has_values:
            names, codes = column.levels
            first = next(
                row
                for row, code in enumerate(codes)
                if names[code] and (kind == "date" or column.kind == "date" or np.isnan(column.numbers[row]))
            )
            raise UserError(
                f"Row {self.row_name(first)} of {self.path} has '{names[codes[first]][:40]}' under "
                f"{column.heading}, where a {kind} is expected."
            )
        return column.numbers

    def describe(self, column: Column) -> str:
        """Return the message about a column's bad cell, or "" if it has none."""
        if not (bad := column.bad_cell):
            return ""
        row = row_name(bad.row, self.sheets)
        return f"In row {row} of {self.path}, '{bad.cell[:40]}' under {column.heading} {bad.problem}."

    def only(self, headings: Iterable[str]) -> Table:
        """Return the table with only the columns that have these headings."""
        kept = set(map(heading_key, headings))
        return replace(self, columns={key: column for key, column in self.columns.items() if key in kept})

    def with_whole_percentages(self) -> Table:
        """Return the table with the text `12%` read as 12, for a model that learnt from it so."""
        whole = {
            key: replace(column, numbers=(100 * column.numbers).round(10), has_percent_signs=False)
            for key, column in self.columns.items()
            if column.has_percent_signs
        }
        return replace(self, columns=self.columns | whole)

    def take(self, rows: np.ndarray) -> Table:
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
            one that looks most like headings. Sheets with the same headings are joined.

    Raises:
        UserError: The file cannot be read as one table with a header and rows.
    """
    return _parsed(path, *_choose_source(path, set(map(heading_key, wanted))))


def read_tables(path: Path, wanted: Collection[str] = ()) -> list[Table]:
    """Read each table that a file has, as `read_table` does. A workbook's sheets that are no table are passed over."""
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        return [read_table(path, wanted)]
    tables = []
    for source in cell_sources(path):
        if header := find_header(source.rows(), set(map(heading_key, wanted))):
            with suppress(UserError):
                tables.append(_parsed(path, source, header))
    return tables or [read_table(path, wanted)]


def _parsed(path: Path, source: CellSource, found: Header) -> Table:
    """Parse the table under a header."""
    number, header, *_ = found
    if len(header) > MAX_COLUMNS:
        raise UserError(f"{path} has {len(header):,} columns, and may have {MAX_COLUMNS:,}.")
    keys = [heading_key(heading) for heading in header]
    if repeated := [heading for heading, key in zip(header, keys, strict=True) if key and keys.count(key) > 1]:
        raise UserError(f"{path} has two columns named '{repeated[0]}'. Rename or remove one.")
    frame = _body(path, source, number, len(header) + 1).with_row_index("row", number + 1)
    if len(ragged := frame.filter(pl.col(frame.columns[-1]).str.strip_chars() != "")):
        row = row_name(ragged["row"][0], source.sheets)
        raise UserError(f"Row {row} of {path} has more cells than headings. Check its separators and quotes.")
    starts = [0, *(before - number for _, before in source.sheets[1:]), len(frame)]
    parts = [_records(frame[start:end, :-1], header, source.sheets) for start, end in pairwise(starts)]
    frame = pl.concat([part for part, _ in parts])
    if not len(frame):
        raise UserError(f"{path} has no rows below its headings.")
    rows, *cells = frame.get_columns()
    mark = _table_decimal_mark(source, pl.concat([series.head(ROWS_FOR_MARK).alias("") for series in cells]))
    named = [(heading, series) for heading, series in zip(header, cells, strict=True) if heading]
    columns = list(in_parallel(lambda pair: column_of(*pair, rows.to_numpy(), mark), named))
    notes = (
        *source.notes,
        *(note for _, part_notes in parts for note in part_notes),
        *(f"Taking {code:.12g} under {one.heading} for a missing value." for one in columns for code in one.codes),
    )
    return Table(path, {heading_key(one.heading): one for one in columns}, rows.to_numpy(), notes, source.sheets)


def _choose_source(path: Path, wanted: set[str]) -> tuple[CellSource, Header]:
    """Return the way of reading a file that gives the best header, and that header."""
    found = [(source, header) for source in cell_sources(path) if (header := find_header(source.rows(), wanted))]
    if not found:
        raise UserError(f"{path} has no row of headings. Give each column a name in the first row.")
    (source, header), *others = sorted(found, key=lambda pair: (-pair[1].wanted, -pair[1].likeness))
    if source.sheets and others and others[0][1].wanted == header.wanted > 0:
        raise ambiguous_sheets(path, source.sheets[0][0], others[0][0].sheets[0][0])
    return source, header


def _body(path: Path, source: CellSource, header_row: int, width: int) -> pl.DataFrame:
    """Read what follows the header as exactly `width` columns of text."""
    schema = {str(index): pl.String for index in range(width)}
    if not source.separator:
        rows = [row[:width] + [""] * (width - len(row)) for row in islice(source.rows(), header_row, None)]
        return pl.DataFrame(rows, schema, orient="row").select(pl.all().replace("", None))
    text = io.BytesIO(source.text)
    for _ in range(header_row + sum(cell.count("\n") for row in islice(source.rows(), header_row) for cell in row)):
        text.readline()
    try:
        # A first row of its own makes the reader expect every column.
        content = source.separator.join(schema).encode() + b"\n" + memoryview(source.text)[text.tell() :]
        return pl.read_csv(content, separator=source.separator, schema=schema, truncate_ragged_lines=True)
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{path} cannot be read: {str(error).splitlines()[0][:200]}. Check its quotes.") from None


def _records(frame: pl.DataFrame, header: list[str], sheets: Sheets) -> tuple[pl.DataFrame, list[str]]:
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
        notes.insert(0, f"Taking row {row_name(frame['row'][0], sheets)} for units.")
        frame = frame[1:]
    return frame, notes


def _are_units(first: Sequence[str | None], second: Sequence[str | None]) -> bool:
    """Return whether the first row holds units: it has no number where the second has one, but words.

    A single word could be a slip, unless it is in brackets.
    """
    above = [(cell or "").strip() for cell, below in zip(first, second, strict=True) if _NUMBER.match(below or "")]
    words = [cell for cell in above if not re.fullmatch(f"(?i:{MISSING})|{NO_NUMBER}", cell)]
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
