"""SCAFFOLD (Karimireddy et al. 2020): each step is shifted from the farm's own gradient towards the federation's."""

from collections.abc import Mapping

from flwr.common import FitRes

from ..common.arrays import Arrays, Shapes, add_prefix, select_prefix
from ..common.model.model import CONTROL
from .fedavg import FedAvgStrategy, Weighing, equal_weights
from .local import Correction, Training


class ScaffoldStrategy(FedAvgStrategy):
    """Corrects client drift with control variates. A farm's control variate is its mean gradient over the round.

    Under plain SGD that is the paper's option II, and unlike that formula it holds for any optimiser.
    """

    def weigh(self, server_round: int, results: Mapping[str, FitRes]) -> Weighing:
        """Return equal weights, as in the paper."""
        return Weighing(equal_weights(results))

    def message_shapes(self, parameters: Shapes) -> Shapes:
        """Return the parameters' shapes twice: for the model's change, and for the control variate's."""
        return {**parameters, **add_prefix(CONTROL, parameters)}

    def correction(self, control: Arrays, own: Arrays) -> Correction:
        """Return a shift by the server's control variate less the farm's."""
        shift = {name: variate - own.get(name, 0) for name, variate in control.items()}
        return Correction(shift=shift, wants_gradient=True)

    def message(self, training: Training, own: Arrays) -> tuple[Arrays, Arrays]:
        """Return the changes of the model and of the farm's control variate, and the new variate to keep."""
        control_change = {name: gradient - own.get(name, 0) for name, gradient in training.gradient.items()}
        return training.change | add_prefix(CONTROL, control_change), training.gradient

    def step(self, mean: Arrays, kept: Arrays, turnout: float) -> tuple[Arrays, Arrays]:
        """Return the mean message, with the control variate's change scaled by the turnout, and `kept` as it was."""
        return mean | {CONTROL + name: turnout * delta for name, delta in select_prefix(CONTROL, mean).items()}, kept
