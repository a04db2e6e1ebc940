"""CellSource the cells of a CSV file or a workbook as text, and writing CSV."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from charset_normalizer import from_path
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from ...class_names import class_key, plain_words
from ...errors import UserError

TEXT_SUFFIXES = {".csv", ".tsv", ".tab", ".txt"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
MAX_BYTES = 1000 * 10**6
ROWS_ABOVE_HEADER = 50
MISSING = r"|n\.?a\.?|n/a|nan|null|\?|\.|[-\u2013\u2014]+|#(n/a|[a-z/0]+[!?])"
"""A pattern for the ways of writing nothing, in any letter case."""


@dataclass(frozen=True)
class CellSource:
    """One way to read a file's cells: one sheet of a workbook, or a text file split by one separator."""

    rows: Callable[[], Iterator[list[str]]]
    """Starts a fresh pass over the rows."""
    separator: str = ""
    """Empty for a workbook."""
    text: bytes = b""
    """A text file's content, in UTF-8."""


def is_table(path: Path) -> bool:
    """Return whether the path's suffix is that of a text table or a workbook."""
    return path.suffix.lower() in TEXT_SUFFIXES | WORKBOOK_SUFFIXES


@lru_cache(4096)
def heading_key(heading: str) -> str:
    """Return the form in which headings are compared, which is the same for `Rain (mm)` and `rain_mm`."""
    return "".join(plain_words(heading)) or class_key(heading)


def cell_sources(path: Path) -> Iterator[CellSource]:
    """Yield each way to read a file: every sheet of a workbook, or its text by every likely separator.

    Only the caller knows which of them has the header that it needs.

    Raises:
        UserError: The file is not a table, is too large, or is a damaged workbook.
    """
    if not is_table(path) or path.is_dir():
        raise UserError(f"{path} is not a table. Give a CSV, TSV or Excel file.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 10**6:,} MB.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        try:
            with CalamineWorkbook.from_path(path) as workbook:
                for name in workbook.sheet_names:
                    yield CellSource(partial(_sheet_rows, workbook.get_sheet_by_name(name, load_merged_cells=False)))
        except CalamineError as error:
            raise UserError(f"{path} is not a workbook, or it is damaged ({error}). Save it again.") from None
    else:
        encodings = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
        # The library may rank valid UTF-8 below its own garbling, where a table has few words.
        decoded = str(min(encodings, key=lambda match: match.encoding != "utf_8", default=""))
        text = decoded.replace("\r\n", "\n").replace("\r", "\n").encode()
        for separator in ",;\t|":
            yield CellSource(partial(_text_rows, path, text, separator), separator, text)


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """Encode rows as a CSV file for a spreadsheet to open.

    Text that starts like a formula gets an apostrophe before it, since the spreadsheet would run it.
    """
    text = io.StringIO()
    csv.writer(text).writerows([f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in rows)
    return text.getvalue().encode("utf-8-sig", errors="backslashreplace")


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))


def _sheet_rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    return ([_cell_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False))


def _cell_text(cell: object) -> str:
    """Return a workbook's cell as text.

    Its numbers are never in doubt, so one with three decimals, which could pass for thousands, gets a fourth.
    """
    text = str(cell).strip()
    has_three_decimals = isinstance(cell, float) and len(text.partition(".")[2]) == 3 and "e" not in text
    return f"{text}0" if has_three_decimals else text


def _text_rows(path: Path, text: bytes, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(map(bytes.decode, io.BytesIO(text)), delimiter=separator, skipinitialspace=True)
    try:
        yield from ([cell.strip().strip("\0") for cell in row] for row in reader)
    except csv.Error as error:
        raise UserError(f"{path} cannot be read at line {reader.line_num:,}: {error}. Check its quotes.") from None
