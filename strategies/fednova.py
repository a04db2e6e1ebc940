"""FedNova (Wang et al. 2020): changes are averaged per step, so a farm that takes more steps does not count twice."""

import numpy as np

from ..common.arrays import Arrays, Shapes
from .fedavg import FedAvgStrategy
from .local import Training

EFFORT = "effort"


class FedNovaStrategy(FedAvgStrategy):
    def message_shapes(self, parameters: Shapes) -> Shapes:
        return {**parameters, EFFORT: (1,)}

    def message(self, training: Training, own: Arrays) -> tuple[Arrays, Arrays]:
        per_step = {name: moved / training.local_steps for name, moved in training.change.items()}
        return per_step | {EFFORT: np.array([training.local_steps], np.float32)}, own

    def step(self, mean: Arrays, kept: Arrays, turnout: float) -> tuple[Arrays, Arrays]:
        return {name: mean[EFFORT][0] * per_step for name, per_step in mean.items() if name != EFFORT}, kept
