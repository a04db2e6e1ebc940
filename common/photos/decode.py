"""From a file as a phone saved it to upright RGB pixels."""

import warnings
from pathlib import Path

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
    """The message says why."""


def decode(path: Path, size: int) -> np.ndarray:
    """The whole photo, squeezed to `size` x `size` x 3 bytes."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            image.draft(None, (2 * size, 2 * size))
            ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(_rgb(image).resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3))
    except UnidentifiedImageError:
        raise UnreadablePhotoError("it is not a photo, or it is damaged") from None
    except Image.DecompressionBombError:
        raise UnreadablePhotoError(f"it has more than {MAX_PIXELS // 10**6} megapixels") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnreadablePhotoError(getattr(error, "strerror", None) or f"it is damaged ({error})") from None


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
