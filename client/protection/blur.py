"""Blur: the secret weights and noise that hide what two sums differ by.

Subtracting one exact sum from another leaves the examples that only one of them has. So a farm's sums are exact only if
they are over all its examples, and in its first cohort. Every other sum is blurred, each in its own way.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...common.secagg.crypto import derive_key
from .cohort import Cohort

WEIGHTS = (0.5, 1.5)
LOWEST_SHARE_COUNTED = 0.5


class Blur:
    """No blur at all. Each method's arrays have a row for each of the farm's examples."""

    def weights(self, labels: np.ndarray, class_spread: float = 1) -> np.ndarray:
        """Return each example's weight in a sum.

        Args:
            labels: Each example's class number, or -1.
            class_spread: The most by which a whole class may be weighed up or down, which hides its count.
        """
        return np.ones(len(labels))

    def jittered(self, values: np.ndarray, worth: float) -> np.ndarray:
        """Add noise to values of about unit size. In a cohort's sum it has the variance of `worth` examples."""
        return values

    def counted(self, labels: np.ndarray) -> np.ndarray:
        """Choose the examples for a sum of whole counts, which cannot take weights."""
        return np.ones(len(labels), bool)


@dataclass(frozen=True)
class SecretBlur(Blur):
    """Blur that is the same each time that a sum is asked for, so that repeating the sum tells nothing new."""

    secret: bytes
    cohort: Cohort
    is_first_cohort: bool
    """Its class counts are known exactly, so there is no use in hiding them."""

    def weights(self, labels: np.ndarray, class_spread: float = 1) -> np.ndarray:
        own = self._generator("weights").uniform(*WEIGHTS, len(labels))
        return own if self.is_first_cohort else own * class_spread ** (2 * self._by_class("weights", labels) - 1)

    def jittered(self, values: np.ndarray, worth: float) -> np.ndarray:
        noise = self._generator("noise").standard_normal(values.shape, np.float32)
        return values + math.sqrt(worth / self.cohort.roster.examples) * noise

    def counted(self, labels: np.ndarray) -> np.ndarray:
        if self.is_first_cohort:
            return super().counted(labels)
        left_out = (1 - LOWEST_SHARE_COUNTED) * self._by_class("counts", labels)
        return self._generator("counts").random(len(labels)) >= left_out

    def _by_class(self, purpose: str, labels: np.ndarray) -> np.ndarray:
        """Draw a number for each class. All farms draw the same, or it would average out over them."""
        return self.cohort.shared_uniforms(f"class {purpose}", labels.max(initial=0) + 1)[labels]

    def _generator(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(int.from_bytes(derive_key(self.secret, purpose)))
