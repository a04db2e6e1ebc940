"""Judging whether a photo is too dark or too blurred to show a disease."""

from typing import Literal

import cv2
import numpy as np

DARK_BELOW = 60
BLURRED_BELOW = 0.045
TILES = 4


def flaw_of(pixels: np.ndarray) -> Literal["dark", "blurred"] | None:
    """Return whether RGB pixels are "dark" or "blurred", or None if they are neither."""
    # A leaf on black cloth is not dark, so the brightest part decides.
    if np.percentile(pixels[::4, ::4].max(axis=2), 95) < DARK_BELOW:
        return "dark"
    return "blurred" if sharpness(pixels) < BLURRED_BELOW else None


def sharpness(pixels: np.ndarray) -> float:
    """Return fine detail as a share of coarse detail, in the photo's sharpest tile.

    One tile decides, since a good close-up has a blurred background.
    """
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    soft = cv2.GaussianBlur(grey, (5, 5), 1)
    softer = cv2.GaussianBlur(grey, (13, 13), 3)
    fine, coarse = (
        cv2.resize(np.square(grey - smooth), (TILES, TILES), interpolation=cv2.INTER_AREA) for smooth in (soft, softer)
    )
    # In a flat tile, all the detail is the camera's noise.
    return float((fine / (coarse + 10)).max())
