"""Reading the cells of a CSV file or a workbook as text, and writing CSV."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path

import chardet

from ...errors import UserError
from .headings import Header, find_header, heading_key
from .workbook import Rows, read_sheets

TEXT_SUFFIXES = {".csv", ".tsv", ".tab", ".txt"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
MAX_BYTES = 1000 * 10**6
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1251", "cp1252", "cp1253", "cp1254", "cp1256", "cp932", "cp949", "gb18030"),
)
"""Unicode, and those of Excel's code pages that a table's few words can tell from the Western one."""

Sheets = tuple[tuple[str, int], ...]
"""The name of each sheet that was joined into one run of rows, and the number of rows before it."""


@dataclass(frozen=True)
class CellSource:
    """One way to read a file's cells: a workbook's sheets with the same headings, or text split by one separator."""

    rows: Callable[[], Iterator[list[str]]]
    """Starts a fresh pass over the rows."""
    separator: str = ""
    """Empty for a workbook."""
    text: bytes = b""
    """A text file's content, in UTF-8."""
    sheets: Sheets = ()
    notes: tuple[str, ...] = ()
    """Messages that tell the user how the file was read, and what was left out."""


def row_name(number: int, sheets: Sheets) -> str:
    """Return a row's number for a message, as a spreadsheet shows it. With several sheets, it names the sheet too."""
    if len(sheets) < 2:
        return str(number)
    name, before = next(sheet for sheet in reversed(sheets) if sheet[1] < number)
    return f"{number - before} of the sheet '{name}'"


def ambiguous_sheets(path: Path, first: str, second: str) -> UserError:
    """Return the error for two sheets that can be neither joined nor chosen between."""
    return UserError(
        f"The sheets '{first}' and '{second}' of {path} both seem to hold the records, but their headings differ. "
        "Give them the same headings, or hide the one that is not wanted."
    )


def is_table(path: Path) -> bool:
    """Return whether the path's suffix is that of a text table or a workbook."""
    return path.suffix.lower() in TEXT_SUFFIXES | WORKBOOK_SUFFIXES


def cell_sources(path: Path) -> Iterator[CellSource]:
    """Yield each way to read a file: every table of a workbook, or its text by every likely separator.

    Only the caller knows which of them has the header that it needs.

    Raises:
        UserError: The file is not a table, is too large or damaged, or has sheets whose headings nearly agree.
    """
    if not is_table(path) or path.is_dir():
        raise UserError(f"{path} is not a table. Give a CSV, TSV or Excel file.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 10**6:,} MB.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        yield from _workbook_sources(path)
    else:
        text, notes = _decoded(path)
        for separator in ",;\t|":
            yield CellSource(partial(_text_rows, path, text, separator), separator, text, notes=notes)


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """Encode rows as a CSV file for a spreadsheet to open.

    Text that starts like a formula gets an apostrophe before it, since the spreadsheet would run it.
    """
    text = io.StringIO()
    csv.writer(text).writerows([f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in rows)
    return text.getvalue().encode("utf-8-sig", errors="backslashreplace")


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))


def _workbook_sources(path: Path) -> Iterator[CellSource]:
    """Yield a source for each set of visible sheets that have the same headings, in any order."""
    sheets, hidden = read_sheets(path)
    headers = {name: header for name, rows in sheets.items() if (header := find_header(rows))}
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, header in headers.items():
        group = groups.setdefault(header.keys, [])
        if all(sheets[name] != sheets[other] for other in group):
            group.append(name)
    for one, other in combinations(groups, 2):
        if 2 * len({*one} & {*other}) > max(len(one), len(other)):
            raise ambiguous_sheets(path, groups[one][0], groups[other][0])
    for group in [*groups.values(), *([name] for name in sheets if name not in headers)]:
        rows = list(sheets[group[0]])
        starts = [(group[0], 0)]
        for name in group[1:]:
            starts.append((name, len(rows)))
            rows += _continuing(headers[group[0]], sheets[name], headers[name])
        notes = {
            "Joining the sheets": group if len(group) > 1 else [],
            "Leaving out sheets that are copies or have other headings:": [one for one in sheets if one not in group],
            "Leaving out hidden sheets:": hidden,
        }
        told = tuple(f"{start} {', '.join(map(repr, names))}." for start, names in notes.items() if names)
        yield CellSource(rows.__iter__, sheets=tuple(starts), notes=told)


def _continuing(first: Header, rows: Rows, header: Header) -> Rows:
    """Return a further sheet's rows with their cells in the first sheet's order, and its title and headings blank."""
    body = rows[header.number :]
    if header.headings != first.headings:
        index_of = {heading_key(heading): index for index, heading in enumerate(header.headings) if heading}
        order = [index_of.get(heading_key(heading)) for heading in first.headings]
        body = [["" if index is None else row[index] for index in order] + row[len(header.headings) :] for row in body]
    return [[] for _ in range(header.number)] + body


def _decoded(path: Path) -> tuple[bytes, tuple[str, ...]]:
    """Return a text file's content in UTF-8 with plain line ends, and a note if it was not saved in Unicode."""
    content = path.read_bytes()
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS, no_match_encoding=None)
    encoding = found["encoding"] or "utf-8"
    advice = 'save it as "CSV UTF-8" or as a workbook'
    try:
        text = content.decode(encoding).encode()
    except UnicodeError:
        raise UserError(f"{path} is not text, or its encoding is unknown. If it is a table, {advice}.") from None
    is_unicode = encoding.lower().startswith(("ascii", "utf"))
    notes = () if is_unicode else (f"Reading the text in the encoding {encoding}. If letters look wrong, {advice}.",)
    return (text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text), notes


def _text_rows(path: Path, text: bytes, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(map(bytes.decode, io.BytesIO(text)), delimiter=separator, skipinitialspace=True)
    try:
        yield from ([cell.strip().strip("\0") for cell in row] for row in reader)
    except csv.Error as error:
        raise UserError(f"{path} cannot be read at line {reader.line_num:,}: {error}. Check its quotes.") from None
