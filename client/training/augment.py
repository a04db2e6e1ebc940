"""The published recipe's augmentation, on whichever device holds the batch."""

from functools import cache

import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2

from ...common.model.network.device import best_device

SHARPNESS = 1.5
MOST_DEGREES = 15


def augmented(pixels: Tensor, *, flips: bool = True) -> Tensor:
    """Return a batch as floats, with each of six random changes made to each photo with probability one half.

    Args:
        pixels: RGB photos from 0 to 255, with their channels last.
        flips: Whether to make the two changes that mirror a photo.
    """
    transform = _transform(flips)
    with torch.autocast(best_device().type, enabled=False):
        # torchvision draws once for all that it is given, so it gets one photo at a time.
        photos = [transform(photo.permute(2, 0, 1) / 255).permute(1, 2, 0) for photo in pixels]
    return torch.stack(photos).mul_(255)


@cache
def _transform(flips: bool) -> v2.Compose:
    bilinear = InterpolationMode.BILINEAR
    changes = [
        v2.RandomApply([v2.RandomRotation((-MOST_DEGREES, MOST_DEGREES), bilinear)]),
        v2.RandomApply([v2.RandomAffine((0, 0), translate=(0.1, 0.1), scale=(0.9, 1.1), interpolation=bilinear)]),
        v2.RandomApply([v2.ColorJitter(brightness=0.2, contrast=0.2, saturation=0.2)]),
        v2.RandomAdjustSharpness(SHARPNESS),
    ]
    if flips:
        changes = [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), *changes]
    return v2.Compose(changes)
