"""Draw synthetic leaves, for trying farmfed without photos. They say nothing about accuracy on real ones."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from .partition import farm_names

DISEASES = ("blight", "healthy", "mildew", "rust")
SIZE = 256

# The colour of a disease's marks, and the ranges of their number and radius.
_MARKS = {
    "blight": ((95, 62, 30), (2, 5), (10, 24)),
    "mildew": ((215, 220, 205), (6, 14), (5, 11)),
    "rust": ((205, 110, 25), (25, 70), (1.5, 3.5)),
}


def draw_leaf(disease: str, rng: np.random.Generator) -> Image.Image:
    """Draw one leaf on soil, with the marks of a disease from `DISEASES`."""

    def jittered(colour: tuple[int, int, int], spread: int = 18) -> tuple[int, ...]:
        return tuple(np.clip(colour + rng.integers(-spread, spread, 3), 0, 255).tolist())

    middle = SIZE / 2
    length = rng.uniform(95, 122)
    width = rng.uniform(45, 75)
    along = np.linspace(-1, 1, 40)
    edge = [(middle + length * position, width * (1 - position * position)) for position in along]
    outline = [(x, middle - y) for x, y in edge] + [(x, middle + y) for x, y in reversed(edge)]
    shape = Image.new("L", (SIZE, SIZE))
    ImageDraw.Draw(shape).polygon(outline, fill=255)

    leaf = Image.new("RGB", (SIZE, SIZE), jittered((62, 132, 52), 25))
    pen = ImageDraw.Draw(leaf)
    vein = jittered((120, 175, 95))
    pen.line([(0, middle), (SIZE, middle)], vein, 3)
    for x in np.arange(rng.uniform(10, 35), SIZE, 26):
        pen.line([(x + 45, middle - width), (x, middle), (x + 45, middle + width)], vein)
    if disease in _MARKS:
        colour, number, radius = _MARKS[disease]
        for position in rng.uniform(-0.8, 0.8, rng.integers(*number)):
            centre = (middle + length * position, middle + width * (1 - position * position) * rng.uniform(-0.8, 0.8))
            pen.circle(centre, rng.uniform(*radius), jittered(colour))

    soil = np.clip(jittered((118, 96, 72), 25) + rng.normal(0, 16, (12, 12, 1)), 0, 255).astype(np.uint8)
    picture = Image.fromarray(soil).resize((SIZE, SIZE), Image.Resampling.BICUBIC)
    angle = rng.uniform(0, 360)
    picture.paste(leaf.rotate(angle), mask=shape.rotate(angle))
    return picture.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.2)))


def draw_folder(folder: Path, counts: dict[str, int], seed: int) -> None:
    """Draw leaves into a subfolder for each disease, as many as `counts` gives for it."""
    rng = np.random.default_rng(seed)
    for disease, count in counts.items():
        (folder / disease).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            draw_leaf(disease, rng).save(folder / disease / f"drawn-{seed}-{number:03}.jpg", quality=90)


def draw_farms(folder: Path, farms: int = 3, per_class: int = 24) -> dict[str, Path]:
    """Draw a folder of leaves for each farm under `folder`, and return those folders by the farms' names.

    Each farm lacks one disease, as real ones do. A farm whose folder already has files is left alone.
    """
    folders = {name: folder / name for name in farm_names(farms)}
    for place, path in enumerate(folders.values()):
        if not (path.exists() and any(path.iterdir())):
            lacking = list(_MARKS)[place % len(_MARKS)]
            draw_folder(path, {disease: per_class for disease in DISEASES if disease != lacking}, seed=place + 1)
    return folders
