"""One round of local training."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..common.arrays import Arrays
from ..common.console import Report
from ..common.model.hybrid import best_device
from ..common.model.speed import has_bfloat16, prepared_for_training
from ..common.plan import Plan
from .task import Split

WEIGHT_DECAY = 0.01
GRADIENT_NORM = 1.0
WARM_UP_STEPS = 3
FLOAT32_AT_ONCE = 8
# The read-out's weights are tiny, and Adam's steps are of one size whatever the weight.
READOUT_PACE = 1 / 60

Inputs = Callable[[np.ndarray, np.random.Generator | None], list[np.ndarray]]
"""The network's arguments for the given rows, augmented if there is a generator."""


def balanced_loss(balance: str, logits: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """`counts` is the farm's examples of each class."""
    if balance == "class-weights":
        return functional.cross_entropy(logits, labels, weight=counts.sum() / (len(counts) * counts.clamp(min=1)))
    # With the farm's class shares given for free, the network need not learn them, nor unlearn the classes it lacks.
    return functional.cross_entropy(logits + (counts + 0.5).log(), labels)


class NetworkLearner:
    def __init__(
        self, network: nn.Module, forward: Callable[..., Tensor], inputs: Inputs, trained: list[str], plan: Plan
    ) -> None:
        self._device = best_device()
        self._network = prepared_for_training(network, self._device)
        self._forward = forward
        self._inputs = inputs
        self._trained = trained
        self._plan = plan
        self._bfloat16 = plan.layers == "upper" and has_bfloat16(self._device)
        # In float32 a whole batch would take a farm past 2 GB, and halves are no slower.
        self._at_once = FLOAT32_AT_ONCE if plan.layers == "upper" and not self._bfloat16 else plan.batch_size

    def train(self, split: Split, learning_rate: float, rng: np.random.Generator, report: Report) -> Arrays:
        plan, network = self._plan, self._network.train()
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(name in self._trained)
        layers = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
        readout = [layers.pop(name) for name in list(layers) if name.startswith("readout.")]
        groups = [{"params": list(layers.values()), "pace": 1}, {"params": readout, "pace": READOUT_PACE}]
        optimiser = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
        labels = torch.tensor(split.labels, device=self._device)
        steps = [rows for _ in range(plan.epochs) for rows in _evenly(rng.permutation(split.training), plan.batch_size)]

        with torch.random.fork_rng():
            torch.manual_seed(rng.integers(2**63))
            for step, rows in enumerate(steps):
                # Adam starts afresh in each round, and its first steps are too bold.
                warm_up = min(1, (step + 1) / WARM_UP_STEPS) if plan.schedule == "cosine" else 1
                for group in optimiser.param_groups:
                    group["lr"] = learning_rate * warm_up * group["pace"]
                optimiser.zero_grad()
                for part in _evenly(rows, self._at_once):
                    logits = self._logits(part, rng)
                    counts = labels[split.training].bincount(minlength=logits.shape[1]).float()
                    (balanced_loss(plan.balance, logits, labels[part], counts) * (len(part) / len(rows))).backward()
                nn.utils.clip_grad_norm_(layers.values(), GRADIENT_NORM, foreach=True)
                optimiser.step()
                report((step + 1) / len(steps))
        state = network.state_dict()
        return {name: state[name].cpu().contiguous().numpy() for name in self._trained}

    def logits(self, rows: np.ndarray) -> np.ndarray:
        self._network.eval()
        with torch.no_grad():
            return torch.cat([self._logits(batch, None) for batch in _evenly(rows, self._at_once)]).cpu().numpy()

    def _logits(self, rows: np.ndarray, rng: np.random.Generator | None) -> Tensor:
        batch = [torch.from_numpy(array).to(self._device) for array in self._inputs(rows, rng)]
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            return self._forward(*batch).float()


def _evenly(rows: np.ndarray, most: int) -> list[np.ndarray]:
    """Batches of nearly one size, since a last batch of one photo would upset batch norm."""
    return np.array_split(rows, -(-len(rows) // most)) if len(rows) else []
