"""Reading a manifest: a spreadsheet that gives each photo's file and label, and perhaps its group."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path, PureWindowsPath
from unicodedata import normalize

from ...class_names import Layout, class_key, crop_of
from ...errors import UserError
from ...io.console import counted
from ..tables.cells import MISSING, ROWS_ABOVE_HEADER, cell_sources, heading_key, is_table
from .folder import files_under
from .listing import ListedFile, Listing
from .vocabulary import split_named

HEADINGS = {
    "file": ("file", "filename", "filepath", "path", "image", "img", "photo", "picture", "imagepath", "imagename"),
    "label": ("label", "class", "classname", "disease", "diagnosis", "condition", "category", "labels"),
    "group": ("group", "plant", "plot", "field", "person", "subject"),
    "crop": ("crop",),
    "split": ("split", "set"),
}
"""The headings that are accepted for each role, in order of preference. Any may end in `id`."""
_MISSING = re.compile(MISSING, re.IGNORECASE)

ManifestRow = tuple[int, dict[str, str]]
"""A row's number in the file, and its cells by role."""


def list_manifest(path: Path, layout: Layout | None, by: str | None) -> Listing:
    """List the files that a manifest names, with their labels, groups and splits.

    Args:
        path: The CSV or Excel file. Relative paths in it start from its folder.
        layout: With None or `crop/disease`, a `crop` column is put before each label that has no crop.
        by: The column that puts each photo in a virtual farm.
    """
    rows = _rows(path, by)
    finder = _FileFinder(path)
    # One group alone could not be split, and so says nothing.
    grouped = len({class_key(cells.get("group", "")) for _, cells in rows}) > 1
    files = []
    unlabelled = []
    for number, cells in rows:
        label = cells["label"]
        crop = cells.get("crop")
        if not label or not cells["file"]:
            unlabelled.append(number)
            continue
        if by and not cells["farm"]:
            raise UserError(f"Row {number:,} of {path} has no {by}, so it belongs to no farm. Fill it in.")
        files.append(
            ListedFile(
                finder.find(cells["file"], label, number),
                f"{crop}/{label}" if crop and not crop_of(label) and layout in (None, "crop/disease") else label,
                group=class_key(cells.get("group", "")) if grouped else "",
                farm=cells.get("farm", ""),
                split=split_named(cells.get("split", "")) or "train",
            )
        )
    if not any(file.path.exists() for file in files):
        raise UserError(f"{path} names no photo that exists. Keep it in the photos' folder, or give their full paths.")
    notes = []
    if unlabelled:
        notes.append(f"Skipping {counted(len(unlabelled), 'row')} with no file or label, such as row {unlabelled[0]}.")
    if "crop" in rows[0][1] and not layout:
        notes.append("Each class is named with its crop. To leave that out, give --layout disease.")
    return Listing(path, files, notes)


def holds_records(path: Path) -> bool:
    """Return whether the path is a table of records to learn from, as opposed to a manifest of photos."""
    if not (path.is_file() and is_table(path)):
        return False
    top_rows = (row for source in cell_sources(path) for row in islice(source.rows(), ROWS_ABOVE_HEADER))
    return not any(_columns(path, row, None) for row in top_rows)


def _rows(path: Path, by: str | None) -> list[ManifestRow]:
    """Return the rows below the first header that has a file and a label column."""
    for source in cell_sources(path):
        numbered = enumerate(source.rows(), 1)
        for _, header in islice(numbered, ROWS_ABOVE_HEADER):
            if columns := _columns(path, header, by):
                return list(_cells_by_role(path, numbered, header, columns))
    raise UserError(f"{path} has no row of headings with 'file' and 'label'. Name its columns so.")


def _columns(path: Path, header: Sequence[str], by: str | None) -> dict[str, int] | None:
    """Return the index of each role's column, or None if this row is not a manifest's header."""
    keys = [_heading_key(heading) for heading in header]
    farm = _heading_key(by or "")
    chosen = {
        role: next((name for name in names if name in keys and (role, name) != ("group", farm)), None)
        for role, names in HEADINGS.items()
    }
    if not (chosen["file"] and chosen["label"]):
        return None
    if by and farm not in keys:
        raise UserError(f"{path} has no column '{by}' for --by. Its columns are: {', '.join(filter(None, header))}.")
    chosen["farm"] = farm
    if repeated := [name for name in chosen.values() if name and keys.count(name) > 1]:
        raise UserError(f"{path} has two columns named '{repeated[0]}'. Rename or remove one.")
    return {role: keys.index(name) for role, name in chosen.items() if name}


def _cells_by_role(
    path: Path, rows: Iterator[tuple[int, list[str]]], header: list[str], columns: dict[str, int]
) -> Iterator[ManifestRow]:
    for number, row in rows:
        if any(row[len(header) :]) or any("\n" in row[index] for index in columns.values() if index < len(row)):
            raise UserError(f"Row {number:,} of {path} does not fit the headings. Check its separators and quotes.")
        if any(row) and row != header:
            yield (
                number,
                {role: _normalised_cell(row[index]) if index < len(row) else "" for role, index in columns.items()},
            )


def _normalised_cell(cell: str) -> str:
    """Normalise a cell: any way of writing nothing becomes "", and `7.0`, as the plot `7` may be saved, becomes `7`."""
    return "" if _MISSING.fullmatch(cell) else re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def _heading_key(heading: str) -> str:
    return heading_key(heading).removesuffix("id") or heading_key(heading)


class _FileFinder:
    """Finds the files that a manifest names.

    It may give a bare name, another machine's path, another letter case or no extension.
    """

    def __init__(self, manifest: Path) -> None:
        self._manifest = manifest

    def find(self, written: str, label: str, row: int) -> Path:
        """Return the file that a cell means. One that is not there is returned as written, for `examine` to report."""
        stated = self._manifest.parent / written.replace("\\", "/")
        if stated.is_file():
            return stated
        parts = [_folded(part) for part in PureWindowsPath(written).parts]
        agreement = {path: _shared_folders(parts, path) for path in self._by_name.get(parts[-1] if parts else "", [])}
        # Phones reuse names, so a file in another folder than the stated one is another photo.
        least = max([*agreement.values(), int(len(parts) > 1 and not PureWindowsPath(written).root)])
        candidates = [path for path, shared in agreement.items() if shared == least]
        candidates = [path for path in candidates if class_key(path.parent.name) == class_key(label)] or candidates
        if len(candidates) > 1:
            raise UserError(
                f"'{written}' in row {row:,} of {self._manifest} may be {candidates[0]} or {candidates[1]}. "
                "Give its folder too."
            )
        return candidates[0] if candidates else stated

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """The files below the manifest's folder, by their case-folded names with and without the extension."""
        paths = defaultdict(list)
        for path in files_under(self._manifest.parent):
            for name in {path.name, path.stem}:
                paths[_folded(name)].append(path)
        return paths


def _shared_folders(parts: list[str], path: Path) -> int:
    """Count the folders, from the file upwards, that have the same names in both paths."""
    pairs = zip(reversed(parts[:-1]), reversed(path.absolute().parts[:-1]), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == _folded(pair[1]), pairs)))


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()
