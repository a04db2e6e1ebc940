"""The cells of a CSV file or a workbook, as text."""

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
class Reading:
    """One sheet of a workbook, or a text file by one separator."""

    rows: Callable[[], Iterator[list[str]]]
    separator: str = ""
    text: bytes = b""
    """In UTF-8."""


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TEXT_SUFFIXES | WORKBOOK_SUFFIXES


@lru_cache(4096)
def heading_key(heading: str) -> str:
    """The same for `Rain (mm)` and `rain_mm`."""
    return "".join(plain_words(heading)) or class_key(heading)


def readings(path: Path) -> Iterator[Reading]:
    """Only the caller knows which has the header that it needs."""
    if not is_table(path) or path.is_dir():
        raise UserError(f"{path} is not a table. Give a CSV, TSV or Excel file.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 10**6:,} MB.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        try:
            with CalamineWorkbook.from_path(path) as workbook:
                for name in workbook.sheet_names:
                    yield Reading(partial(_sheet_rows, workbook.get_sheet_by_name(name, load_merged_cells=False)))
        except CalamineError as error:
            raise UserError(f"{path} is not a workbook, or it is damaged ({error}). Save it again.") from None
    else:
        fitting = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
        # The library may rank valid UTF-8 below its own garbling, where a table has few words.
        decoded = str(min(fitting, key=lambda match: match.encoding != "utf_8", default=""))
        text = decoded.replace("\r\n", "\n").replace("\r", "\n").encode()
        for separator in ",;\t|":
            yield Reading(partial(_text_rows, path, text, separator), separator, text)


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """For a spreadsheet, which would run text that starts like a formula."""
    text = io.StringIO()
    csv.writer(text).writerows([f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in rows)
    return text.getvalue().encode("utf-8-sig", errors="backslashreplace")


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))


def _sheet_rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    return ([_written(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False))


def _written(cell: object) -> str:
    """A workbook's own numbers are never in doubt, so none is written with what could pass for thousands."""
    text = str(cell).strip()
    return text + "0" * (isinstance(cell, float) and len(text.partition(".")[2]) == 3 and "e" not in text)


def _text_rows(path: Path, text: bytes, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(map(bytes.decode, io.BytesIO(text)), delimiter=separator, skipinitialspace=True)
    try:
        yield from ([cell.strip().strip("\0") for cell in row] for row in reader)
    except csv.Error as error:
        raise UserError(f"{path} cannot be read at line {reader.line_num:,}: {error}. Check its quotes.") from None
