"""SCAFFOLD (Karimireddy et al. 2020): each step is shifted from the farm's own gradient towards the federation's."""

from collections.abc import Mapping

from flwr.common import FitRes

from ..common.arrays import Arrays, Shapes, add_prefix, select_prefix
from ..common.model.model import CONTROL
from .fedavg import FedAvgStrategy, Weighing, equal_weights
from .local import Correction, Training


class ScaffoldStrategy(FedAvgStrategy):
    """A farm's control variate is its mean gradient over the round.

    Under plain SGD that is the paper's option II, and unlike that formula it holds for any optimiser.
    """

    def weigh(self, server_round: int, results: Mapping[str, FitRes]) -> Weighing:
        return Weighing(equal_weights(results))

    def message_shapes(self, parameters: Shapes) -> Shapes:
        return {**parameters, **add_prefix(CONTROL, parameters)}

    def correction(self, control: Arrays, own: Arrays) -> Correction:
        return Correction(shift={name: c - own.get(name, 0) for name, c in control.items()}, wants_gradient=True)

    def message(self, training: Training, own: Arrays) -> tuple[Arrays, Arrays]:
        moved = {name: gradient - own.get(name, 0) for name, gradient in training.gradient.items()}
        return training.change | add_prefix(CONTROL, moved), training.gradient

    def step(self, mean: Arrays, kept: Arrays, turnout: float) -> tuple[Arrays, Arrays]:
        return mean | {CONTROL + name: turnout * moved for name, moved in select_prefix(CONTROL, mean).items()}, kept
