"""The published recipe's image enhancement. Pixels are RGB bytes."""

import cv2
import numpy as np

GAMMA = 1.2
_BRIGHTEN = np.rint(255 * np.linspace(0, 1, 256) ** (1 / GAMMA)).astype(np.uint8)


def enhanced(pixels: np.ndarray) -> np.ndarray:
    """Apply CLAHE to the lightness, then gamma correction, then bilateral denoising."""
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)
    lab[..., 0] = cv2.createCLAHE(clipLimit=2, tileGridSize=(8, 8)).apply(lab[..., 0])
    return cv2.bilateralFilter(cv2.LUT(cv2.cvtColor(lab, cv2.COLOR_LAB2RGB), _BRIGHTEN), 5, 50, 50)
