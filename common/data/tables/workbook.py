"""Reading the visible sheets of a workbook as text, as a spreadsheet shows them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile, is_zipfile
from zlib import error as ZlibError

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ...errors import UserError

Rows = list[list[str]]
Merge = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of a merged range's first cell, and of its last, from 0."""

MAX_SHEET_BYTES = 2 * 10**9
MAX_EMPTY_CELLS = 4 * 10**6
"""The library holds every cell up to a sheet's farthest, so one stray cell can take gigabytes."""
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!\s*</)')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_sheets(path: Path) -> tuple[dict[str, Rows], list[str]]:
    """Return the rows of each visible sheet that has any, by its name, and the names of the hidden sheets.

    Raises:
        UserError: The workbook is damaged, or a sheet has a stray cell far from its table.
    """
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            hidden = [sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible]
            shown = {sheet.name: _rows(path, workbook, sheet.name) for sheet in sheets if sheet.name not in hidden}
    except (CalamineError, BadZipFile, ZlibError, ElementTree.ParseError, KeyError, ValueError) as error:
        raise UserError(f"{path} is not a workbook, or it is damaged ({error}). Save it again.") from None
    return {name: rows for name, rows in shown.items() if rows}, hidden


def _rows(path: Path, workbook: CalamineWorkbook, name: str) -> Rows:
    if path.suffix.lower() == ".ods":
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        merges = list(_ods_merges(path, name))
    else:
        has_merges = _inspect_xlsx(path, name)
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
        merges = sheet.merged_cell_ranges if has_merges else []
    rows = [list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    if merges and rows:
        _fill(rows, merges)
    return rows


@lru_cache(2**15, typed=True)
def _cell_text(cell: object) -> str:
    """Return a workbook's cell as text.

    Its numbers are never in doubt, so one with three decimals, which could pass for thousands, gets a fourth.
    """
    text = str(cell)
    if not isinstance(cell, float):
        return text.strip()
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text.removesuffix(".0")


def _fill(rows: Rows, merges: list[Merge]) -> None:
    """Copy each merged range's value into its other cells.

    A range from the table's left edge is a title or a remark, and is not copied sideways. Nor does a range fill a
    column that has nothing of its own, since that only widens its neighbour.
    """
    used = [column for column in range(len(rows[0])) if any(row[column] for row in rows)]
    for (top, left), (bottom, right) in merges:
        if top < len(rows) and left in used:
            columns = [left] if left == used[0] else [column for column in used if left <= column <= right]
            for row in rows[top : bottom + 1]:
                for column in columns:
                    row[column] = rows[top][left]


def _inspect_xlsx(path: Path, name: str) -> bool:
    """Refuse a sheet that would exhaust the memory, and return whether it may have merged cells."""
    xml = _xlsx_sheet(path, name)
    if xml is None:
        return True
    # A filled cell takes over 20 bytes, so a sheet within this bound is no larger in memory than a full one.
    if _area(xml) > MAX_EMPTY_CELLS + len(xml) // 20:
        _refuse_stray_cell(path, name, xml)
    return b"mergeCell" in xml


def _area(xml: bytes) -> int:
    """Return the number of cells up to a sheet's last row and column, which may be formatted but empty."""
    if stated := _DIMENSION.search(xml, 0, 4096):
        return _column_number(stated[1]) * int(stated[2])
    width = max(map(_column_number, set(re.findall(rb' r="([A-Z]+)', xml))), default=0)
    return width * max(map(int, re.findall(rb' r="(\d+)"', xml)), default=0)


def _xlsx_sheet(path: Path, name: str) -> bytes | None:
    """Return a sheet's XML, or None if the workbook is in a binary format."""
    if path.suffix.lower() == ".xls" or not is_zipfile(path):
        return None
    with ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return None
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        links = {one.get("name"): link for one in sheets for key, link in one.items() if key.endswith("}id")}
        relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = {one.get("Id"): one.attrib["Target"] for one in relations}[links[name]]
        parts = {part.filename.lower(): part for part in archive.infolist()}
        part = parts["xl/" + target.lower().removeprefix("/").removeprefix("xl/")]
        if part.file_size > MAX_SHEET_BYTES:
            raise UserError(f"The sheet '{name}' of {path} is too large. Save it as CSV.")
        return archive.read(part)


def _refuse_stray_cell(path: Path, name: str, xml: bytes) -> None:
    count, height, width, farthest = 0, 0, 0, (0, "")
    for cell in _FILLED_CELL.finditer(xml):
        row, column = int(cell[2]), _column_number(cell[1])
        count, height, width = count + 1, max(height, row), max(width, column)
        farthest = max(farthest, (row * column, (cell[1] + cell[2]).decode()))
    if height * width > MAX_EMPTY_CELLS + 20 * count:
        raise UserError(
            f"The sheet '{name}' of {path} has something in cell {farthest[1]}, far from the rest. Delete that cell."
        )


def _column_number(letters: bytes) -> int:
    """Return 1 for column A, and 27 for AA."""
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))


def _ods_merges(path: Path, name: str) -> Iterator[Merge]:
    """Yield the merged ranges of an OpenDocument sheet, which the library does not read."""
    with ZipFile(path) as archive:
        xml = archive.read("content.xml")
    if b"covered-table-cell" not in xml:
        return

    def number(element: ElementTree.Element, of: str) -> int:
        return int(element.get(f"{_ODS}number-{of}", 1))

    sheets = {sheet.get(f"{_ODS}name"): sheet for sheet in ElementTree.fromstring(xml).iter(f"{_ODS}table")}
    top = 0
    for row in sheets[name].iter(f"{_ODS}table-row"):
        left = 0
        for cell in row:
            height, width = number(cell, "rows-spanned"), number(cell, "columns-spanned")
            if height * width > 1:
                yield (top, left), (top + height - 1, left + width - 1)
            left += number(cell, "columns-repeated")
        top += number(row, "rows-repeated")
