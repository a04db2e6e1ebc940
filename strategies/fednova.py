"""FedNova (Wang et al. 2020): changes are averaged per step, so a farm that takes more steps does not count twice."""

import numpy as np

from ..common.arrays import Arrays, Shapes
from .fedavg import FedAvgStrategy
from .local import Training

LOCAL_STEPS = "effort"
"""The name of the array in a message that holds the farm's number of local steps."""


class FedNovaStrategy(FedAvgStrategy):
    """Normalised averaging, in which a farm sends its change for one local step, and its number of steps."""

    def message_shapes(self, parameters: Shapes) -> Shapes:
        """Return the parameters' shapes, and that of one number for the local steps."""
        return {**parameters, LOCAL_STEPS: (1,)}

    def message(self, training: Training, own: Arrays) -> tuple[Arrays, Arrays]:
        """Return the change for one local step with the number of steps, and `own` as it was."""
        per_step = {name: delta / training.local_steps for name, delta in training.change.items()}
        return per_step | {LOCAL_STEPS: np.array([training.local_steps], np.float32)}, own

    def step(self, mean: Arrays, kept: Arrays, turnout: float) -> tuple[Arrays, Arrays]:
        """Return the mean change for one step times the mean number of steps, and `kept` as it was."""
        return {name: mean[LOCAL_STEPS][0] * per_step for name, per_step in mean.items() if name != LOCAL_STEPS}, kept
