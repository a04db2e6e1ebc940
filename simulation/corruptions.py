"""Spoiling the photos of virtual farms as a plan's troubles say."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from ..common.class_names import class_key, distinct_classes, unknown_classes
from ..common.config.plan import Plan
from ..common.config.troubles import Trouble
from ..common.data.images.catalogue import Photo, examined
from ..common.data.images.decode import decode
from ..common.errors import UserError
from ..common.io.files import write_atomically
from .troubles import chosen_farms

Shares = dict[str, list[Photo]]

SIDE = 256
BLUR, NOISE, DARKNESS = 5, 60, 0.12


def corrupt_photos(shares: Shares, plan: Plan, folder: Path) -> Shares:
    """Altered photos are written into `folder`. Farms are chosen by their sizes before any trouble."""
    sizes, shares = {farm: len(share) for farm, share in shares.items()}, dict(shares)
    classes = distinct_classes(photo.label for share in shares.values() for photo in share)
    for number, trouble in enumerate(plan.troubles):
        rng, farms = np.random.default_rng([plan.seed, number]), chosen_farms(trouble, sizes)
        if unknown := unknown_classes([name for name in (trouble.of, trouble.to) if name], classes):
            raise UserError(f"A trouble names the class '{unknown[0]}', and the photos have {', '.join(classes)}.")
        if trouble.kind == "rare-class":
            shares = _with_rare_class(shares, trouble, farms, rng)
        elif trouble.kind != "no-training":
            for farm in farms:
                hit = set(_some_of(shares[farm], trouble, rng))
                spoilt = (_spoilt(p, trouble, classes, rng, folder) if p in hit else [p] for p in shares[farm])
                shares[farm] = [photo for photos in spoilt for photo in photos]
    return shares


def _some_of(photos: Sequence[Photo], trouble: Trouble, rng: np.random.Generator) -> list[Photo]:
    fitting = [photo for photo in photos if _fits(photo, trouble)]
    return [fitting[row] for row in rng.permutation(len(fitting))[: round(trouble.share * len(fitting))]]


def _fits(photo: Photo, trouble: Trouble) -> bool:
    return not trouble.of or class_key(photo.label) == class_key(trouble.of)


def _with_rare_class(shares: Shares, trouble: Trouble, farms: list[str], rng: np.random.Generator) -> Shares:
    """Only these farms have it."""
    left = _some_of([photo for share in shares.values() for photo in share], trouble, rng)
    others = {farm: [photo for photo in share if not _fits(photo, trouble)] for farm, share in shares.items()}
    return others | {farm: others[farm] + left[place :: len(farms)] for place, farm in enumerate(farms)}


def _spoilt(
    photo: Photo, trouble: Trouble, classes: Sequence[str], rng: np.random.Generator, folder: Path
) -> list[Photo]:
    if trouble.kind == "copies":
        return [photo] * trouble.times
    if trouble.kind == "wrong-labels":
        others = [name for name in classes if class_key(name) != class_key(photo.label)] or [photo.label]
        return [replace(photo, label=trouble.to or others[rng.integers(len(others))])]
    image = Image.fromarray(pixels := decode(photo.path, SIDE))
    if trouble.kind == "noisy":
        image = Image.fromarray((pixels + rng.normal(0, NOISE, pixels.shape)).clip(0, 255).astype(np.uint8))
    elif trouble.kind == "blurred":
        image = image.filter(ImageFilter.GaussianBlur(BLUR))
    else:
        image = ImageEnhance.Brightness(image).enhance(DARKNESS)
    image.save(content := io.BytesIO(), "JPEG", quality=90)
    write_atomically(path := folder / f"{trouble.kind}-{photo.key}.jpg", content.getvalue())
    altered = examined(replace(photo, path=path), None)
    return [altered] if isinstance(altered, Photo) else []
