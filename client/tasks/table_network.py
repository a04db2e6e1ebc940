"""A table's model as the rounds train it: the linear fit, and one hidden layer beside it."""

import numpy as np
import torch
from torch import Tensor, nn

from ...common.config.plan import Plan
from ...common.model.model import Model
from ...common.model.trainable import trainable_arrays
from ..training.learner import NetworkLearner


class _Network(nn.Module):
    def __init__(self, terms: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.head = nn.Linear(terms, outputs)
        self.hidden = nn.Linear(terms, hidden)
        self.top = nn.Linear(hidden, outputs, bias=False)

    def forward(self, terms: Tensor) -> Tensor:
        return self.head(terms) + self.top(self.hidden(terms).relu())


def network_learner(model: Model, terms: np.ndarray, plan: Plan) -> NetworkLearner:
    """Build the learner of a table's network. `terms` has a row for each of the farm's rows."""
    arrays = trainable_arrays(model, "all")
    with torch.device("meta"):
        network = _Network(terms.shape[1], *arrays["top.weight"].shape[::-1])
    network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()}, assign=True)
    return NetworkLearner(network, network, lambda rows, _: [terms[rows].astype(np.float32)], arrays, plan)
