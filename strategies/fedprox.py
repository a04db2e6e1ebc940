"""FedProx (Li et al. 2020): a farm's loss gains mu / 2 times its squared distance from the shared model."""

from typing import Self

from ..common.arrays import Arrays
from ..common.config.plan import Plan
from .fedavg import FedAvgStrategy
from .local import Correction


class FedProxStrategy(FedAvgStrategy):
    """FedAvg with a proximal term, which keeps a farm's model near the shared one.

    Args:
        pull: The strength of that term, the paper's mu.
    """

    def __init__(self, pull: float = 0.01) -> None:
        super().__init__()
        self.pull = pull

    @classmethod
    def for_plan(cls, plan: Plan) -> Self:
        """Return the strategy with the plan's `pull`."""
        return cls(plan.pull)

    def correction(self, control: Arrays, own: Arrays) -> Correction:
        """Return the proximal term."""
        return Correction(self.pull)
