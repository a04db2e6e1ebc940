"""Pictures of where a model looked."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..common.data.images.decode import jpeg, preview
from ..common.io.files import write_atomically

SIDE = 640
DIMMED = 0.45


def heat_map(photo: Image.Image, heat: np.ndarray) -> Image.Image:
    """The photo in dim grey, glowing where it spoke most for the answer."""
    smooth = np.asarray(Image.fromarray(heat).resize(photo.size, Image.Resampling.BICUBIC))
    strength = np.clip(smooth / max(np.percentile(smooth, 99), 1e-12), 0, 1)
    mask = Image.fromarray(np.uint8(255 * strength))
    glow = ImageOps.colorize(mask, black="#c2185b", mid="#ff6d00", white="#fff176")
    backdrop = ImageOps.grayscale(photo).point(lambda level: level * DIMMED + 30).convert("RGB")
    return Image.composite(Image.blend(photo, glow, 0.6), backdrop, mask)


def heat_map_writer(files: Sequence[Path], folder: Path) -> Callable[[Path, np.ndarray], None]:
    """Keeps the photos' sub-folders, since phones reuse names."""
    places = {file: os.path.abspath(file) for file in files}  # noqa: PTH100
    shared = os.path.commonpath([Path(place).parent for place in places.values()])

    def write(file: Path, heat: np.ndarray) -> None:
        name = f"{Path(places[file]).relative_to(shared)}.heat.jpg"
        write_atomically(folder / name, jpeg(heat_map(preview(file, SIDE), heat)))

    return write
