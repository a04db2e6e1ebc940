"""Finding the photos in a folder, and their classes."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..classes import MAX_CLASSES, class_key, distinct_classes
from ..console import counted, say
from ..errors import UserError

SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "system volume information"}
SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}
ADVICE = "Put each photo in a folder named for its disease."


def files_under(folder: Path) -> Iterator[Path]:
    """In a fixed order, without hidden and system files."""
    for parent, folders, names in os.walk(folder, onerror=lambda error: say(f"Skipping {error.filename}: no access.")):
        folders[:] = sorted(filter(_is_visible, folders))
        paths = (Path(parent, name) for name in sorted(filter(_is_visible, names)))
        yield from (path for path in paths if not path.is_fifo())


def labelled_files(folder: Path) -> list[tuple[Path, str]]:
    """Each file with the name of the class folder that it lies in, at whatever depth."""
    if not folder.is_dir():
        problem = "is a file, not a folder of photos" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {problem}. Give a folder that holds one folder for each disease.")
    entries = sorted(entry for entry in folder.iterdir() if _is_visible(entry.name))
    loose = [entry for entry in entries if not entry.is_dir()]
    files = [(path, _text(entry.name)) for entry in entries if entry.is_dir() for path in files_under(entry)]
    if not files:
        holding = f"has {counted(len(loose), 'file')} but no class folders with photos" if loose else "has no photos"
        raise UserError(f"{folder} {holding}. {ADVICE}")
    classes = distinct_classes({label for _, label in files})
    if inner := _wrapped_data(folder, [path.relative_to(folder).parts for path, _ in files]):
        raise UserError(f"The folders in {folder} do not look like diseases. Give one of them, such as {inner}.")
    if len(classes) > MAX_CLASSES:
        raise UserError(f"{folder} has {len(classes):,} class folders, and the limit is {MAX_CLASSES}. {ADVICE}")
    if loose:
        say(f"Skipping {counted(len(loose), 'file')} outside the class folders, such as {loose[0]}.")
    return files


def _wrapped_data(folder: Path, places: list[tuple[str, ...]]) -> Path | None:
    """A folder that holds classes itself, and would be mistaken for one: a split, a crop or a mere wrapper."""
    tops = sorted({place[0] for place in places})
    if splits := [top for top in tops if class_key(top) in SPLIT_NAMES]:
        return folder / next((top for top in splits if class_key(top).startswith("train")), splits[0])
    inner = sorted({place[:2] for place in places if len(place) > 2})
    if crops := [top for top, name in inner if class_key(name) == "healthy" != class_key(top)]:
        return folder / crops[0]
    is_wrapper = len(tops) == 1 and len(inner) > 1 and all(len(place) > 2 for place in places)
    return folder / tops[0] if is_wrapper else None


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in SYSTEM_NAMES


def _text(name: str) -> str:
    """A folder's name need not be valid Unicode, and a class's must."""
    return os.fsencode(name).decode(errors="backslashreplace")
