"""Finding the manifest that has the labels of a folder's photos, to suggest it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from ....errors import UserError
from ...tables.cells import is_table
from ..listing import Listing
from .reading import holds_records, list_manifest

MOST_TRIED = 20
MOST_BYTES = 50 * 10**6


def manifest_near(folder: Path, paths: Sequence[Path], *, beside: bool) -> Listing | None:
    """Return the manifest that labels the most of a folder's files, listing those files alone.

    Args:
        folder: The folder.
        paths: All the files below it, among which manifests are looked for.
        beside: Also look in the folder that holds it.
    """
    tables = list(filter(is_table, paths))
    if beside:
        with suppress(OSError):
            tables += sorted(filter(is_table, folder.resolve().parent.iterdir()))
    # Some sets have a text file for each photo, so those are tried last.
    tables.sort(key=lambda table: (table.suffix.lower() == ".txt", len(table.absolute().parts)))
    listings = []
    for table in tables[:MOST_TRIED]:
        with suppress(UserError, OSError):
            if table.is_file() and table.stat().st_size <= MOST_BYTES and not holds_records(table):
                listings.append(list_manifest(table, None, None))
    real = cache(Path.resolve)
    ours = {(real(path.parent), path.name) for path in paths} if listings else set()
    within = [
        Listing(
            listing.source, [file for file in listing.files if (real(file.path.parent), file.path.name) in ours], []
        )
        for listing in listings
    ]
    return max((listing for listing in within if listing.files), key=lambda listing: len(listing.files), default=None)
