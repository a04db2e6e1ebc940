"""FedDyn (Acar et al. 2021): FedProx's proximal term, and a linear term that makes the farms' optima agree."""

from collections.abc import Mapping

from flwr.common import FitRes

from ..common.arrays import Arrays
from .fedavg import Weighing, equal_weights
from .fedprox import FedProxStrategy
from .local import Correction, Training


class FedDynStrategy(FedProxStrategy):
    """Federated learning with dynamic regularisation, where `pull` is the paper's alpha.

    A farm keeps its loss's gradient at its last optimum, and the server keeps h, the mean of those.
    """

    def weigh(self, server_round: int, results: Mapping[str, FitRes]) -> Weighing:
        """Return equal weights, as in the paper."""
        return Weighing(equal_weights(results))

    def correction(self, control: Arrays, own: Arrays) -> Correction:
        """Return the proximal term, less the farm's gradient at its last optimum."""
        return Correction(self.pull, {name: -gradient for name, gradient in own.items()})

    def message(self, training: Training, own: Arrays) -> tuple[Arrays, Arrays]:
        """Return the farm's change, and its gradient at the new optimum to keep."""
        return training.change, {name: own.get(name, 0) - self.pull * delta for name, delta in training.change.items()}

    def step(self, mean: Arrays, kept: Arrays, turnout: float) -> tuple[Arrays, Arrays]:
        """Return the mean change less h / alpha, and the new h to keep."""
        h = {name: kept.get(name, 0) - self.pull * turnout * delta for name, delta in mean.items()}
        return {name: delta - h[name] / self.pull for name, delta in mean.items()}, h
