"""Walking a folder of photos."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...io.console import say

SYSTEM_NAMES = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"),
    *("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
}


def files_under(folder: Path) -> Iterator[Path]:
    """Yield every file below a folder, in a fixed order, without hidden and system files.

    Links to folders are followed, but not in circles.
    """
    ancestry: dict[Path, set[Path]] = {}
    for name, folders, files in os.walk(folder, onerror=_no_access, followlinks=True):
        parent = Path(name)
        ancestors = ancestry[parent] = ancestry.get(parent.parent, set()) | {parent.resolve()}
        folders[:] = [
            child for child in sorted(folders) if _is_visible(child) and (parent / child).resolve() not in ancestors
        ]
        paths = (parent / file for file in sorted(filter(_is_visible, files)))
        yield from (path for path in paths if not path.is_fifo())


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in SYSTEM_NAMES


def _no_access(error: OSError) -> None:
    say(f"Skipping {error.filename}: no access.")
