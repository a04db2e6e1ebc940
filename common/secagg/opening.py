"""When a masked sum may be opened. Each farm applies the rule, and so does the server before it asks."""

from dataclasses import dataclass

import numpy as np

from .neighbourhood import Ring

LIGHTEST = 1e-3
"""A weight counts if it is at least this share of the heaviest."""
TOO_FEW = "The server asked for a sum over too few farms, in which this farm's part would show."
LOPSIDED = "The server asked for a sum with weights under which one farm's update would show."


@dataclass(frozen=True)
class OpeningRule:
    """What a privacy policy asks of the farms in one sum."""

    min_farms: int
    noise_quorum: int
    max_weight: float
    weights: tuple[float, ...]
    """By seat, if the sum is weighed."""

    def objection(self, ring: Ring, in_sum: np.ndarray, confirmed: np.ndarray | None = None) -> str | None:
        """Say why the sum over these farms must stay masked, if it must.

        Those of them that have `confirmed` it must be enough by themselves, since only they are known to be there.
        """
        confirmed = in_sum if confirmed is None else confirmed
        if confirmed.sum() < max(self.min_farms, self.noise_quorum) or not ring.holds(confirmed):
            return TOO_FEW
        if len(self.weights) < 2:
            return None
        weights = np.array(self.weights)
        heaviest = weights[in_sum].max()
        total = weights[confirmed].sum() * (1 + 1e-9)
        is_balanced = (
            heaviest <= self.max_weight * total
            and np.sum(weights[confirmed] >= LIGHTEST * heaviest * (1 - 1e-9)) >= self.min_farms
            # Residuals are not weighed, and would be all that is left of a sum whose heavy farms are said to be lost.
            and total >= (1 - self.max_weight) * weights.sum()
        )
        return None if is_balanced else LOPSIDED
