"""Differential privacy: the accounts, and noise on the integers.

Costs are in zero-concentrated differential privacy, where they add up. Farms' discrete Gaussians add up to as good as
one discrete Gaussian, at the widths used here (Kairouz, Liu and Steinke 2021).
"""

import secrets

import numpy as np

from ..arrays import Arrays
from ..secagg.crypto import KEY_BYTES, keystream

LEVELS = 2**16
"""An example's part in a release has a length of at most 1, which is this many steps of the grid."""
NARROWEST_NOISE = 8
# For the error of adding in floating point.
MARGIN = 1.001

# How the releases are scaled to that length.
MOMENTS_LENGTH = 1.15
COUNT_SHARE = 0.1
PRIVATE_TEMPERATURES = np.geomspace(1 / 4, 32, 9)


def noise_width(rho: float, size: int, quorum: int) -> float:
    """In steps, for each farm, so that any `quorum` of them add enough. Rounding can move each number a step more."""
    sensitivity = MARGIN * LEVELS + np.sqrt(size)
    return max(sensitivity / np.sqrt(2 * rho * quorum), NARROWEST_NOISE)


def noisy(total: np.ndarray, rho: float, quorum: int) -> Arrays:
    levels = np.rint(total * LEVELS).astype(np.int64)
    return {"noisy": levels + discrete_gaussian(noise_width(rho, total.size, quorum), total.size).reshape(total.shape)}


def discrete_gaussian(sigma: float, count: int) -> np.ndarray:
    """By rejection from a discrete Laplace (Canonne, Kamath and Steinke 2020), with the system's entropy."""
    spread, kept = np.floor(sigma) + 1, np.empty(0)
    while (wanted := count - len(kept)) > 0:
        bits = np.frombuffer(keystream(secrets.token_bytes(KEY_BYTES), 24 * (wanted * 4 // 3 + 64)), "<u8")
        up, down, chance = -np.log((bits.reshape(3, -1) + 0.5) / 2**64)
        laplace = np.floor(spread * up) - np.floor(spread * down)
        kept = np.append(kept, laplace[chance > (np.abs(laplace) - sigma**2 / spread) ** 2 / (2 * sigma**2)])
    return kept[:count].astype(np.int64)
