"""Decoding a file, as a phone saved it, to upright RGB pixels."""

import base64
import io
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from .decoding.colour import to_srgb
from .decoding.jpeg import with_end_marker
from .decoding.tiff import deep_tiff

MAX_PIXELS = 250_000_000
# Pillow knows more formats, but some of them start other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow warns above this, and refuses above twice this.
warnings.filterwarnings("ignore", module=r"PIL\.")


class UnreadablePhotoError(Exception):
    """A file cannot be decoded as a photo. The message says why."""


def decode(file: Path | IO[bytes], size: int) -> np.ndarray:
    """Return the whole photo, upright and resized to `size` x `size` x 3 bytes."""
    return resize_square(upright(file, 2 * size), size)


def resize_square(image: Image.Image, size: int) -> np.ndarray:
    """Return an image's pixels resized to a square, without cropping or keeping its proportions."""
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3))


def preview(file: Path | IO[bytes], side: int) -> Image.Image:
    """Return the photo in its own proportions, with its longer side `side` pixels long."""
    return ImageOps.contain(upright(file, side // 2), (side, side))


def jpeg(image: Image.Image) -> bytes:
    """Encode an image's pixels alone as a JPEG, without the place and time that a phone records."""
    Image.fromarray(np.asarray(image)).save(content := io.BytesIO(), "JPEG", quality=80)
    return content.getvalue()


def data_url(image: Image.Image) -> str:
    """Return an image as a JPEG `data:` URL, to embed in a page."""
    return "data:image/jpeg;base64," + base64.b64encode(jpeg(image)).decode()


def upright(file: Path | IO[bytes], least_side: int) -> Image.Image:
    """Open a photo as an upright sRGB image.

    Args:
        file: The photo, in one of `FORMATS`.
        least_side: Where the format allows, a large photo is decoded at a fraction of its size, with no side shorter
            than this.

    Raises:
        UnreadablePhotoError: The file is not a photo, is damaged or too large, or cannot be opened.
    """
    try:
        with file.open("rb") if isinstance(file, Path) else nullcontext(file) as stream:
            return upright_rgb(deep_tiff(stream, MAX_PIXELS) or _load(stream, least_side))
    except UnidentifiedImageError:
        raise UnreadablePhotoError("it is not a photo, or it is damaged") from None
    except Image.DecompressionBombError:
        raise UnreadablePhotoError(f"it has more than {MAX_PIXELS // 10**6} megapixels") from None
    except MemoryError:
        raise
    except Exception as error:  # The decoders' errors share no base class.
        raise UnreadablePhotoError(getattr(error, "strerror", None) or f"it is damaged ({error})") from None


def upright_rgb(image: Image.Image) -> Image.Image:
    """Turn an image as its EXIF orientation says, and convert it to 8-bit sRGB, with transparency over white."""
    image.load()  # A TIFF is turned as it loads.
    turn = _TURNS.get(_orientation(image))
    return to_srgb(image if turn is None else image.transpose(turn))


def _load(stream: IO[bytes], least_side: int) -> Image.Image:
    """Decode a file with Pillow, as small as `least_side` allows."""
    image = _open(stream, least_side)
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        stream.seek(0)
        return _open(with_end_marker(stream.read()), least_side)
    return image


def _open(stream: IO[bytes], least_side: int) -> Image.Image:
    image = Image.open(stream, formats=FORMATS)
    image.draft(None, (least_side, least_side))
    return image


def _orientation(image: Image.Image) -> int:
    """Read the EXIF orientation, of whichever type it is. Pillow's `exif_transpose` fails on any mistyped tag."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return value[0] if isinstance(value, bytes) else int(value)
    except Exception:  # Damaged tags are no reason to lose the picture.
        return 1
