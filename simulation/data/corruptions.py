"""Apply the corruptions in a plan's `troubles` to the photos of virtual farms."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from ...common.class_names import class_key, distinct_classes, unknown_classes
from ...common.config.plan import Plan
from ...common.config.troubles import Trouble
from ...common.data.images.catalogue import Photo, examine_file
from ...common.data.images.decode import decode
from ...common.errors import UserError
from ...common.io.files import write_atomically
from ..troubles import chosen_farms

PhotosByFarm = dict[str, list[Photo]]

IMAGE_SIDE = 256
BLUR_RADIUS = 5
NOISE_DEVIATION = 60
DARK_BRIGHTNESS = 0.12


def corrupt_photos(partition: PhotosByFarm, plan: Plan, folder: Path) -> PhotosByFarm:
    """Return each farm's photos after the plan's corruptions, applied in order.

    Farms are chosen by their sizes before any corruption.

    Args:
        partition: Each farm's clean photos. A farm that no trouble touches keeps the same list object.
        plan: Gives the `troubles` and the seed.
        folder: Where the altered photos are written.
    """
    sizes = {farm: len(farm_photos) for farm, farm_photos in partition.items()}
    partition = dict(partition)
    classes = distinct_classes(photo.label for farm_photos in partition.values() for photo in farm_photos)
    for number, trouble in enumerate(plan.troubles):
        rng = np.random.default_rng([plan.seed, number])
        farms = chosen_farms(trouble, sizes)
        if unknown := unknown_classes([name for name in (trouble.of, trouble.to) if name], classes):
            raise UserError(f"A trouble names the class '{unknown[0]}', and the photos have {', '.join(classes)}.")
        if trouble.kind == "rare-class":
            partition = _with_rare_class(partition, trouble, farms, rng)
        elif trouble.kind != "no-training":
            for farm in farms:
                affected = set(_sample_affected(partition[farm], trouble, rng))
                corrupted = (
                    _corrupt(photo, trouble, classes, rng, folder) if photo in affected else [photo]
                    for photo in partition[farm]
                )
                partition[farm] = [photo for photos in corrupted for photo in photos]
    return partition


def _sample_affected(photos: Sequence[Photo], trouble: Trouble, rng: np.random.Generator) -> list[Photo]:
    """Draw the trouble's share of the photos that it applies to."""
    eligible = [photo for photo in photos if _applies_to(photo, trouble)]
    return [eligible[row] for row in rng.permutation(len(eligible))[: round(trouble.share * len(eligible))]]


def _applies_to(photo: Photo, trouble: Trouble) -> bool:
    return not trouble.of or class_key(photo.label) == class_key(trouble.of)


def _with_rare_class(
    partition: PhotosByFarm, trouble: Trouble, farms: list[str], rng: np.random.Generator
) -> PhotosByFarm:
    """Keep only a share of one class's photos, and give them all to `farms`."""
    remaining = _sample_affected([photo for farm_photos in partition.values() for photo in farm_photos], trouble, rng)
    others = {
        farm: [photo for photo in farm_photos if not _applies_to(photo, trouble)]
        for farm, farm_photos in partition.items()
    }
    return others | {farm: others[farm] + remaining[place :: len(farms)] for place, farm in enumerate(farms)}


def _corrupt(
    photo: Photo, trouble: Trouble, classes: Sequence[str], rng: np.random.Generator, folder: Path
) -> list[Photo]:
    """Return what takes a photo's place: its copies, a relabelled or altered photo, or nothing if that is unusable."""
    if trouble.kind == "copies":
        return [photo] * trouble.times
    if trouble.kind == "wrong-labels":
        others = [name for name in classes if class_key(name) != class_key(photo.label)] or [photo.label]
        return [replace(photo, label=trouble.to or others[rng.integers(len(others))])]
    image = Image.fromarray(pixels := decode(photo.path, IMAGE_SIDE))
    if trouble.kind == "noisy":
        image = Image.fromarray((pixels + rng.normal(0, NOISE_DEVIATION, pixels.shape)).clip(0, 255).astype(np.uint8))
    elif trouble.kind == "blurred":
        image = image.filter(ImageFilter.GaussianBlur(BLUR_RADIUS))
    else:
        image = ImageEnhance.Brightness(image).enhance(DARK_BRIGHTNESS)
    image.save(content := io.BytesIO(), "JPEG", quality=90)
    write_atomically(path := folder / f"{trouble.kind}-{photo.key}.jpg", content.getvalue())
    altered = examine_file(replace(photo, path=path), None)
    return [replace(altered, taken=photo.taken)] if isinstance(altered, Photo) else []
