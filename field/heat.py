"""Drawing heat maps of where in a photo a model looked."""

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
    """Return the photo in dim grey, glowing where `heat`, a coarse map of the evidence for the class, is highest."""
    smooth = np.asarray(Image.fromarray(heat).resize(photo.size, Image.Resampling.BICUBIC))
    strength = np.clip(smooth / max(np.percentile(smooth, 99), 1e-12), 0, 1)
    mask = Image.fromarray(np.uint8(255 * strength))
    glow = ImageOps.colorize(mask, black="#c2185b", mid="#ff6d00", white="#fff176")
    backdrop = ImageOps.grayscale(photo).point(lambda level: level * DIMMED + 30).convert("RGB")
    return Image.composite(Image.blend(photo, glow, 0.6), backdrop, mask)


def heat_map_writer(files: Sequence[Path], folder: Path) -> Callable[[Path, np.ndarray], None]:
    """Return a function that saves the heat map of any of `files` under `folder`.

    It keeps the photos' sub-folders, since phones reuse names.
    """
    absolute_paths = {file: os.path.abspath(file) for file in files}  # noqa: PTH100
    common_folder = os.path.commonpath([Path(path).parent for path in absolute_paths.values()])

    def write(file: Path, heat: np.ndarray) -> None:
        name = f"{Path(absolute_paths[file]).relative_to(common_folder)}.heat.jpg"
        write_atomically(folder / name, jpeg(heat_map(preview(file, SIDE), heat)))

    return write
