"""Walking a folder of photos."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...errors import UserError
from ...io.console import say
from ..tables.cells import is_table

MAX_DEPTH = 50
NOT_PHOTOS = {".json", ".md", ".pdf", ".xml", ".yaml", ".zip"}
SYSTEM_NAMES = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"),
    *("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
}


def files_under(folder: Path) -> Iterator[Path]:
    """Yield every file below a folder, as `files_by_folder` finds them."""
    return (path for _, paths in files_by_folder(folder) for path in paths)


def files_by_folder(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield a folder and each one below it with its files, in a fixed order, without hidden and system files.

    Links to folders are followed, but not in circles.

    Raises:
        UserError: Folders are nested more than `MAX_DEPTH` deep.
    """
    ancestry: dict[Path, set[Path]] = {}
    for name, folders, files in os.walk(folder, onerror=_no_access, followlinks=True):
        parent = Path(name)
        if len(below := parent.parts[len(folder.parts) :]) > MAX_DEPTH:
            raise UserError(
                f"{folder / below[0]} has folders nested deeper than the limit of {MAX_DEPTH}. "
                "Move the photos nearer the top, or remove that folder."
            )
        ancestors = ancestry[parent] = ancestry.get(parent.parent, set()) | {parent.resolve()}
        folders[:] = [
            child for child in sorted(folders) if _is_visible(child) and (parent / child).resolve() not in ancestors
        ]
        paths = (parent / file for file in sorted(filter(_is_visible, files)))
        yield parent, [path for path in paths if not path.is_fifo()]


def is_paperwork(path: Path) -> bool:
    """Return whether the file is a table, a note or an archive, by its suffix."""
    return is_table(path) or path.suffix.lower() in NOT_PHOTOS


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in SYSTEM_NAMES


def _no_access(error: OSError) -> None:
    say(f"Skipping {error.filename}: no access.")
