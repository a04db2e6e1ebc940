"""The published recipe's image enhancement and augmentation. Pixels are RGB bytes."""

import cv2
import numpy as np

GAMMA = 1.2
SHARPNESS = 1.5
_BRIGHTEN = np.rint(255 * np.linspace(0, 1, 256) ** (1 / GAMMA)).astype(np.uint8)


def enhanced(pixels: np.ndarray) -> np.ndarray:
    """CLAHE on lightness, gamma, and bilateral denoising."""
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)
    lab[..., 0] = cv2.createCLAHE(clipLimit=2, tileGridSize=(8, 8)).apply(lab[..., 0])
    return cv2.bilateralFilter(cv2.LUT(cv2.cvtColor(lab, cv2.COLOR_LAB2RGB), _BRIGHTEN), 5, 50, 50)


def augmented(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each of six changes, with probability one half."""
    mirror, flip, rotate, affine, jitter, sharpen = rng.random(6) < 0.5
    if mirror:
        pixels = cv2.flip(pixels, 1)
    if flip:
        pixels = cv2.flip(pixels, 0)
    if rotate or affine:
        size = len(pixels)
        angle = rng.uniform(-15, 15) if rotate else 0
        warp = cv2.getRotationMatrix2D((size / 2, size / 2), angle, rng.uniform(0.9, 1.1) if affine else 1)
        if affine:
            warp[:, 2] += rng.uniform(-0.1, 0.1, 2) * size
        pixels = cv2.warpAffine(pixels, warp, (size, size), borderMode=cv2.BORDER_REFLECT_101)
    if jitter:
        brightness, contrast, saturation = rng.uniform(0.8, 1.2, 3)
        grey = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        gain, offset = brightness * contrast, brightness * (1 - contrast) * np.mean(grey[..., 0])
        pixels = cv2.addWeighted(pixels, gain * saturation, grey, gain * (1 - saturation), float(offset))
    if sharpen:
        pixels = cv2.addWeighted(pixels, SHARPNESS, cv2.GaussianBlur(pixels, (3, 3), 0), 1 - SHARPNESS, 0)
    return pixels
