"""The cells of a CSV file or a workbook, as text."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from charset_normalizer import from_path
from python_calamine import CalamineError, CalamineWorkbook

from ..errors import UserError

TEXT_SUFFIXES = {".csv", ".tsv", ".txt"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
MAX_BYTES = 500 * 10**6


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TEXT_SUFFIXES | WORKBOOK_SUFFIXES


def readings(path: Path) -> Iterator[Iterator[list[str]]]:
    """The rows of each sheet, or by each separator. Only the caller knows which has the header that it needs."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        try:
            with CalamineWorkbook.from_path(path) as workbook:
                for name in workbook.sheet_names:
                    rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                    yield ([str(cell).strip() for cell in row] for row in rows)
        except CalamineError as error:
            raise UserError(f"{path} is not a workbook, or it is damaged ({error}). Save it again.") from None
    else:
        text = str(from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best() or "")
        for separator in ",;\t|":
            yield _rows(path, text, separator)


def csv_bytes(rows: Iterable[Sequence[str | float]]) -> bytes:
    """For a spreadsheet, which would run text that starts like a formula."""
    text = io.StringIO()
    csv.writer(text).writerows([f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in rows)
    return text.getvalue().encode("utf-8-sig", errors="backslashreplace")


def _is_formula(cell: str | float) -> bool:
    return isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))


def _rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        yield from ([cell.strip().strip("\0") for cell in row] for row in reader)
    except csv.Error as error:
        raise UserError(f"{path} cannot be read at line {reader.line_num:,}: {error}. Check its quotes.") from None
