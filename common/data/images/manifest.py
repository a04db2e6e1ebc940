"""A spreadsheet that gives each photo's file and label, and perhaps its group."""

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
from ..tables.cells import MISSING, ROWS_ABOVE_HEADER, heading_key, is_table, readings
from .folder import files_under
from .listing import Listed, Listing
from .vocabulary import part_named

HEADINGS = {
    "file": ("file", "filename", "filepath", "path", "image", "img", "photo", "picture", "imagepath", "imagename"),
    "label": ("label", "class", "classname", "disease", "diagnosis", "condition", "category", "labels"),
    "group": ("group", "plant", "plot", "field", "person", "subject"),
    "crop": ("crop",),
    "part": ("split", "set"),
}
"""For each role, in order of preference. Any may end in `id`."""
_MISSING = re.compile(MISSING, re.IGNORECASE)

Row = tuple[int, dict[str, str]]
"""Its number in the file, and its cells by role."""


def list_manifest(path: Path, layout: Layout | None, by: str | None) -> Listing:
    rows, finder = _rows(path, by), _Finder(path)
    # One group alone could not be split, and so says nothing.
    grouped = len({class_key(cells.get("group", "")) for _, cells in rows}) > 1
    files, unlabelled = [], []
    for number, cells in rows:
        label, crop = cells["label"], cells.get("crop")
        if not label or not cells["file"]:
            unlabelled.append(number)
            continue
        if by and not cells["farm"]:
            raise UserError(f"Row {number:,} of {path} has no {by}, so it belongs to no farm. Fill it in.")
        files.append(
            Listed(
                finder.find(cells["file"], label, number),
                f"{crop}/{label}" if crop and not crop_of(label) and layout in (None, "crop/disease") else label,
                group=class_key(cells.get("group", "")) if grouped else "",
                farm=cells.get("farm", ""),
                part=part_named(cells.get("part", "")) or "train",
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
    """A table that is no manifest."""
    if not (path.is_file() and is_table(path)):
        return False
    heads = (row for reading in readings(path) for row in islice(reading.rows(), ROWS_ABOVE_HEADER))
    return not any(_columns(path, row, None) for row in heads)


def _rows(path: Path, by: str | None) -> list[Row]:
    for reading in readings(path):
        numbered = enumerate(reading.rows(), 1)
        for _, header in islice(numbered, ROWS_ABOVE_HEADER):
            if columns := _columns(path, header, by):
                return list(_cells_by_role(path, numbered, header, columns))
    raise UserError(f"{path} has no row of headings with 'file' and 'label'. Name its columns so.")


def _columns(path: Path, header: Sequence[str], by: str | None) -> dict[str, int] | None:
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
    if twice := [name for name in chosen.values() if name and keys.count(name) > 1]:
        raise UserError(f"{path} has two columns named '{twice[0]}'. Rename or remove one.")
    return {role: keys.index(name) for role, name in chosen.items() if name}


def _cells_by_role(
    path: Path, rows: Iterator[tuple[int, list[str]]], header: list[str], columns: dict[str, int]
) -> Iterator[Row]:
    for number, row in rows:
        if any(row[len(header) :]) or any("\n" in row[place] for place in columns.values() if place < len(row)):
            raise UserError(f"Row {number:,} of {path} does not fit the headings. Check its separators and quotes.")
        if any(row) and row != header:
            yield number, {role: _value(row[place]) if place < len(row) else "" for role, place in columns.items()}


def _value(cell: str) -> str:
    """The plot `7` may have been saved as `7.0`, and nothing in many ways."""
    return "" if _MISSING.fullmatch(cell) else re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def _heading_key(heading: str) -> str:
    return heading_key(heading).removesuffix("id") or heading_key(heading)


class _Finder:
    """A manifest may give a bare name, another machine's path, another letter case or no extension."""

    def __init__(self, manifest: Path) -> None:
        self._manifest = manifest

    def find(self, written: str, label: str, row: int) -> Path:
        """A file that is not there is left for the catalogue to report."""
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
        found = defaultdict(list)
        for path in files_under(self._manifest.parent):
            for name in {path.name, path.stem}:
                found[_folded(name)].append(path)
        return found


def _shared_folders(parts: list[str], path: Path) -> int:
    """How many of the nearest folders have the same names."""
    pairs = zip(reversed(parts[:-1]), reversed(path.absolute().parts[:-1]), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == _folded(pair[1]), pairs)))


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()
