"""The readable photos of a folder, each known by its content."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ..cache import Cache
from ..classes import class_key
from ..console import counted, progress, say
from ..errors import UserError
from ..parallel import batches, in_parallel
from ..plan import IMAGE_SIZE
from .decode import UnreadablePhotoError, decode
from .folder import labelled_files

THUMBNAIL = 16
KEY_BYTES = 16
# Above this, a file is slower to decode again than its resized pixels are to keep.
LARGE_FILE_BYTES = 200_000


@dataclass(frozen=True, slots=True)
class Photo:
    path: Path
    label: str
    key: str
    thumbnail: bytes


def read_photos(folder: Path, cache: Cache | None) -> list[Photo]:
    """In an order that depends on content alone. Unreadable files are named and skipped."""
    files = labelled_files(folder)

    def examine_all(batch: Sequence[tuple[Path, str]]) -> list[Photo | str]:
        return [_examine(path, label, cache) for path, label in batch]

    examined: list[Photo | str] = []
    with progress("Reading photos") as report:
        for batch in in_parallel(examine_all, batches(files, 16)):
            examined += batch
            report(len(examined) / len(files))
    photos = [photo for photo in examined if isinstance(photo, Photo)]
    if skipped := [line for line in examined if isinstance(line, str)]:
        say(*skipped)
    if not photos:
        raise UserError(f"{folder} has no readable photos. Use JPEG, PNG, HEIC, WebP, AVIF, TIFF, BMP or GIF files.")
    classes = counted(len({class_key(photo.label) for photo in photos}), "class")
    say(
        f"{folder}: {counted(len(photos), 'photo')} in {classes}" + (f", {len(skipped):,} skipped." if skipped else ".")
    )
    return sorted(photos, key=lambda photo: (photo.key, class_key(photo.label)))


def pixels_of(photo: Photo, size: int, cache: Cache | None) -> np.ndarray:
    key = _pixels_key(photo.key, size)
    if cache and (kept := cache.get(key)):
        return np.frombuffer(kept, np.uint8).reshape(size, size, 3)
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


def _examine(path: Path, label: str, cache: Cache | None) -> Photo | str:
    try:
        stat = path.stat()
        unchanged = ascii(("file", str(path.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        record = cache.get(unchanged) if cache else None
        if record is None:
            large = stat.st_size > LARGE_FILE_BYTES
            pixels = decode(path, IMAGE_SIZE if large else 4 * THUMBNAIL)
            key = _content_key(path)
            record = key + Image.fromarray(pixels).reduce(len(pixels) // THUMBNAIL).tobytes()
            if cache:
                cache.put(unchanged, record)
                if large:
                    cache.put(_pixels_key(key.hex(), IMAGE_SIZE), pixels.tobytes())
    except (UnreadablePhotoError, OSError) as error:
        return f"Skipping {path}: {getattr(error, 'strerror', error)}."
    return Photo(path, label, record[:KEY_BYTES].hex(), record[KEY_BYTES:])


def _content_key(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:KEY_BYTES]


def _pixels_key(photo_key: str, size: int) -> str:
    return f"pixels {size} {photo_key}"
