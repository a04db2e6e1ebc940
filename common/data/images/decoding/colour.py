"""Bringing any photo's colours to 8-bit sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

# The values that stand for white in deep files: fractions, bytes, and sensors of 10 to 16 bits.
_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_PROBE = Image.fromarray(np.uint8(17 * np.indices((16, 16, 16)).reshape(3, 64, 64).transpose(1, 2, 0)))
# The many profiles that all describe sRGB differ by their rounding.
_SAME_COLOUR = 2


def to_srgb(image: Image.Image) -> Image.Image:
    """Convert an image to 8-bit sRGB by its colour profile, with transparency over white."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(eight_bits(np.asarray(image)))
    opacity = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if isinstance(profile, bytes) and (transform := _transform(profile, mode)):
        image = transform.apply(image.convert(mode))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), opacity) if opacity else image


def eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale floats or deep integers to bytes.

    Files do not say which value is white. It is taken to be the usual one that the brightest parts come near, and else
    their own value.
    """
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0).clip(min=0)
    brightest = float(np.percentile(values, 99.9))
    white = next((white for white in _WHITES if white / 4 < brightest <= 1.1 * white), brightest or 1)
    return (values.clip(max=white) * (256 / white)).clip(max=255).astype(np.uint8)


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the conversion to sRGB, or None if the profile is sRGB already, is damaged or is for another mode."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    probe = _PROBE.convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _SAME_COLOUR else None
