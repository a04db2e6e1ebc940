"""The discrete Gaussian mechanism, with the noise shared among the farms.

At the widths used here, farms' discrete Gaussians add up to as good as one (Kairouz, Liu and Steinke 2021).
"""

import secrets

import numpy as np

from ..secagg.crypto import KEY_BYTES, keystream

STEPS_PER_UNIT = 2**16
"""A total is rounded to integers, of which this many make the length 1 that one example may add."""
NARROWEST_NOISE = 8
MARGIN = 1.001
"""Allows for the error of adding in floating point."""


def noise_width(rho: float, size: int, quorum: int) -> float:
    """Return each farm's standard deviation, in steps, so that any `quorum` farms make `size` numbers cost `rho`."""
    # Rounding can move each number by one more step.
    sensitivity = MARGIN * STEPS_PER_UNIT + np.sqrt(size)
    return max(sensitivity / np.sqrt(2 * rho * quorum), NARROWEST_NOISE)


def add_noise(total: np.ndarray, rho: float, quorum: int) -> np.ndarray:
    """Round one farm's total to steps, and add its part of the noise that `noise_width` calls for."""
    steps = np.rint(total * STEPS_PER_UNIT).astype(np.int64)
    return steps + discrete_gaussian(noise_width(rho, total.size, quorum), total.size).reshape(total.shape)


def discrete_gaussian(sigma: float, count: int) -> np.ndarray:
    """Draw integers from the system's entropy, by rejection from a discrete Laplace (Canonne et al. 2020)."""
    spread = np.floor(sigma) + 1
    kept = np.empty(0)
    while (wanted := count - len(kept)) > 0:
        bits = np.frombuffer(keystream(secrets.token_bytes(KEY_BYTES), 24 * (wanted * 4 // 3 + 64)), "<u8")
        up, down, chance = -np.log((bits.reshape(3, -1) + 0.5) / 2**64)
        laplace = np.floor(spread * up) - np.floor(spread * down)
        kept = np.append(kept, laplace[chance > (np.abs(laplace) - sigma**2 / spread) ** 2 / (2 * sigma**2)])
    return kept[:count].astype(np.int64)
