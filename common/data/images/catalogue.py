"""Listing and reading the photos of a folder or a manifest, each identified by a hash of its content."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from PIL import Image

from ...class_names import LONGEST_NAME, MAX_CLASSES, Layout, class_key, distinct_classes
from ...config.plan import IMAGE_SIZE
from ...errors import UserError
from ...io.cache import Cache
from ...io.console import counted, progress, say
from ...io.hashing import short_hash
from ...parallel import batches, in_parallel
from ..tables.cells import is_table
from .decode import UnreadablePhotoError, decode
from .layout import ADVICE, list_folder
from .listing import ListedFile, Listing
from .manifest import list_manifest
from .taken import time_in_exif, time_in_text

THUMBNAIL = 16
THUMBNAIL_BYTES = 3 * THUMBNAIL**2
KEY_BYTES = 16
# Above this, a file is slower to decode again than its resized pixels are to keep.
LARGE_FILE_BYTES = 200_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Photo(ListedFile):
    """A listed file that has been opened and found to be a readable photo."""

    key: str
    """The start of the file's SHA-256, in hexadecimal."""
    thumbnail: bytes
    """RGB pixels, `THUMBNAIL` a side, by which copies are found."""
    taken: datetime | None = None
    """When it was taken, by its EXIF or else by its name."""


def list_photos(source: Path, layout: Layout | None = None, by: str | None = None) -> Listing:
    """List the labelled files of a folder or a manifest, without opening any photo.

    Args:
        source: A folder of class folders, or a CSV or Excel manifest.
        layout: What the folders above a photo name. If None, it is inferred.
        by: The manifest's column that puts each photo in a virtual farm.

    Raises:
        UserError: The source cannot be read, has no classes or too many, or has a class whose name is too long.
    """
    if source.is_dir() and not by:
        listing = list_folder(source, layout)
    elif source.is_file() and is_table(source):
        listing = list_manifest(source, layout, by)
    elif not source.exists():
        raise UserError(f"{source} does not exist. Give a folder that holds one folder for each disease.")
    elif by:
        raise UserError(f"--by names a column, and {source} is not a CSV or Excel manifest.")
    else:
        raise UserError(f"{source} is neither a folder of photos nor a CSV or Excel manifest.")
    classes = distinct_classes({file.label for file in listing.files})
    if not 0 < len(classes) <= MAX_CLASSES:
        raise UserError(f"{source} has {len(classes):,} classes, and may have 1 to {MAX_CLASSES}. {ADVICE}")
    if too_long := [name for name in classes if len(name) > LONGEST_NAME]:
        raise UserError(f"The class '{too_long[0][:40]}...' in {source} has over {LONGEST_NAME} characters.")
    return listing


def examine(listing: Listing, cache: Cache | None) -> tuple[list[Photo], dict[Path, str]]:
    """Read every listed file, in parallel and showing progress.

    Returns:
        The photos, in an order that depends on content alone, and why each other file cannot be read.
    """
    results: list[Photo | str] = []
    with progress("Reading photos") as on_progress:
        for batch in in_parallel(
            lambda files: [examine_file(file, cache) for file in files], batches(listing.files, 16)
        ):
            results += batch
            on_progress(len(results) / len(listing.files))
    photos = [photo for photo in results if isinstance(photo, Photo)]
    unreadable = {file.path: why for file, why in zip(listing.files, results, strict=True) if isinstance(why, str)}
    keys = {label: class_key(label) for label in {photo.label for photo in photos}}
    return sorted(photos, key=lambda photo: (photo.key, keys[photo.label])), unreadable


def read_photos(listing: Listing, cache: Cache | None) -> list[Photo]:
    """Return a listing's readable photos, and tell the user what was read and what was skipped."""
    say(*listing.notes)
    photos, unreadable = examine(listing, cache)
    say(*(f"Skipping {path}: {why}." for path, why in unreadable.items()))
    if not photos:
        formats = "JPEG, PNG, HEIC, WebP, AVIF, TIFF, BMP or GIF"
        raise UserError(f"{listing.source} has no readable photos. Use {formats} files.")
    classes = counted(len(distinct_classes(photo.label for photo in photos)), "class")
    skipped = f", {len(unreadable):,} skipped" if unreadable else ""
    say(f"{listing.source}: {counted(len(photos), 'photo')} in {classes}{skipped}.")
    return photos


def dataset_key(sets: Iterable[Sequence[Photo]]) -> str:
    """Return a hash of these sets of photos, which changes with any photo, label or group."""
    return short_hash(ascii([[(photo.key, photo.label, photo.group) for photo in photos] for photos in sets]).encode())


def pixels_of(photo: Photo, size: int, cache: Cache | None) -> np.ndarray:
    """Return a photo's RGB pixels at `size` x `size`, from the cache where it has them.

    Raises:
        UserError: The file has become unreadable or, where there is a cache, has changed since it was examined.
    """
    key = _pixels_key(photo.key, size)
    if cache and (cached := cache.get(key)):
        return np.frombuffer(cached, np.uint8).reshape(size, size, 3)
    try:
        pixels = decode(photo.path, size)
    except UnreadablePhotoError as error:
        raise UserError(f"{photo.path} can no longer be read: {error}. Run the same command again.") from None
    if cache:
        # A photo edited since it was catalogued must not be cached under its old content's key.
        if _content_key(photo.path).hex() != photo.key:
            raise UserError(f"{photo.path} changed while it was in use. Run the same command again.")
        if photo.path.stat().st_size > LARGE_FILE_BYTES:
            cache.put(key, pixels.tobytes())
    return pixels


def examine_file(file: ListedFile, cache: Cache | None) -> Photo | str:
    """Return the file as a `Photo`, or the reason why it cannot be read."""
    path = file.path
    try:
        stat = path.stat()
        stat_key = ascii(("photo", str(path.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        record = cache.get(stat_key) if cache else None
        if record is None:
            large = stat.st_size > LARGE_FILE_BYTES
            pixels = decode(path, IMAGE_SIZE if large else 4 * THUMBNAIL)
            key = _content_key(path)
            thumbnail = Image.fromarray(pixels).reduce(len(pixels) // THUMBNAIL).tobytes()
            record = key + thumbnail + str(time_in_exif(path) or "").encode()
            if cache:
                cache.put(stat_key, record)
                if large:
                    cache.put(_pixels_key(key.hex(), IMAGE_SIZE), pixels.tobytes())
    except (UnreadablePhotoError, OSError) as error:
        return str(getattr(error, "strerror", error))
    key = record[:KEY_BYTES].hex()
    thumbnail = record[KEY_BYTES:][:THUMBNAIL_BYTES]
    taken = time_in_text(record[KEY_BYTES + THUMBNAIL_BYTES :].decode()) or time_in_text(path.stem)
    return Photo(path, file.label, file.group, file.farm, file.split, key=key, thumbnail=thumbnail, taken=taken)


def _content_key(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:KEY_BYTES]


def _pixels_key(photo_key: str, size: int) -> str:
    return f"pixels {size} {photo_key}"
