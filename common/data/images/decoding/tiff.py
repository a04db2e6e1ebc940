"""Reading the TIFFs of scientific cameras, whose floats Pillow refuses and whose 16-bit colours it darkens."""

from typing import IO

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from .colour import eight_bits

_BIGTIFF = 43
_RGB = 2
_ALPHAS = (1, 2)


def deep_tiff(stream: IO[bytes], max_pixels: int) -> Image.Image | None:
    """Return such a TIFF as an upright 8-bit image, or None if the file is of any other kind."""
    stream.seek(0)
    header = stream.read(16)
    if header[:4] not in TiffImagePlugin.PREFIXES:
        return None
    tags = TiffImagePlugin.ImageFileDirectory_v2(header if _BIGTIFF in header[2:4] else header[:8])
    stream.seek(tags.next)
    tags.load(stream)
    bits = np.max(tags.get(Tag.BitsPerSample, 1))
    is_interleaved_rgb = tags.get(Tag.PhotometricInterpretation) == _RGB and tags.get(Tag.PlanarConfiguration, 1) == 1
    if bits <= (8 if is_interleaved_rgb else 32):
        return None
    if tags[Tag.ImageWidth] * tags[Tag.ImageLength] > max_pixels:
        raise Image.DecompressionBombError
    import cv2  # OpenCV is slow to import.

    stream.seek(0)
    values = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise OSError(f"its {bits}-bit pixels cannot be read")
    image = Image.fromarray(eight_bits(values if values.ndim == 2 else values[..., 2::-1]))
    if np.max(tags.get(Tag.ExtraSamples, 0)) in _ALPHAS:
        image.putalpha(Image.fromarray(eight_bits(values[..., -1])))
    image.info["icc_profile"] = tags.get(Tag.InterColorProfile)
    return image
