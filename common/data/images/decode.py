"""Decoding a file, as a phone saved it, to upright RGB pixels."""

import base64
import io
import warnings
from pathlib import Path
from typing import IO

import numpy as np
import pi_heif
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 250_000_000
# Pillow knows more formats, but some of them start other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF")

pi_heif.register_heif_opener()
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
    """Open a photo as an upright RGB image.

    Args:
        file: The photo, in one of `FORMATS`.
        least_side: Where the format allows, a large photo is decoded at a fraction of its size, with no side shorter
            than this.

    Raises:
        UnreadablePhotoError: The file is not a photo, is damaged or too large, or cannot be opened.
    """
    try:
        with Image.open(file, formats=FORMATS) as image:
            image.draft(None, (least_side, least_side))
            return upright_rgb(image)
    except UnidentifiedImageError:
        raise UnreadablePhotoError("it is not a photo, or it is damaged") from None
    except Image.DecompressionBombError:
        raise UnreadablePhotoError(f"it has more than {MAX_PIXELS // 10**6} megapixels") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnreadablePhotoError(getattr(error, "strerror", None) or f"it is damaged ({error})") from None


def upright_rgb(image: Image.Image) -> Image.Image:
    """Turn an image as its EXIF orientation says, and convert it to 8-bit RGB, with transparency over white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
