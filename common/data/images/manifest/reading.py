"""Listing the photos of a manifest, and telling a manifest from a table of records."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from ....class_names import Layout, class_key, crop_of, distinct_classes
from ....errors import UserError
from ....io.console import counted
from ...tables.cells import is_table
from ...tables.headings import heading_key
from ..listing import ListedFile, Listing
from ..vocabulary import SplitName, split_named
from .columns import HEADINGS, ManifestColumn, ManifestHeader, find_headers
from .finder import FileFinder
from .labels import LABEL_HEADINGS, labels_in, plain_cell, tick_in


def list_manifest(path: Path, layout: Layout | None, by: str | None) -> Listing:
    """List the files that a manifest names, each once, with their labels, groups and splits.

    Args:
        path: The CSV or Excel file. Relative paths in it start from its folder.
        layout: With None or one that has `crop`, a `crop` column is put before each label that has no crop.
        by: The column that puts each photo in a virtual farm.
    """
    headers = _labelled_headers(path)
    finder = FileFinder(path)
    with_crop = not layout or "crop" in layout
    entries = [entry for header in headers for entry in _entries(path, header, finder, by, with_crop)]
    unlabelled = [number for number, file in entries if not file]
    files, disputed = _each_once([file for _, file in entries if file])
    if disputed and not files:
        raise UserError(f"{path} gives every photo several labels: {disputed[0]}. A photo may have only one.")
    if unlabelled and not files:
        raise UserError(f"{path} has no row with both a file and a label. Put the labels in a column named 'label'.")
    if not any(os.path.exists(file.path) for file in files):  # noqa: PTH110 - Path.exists raises for a long address.
        raise UserError(
            f"{path} names no photo that exists. Keep it in the photos' folder, or give their full paths. "
            f"If it is a table of records, remove its column '{headers[0].files[0].text}'."
        )
    # One group alone could not be split, and so says nothing.
    if files[0].group and len({file.group for file in files}) == 1:
        files = [replace(file, group="") for file in files]
    notes = [f"Reading {len(headers)} sheets."] if len(headers) > 1 else list(headers[0].source.notes)
    notes += _column_notes(headers[0], layout)
    if unlabelled:
        notes.append(f"Skipping {counted(len(unlabelled), 'row')} with no file or label, such as row {unlabelled[0]}.")
    if disputed:
        notes.append(f"Skipping {counted(len(disputed), 'photo')} with more than one label: {disputed[0]}.")
    return Listing(path, files, notes)


def holds_records(path: Path) -> bool:
    """Return whether the path is a table of records to learn from, as opposed to a manifest of photos."""
    return path.is_file() and is_table(path) and not any(_lists_photos(path, header) for header in find_headers(path))


def _lists_photos(path: Path, header: ManifestHeader) -> bool:
    """Return whether a sheet with a column of files is about them. Records may have one too, beside measurements."""
    files = header.files[0]
    if header.is_of_predictions:
        return True
    if not header.has_measurements:
        if files.photo_share or (header.has_labels and not files.is_ticks and files.key != "id"):
            return True
    elif not header.names_its_labels:
        return False
    finder = FileFinder(path)
    return files.photo_share > 0.5 or (header.has_labels and any(map(finder.candidates, filter(None, files.cells))))


def _labelled_headers(path: Path) -> list[ManifestHeader]:
    """Return the header of each sheet of labelled photos, or refuse the file."""
    headers = find_headers(path)
    if any(header.is_of_predictions for header in headers):
        raise UserError(
            f"{path} holds the guesses of `farmfed predict`, and a model that learns from guesses repeats their "
            "mistakes. Have a person check each photo, correct its label, and delete the rows that are in doubt. "
            "Then delete the columns 'confidence', 'sure' and 'doubt' to show that this was done."
        )
    if not headers or not headers[0].has_labels:
        raise UserError(f"{path} has no row of headings with 'file' and 'label'. Name its columns so.")
    return headers


def _entries(
    path: Path, header: ManifestHeader, finder: FileFinder, by: str | None, with_crop: bool
) -> Iterator[tuple[str, ListedFile | None]]:
    """Yield a row's number with each of its photos under each of its labels, or with None if it lacks either."""
    farm = next(iter(header.named([by] if by else [])), None)
    if by and not farm:
        raise UserError(
            f"{path} has no column '{by}' for --by. Its columns are: {', '.join(filter(None, header.cells))}."
        )
    group = next((column for column in header.named(HEADINGS["group"]) if column is not farm), None)
    crop, split = (next(iter(header.named(HEADINGS[role])), None) for role in ("crop", "split"))
    classes = {column: _class_of(column) for column in header.classes}
    read = [*header.files, *header.classes, *filter(None, [header.label, farm, group, crop, split])]
    for number, row in header.rows(path, read):
        labels = labels_in(row[header.label.index]) if header.label else _ticked(path, number, row, classes)
        written = [cell for column in header.files if (cell := _cell(row, column))]
        if not labels or not written:
            yield number, None
            continue
        if farm and not _cell(row, farm):
            raise UserError(f"Row {number} of {path} has no {by}, so it belongs to no farm. Fill it in.")
        prefix = _cell(row, crop) if with_crop else ""
        group_name = class_key(_cell(row, group)) if group else ""
        split_name = (split and split_named(_cell(row, split))) or "train"
        for cell in written:
            file = finder.find(cell, [*labels, *row], number)
            for label in labels:
                name = f"{prefix}/{label}" if prefix and not crop_of(label) else label
                yield number, ListedFile(file, name, group_name, _cell(row, farm), split_name)


def _each_once(entries: Sequence[ListedFile]) -> tuple[list[ListedFile], list[str]]:
    """Join the rows of each photo, such as one for each box.

    Returns:
        The photos whose rows agree on the label, and a description of each of the others.
    """
    by_photo = defaultdict(list)
    for entry in entries:
        by_photo[str(entry.path), entry.farm].append(entry)
    files = []
    disputed = []
    for rows in by_photo.values():
        if len(rows) == 1:
            files.append(rows[0])
        elif len(labels := distinct_classes(row.label for row in rows)) == 1:
            # What any row keeps for testing is never learnt from.
            files.append(max(rows, key=lambda row: get_args(SplitName).index(row.split)))
        else:
            disputed.append(f"{rows[0].path.name} has {' and '.join(map(repr, labels))}")
    return files, disputed


def _column_notes(header: ManifestHeader, layout: Layout | None) -> list[str]:
    """Return notes on the choice of columns, where it is not plain from their headings."""
    notes = []
    if header.classes:
        notes.append(f"Taking these columns for classes: {', '.join(column.text for column in header.classes)}.")
    for role, column in (("file", header.files[0]), ("label", header.label)):
        if column and column.key not in HEADINGS[role]:
            notes.append(f"Taking the {role}s from the column '{column.text}'. To use another, name it '{role}'.")
    if header.named(HEADINGS["crop"]) and not layout:
        notes.append("Each class is named with its crop. To leave that out, give --layout disease.")
    return notes


def _class_of(column: ManifestColumn) -> str:
    """Return the class that a column of ticks stands for: `rust` for `disease/rust`, and none for `Unlabeled`."""
    question, _, answer = column.text.partition("/")
    if column.key in ("unlabeled", "unlabelled"):
        return ""
    return answer if answer and heading_key(question) in LABEL_HEADINGS else column.text


def _ticked(path: Path, number: str, row: list[str], classes: dict[ManifestColumn, str]) -> list[str]:
    """Return the classes whose columns are ticked in a row."""
    ticks = {column: tick_in(row[column.index]) for column in classes}
    if slips := [f"'{row[column.index][:40]}' under {column.text}" for column, tick in ticks.items() if tick is None]:
        raise UserError(f"Row {number} of {path} has {slips[0]}, where 1 or 0 is expected. Mend or delete that row.")
    return [name for column, name in classes.items() if name and ticks[column]]


def _cell(row: list[str], column: ManifestColumn | None) -> str:
    return plain_cell(row[column.index]) if column else ""
