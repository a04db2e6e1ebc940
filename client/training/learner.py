"""One round of local training."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...common.arrays import Arrays
from ...common.config.plan import Plan
from ...common.io.console import OnProgress
from ...common.model.network.device import best_device, mixed_precision
from ...strategies.local import Correction, Training
from ..task import Learner, Split
from .optimiser import LocalOptimiser

FLOAT32_AT_ONCE = 8
"""In float32 a whole batch would take a farm past 2 GB, and parts of this size are no slower."""

Inputs = Callable[[np.ndarray, np.random.Generator | None], list[np.ndarray]]
"""Returns the network's arguments for the given rows, varied at random if there is a generator."""


def balanced_loss(balance: str, logits: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """Return the cross-entropy, with the plan's `balance` for a farm that has `counts` examples of each class."""
    if balance == "class-weights":
        return functional.cross_entropy(logits, labels, weight=counts.sum() / (len(counts) * counts.clamp(min=1)))
    if balance == "logit-adjustment":
        # Given the farm's class shares, the network need not learn them, nor unlearn the classes that the farm lacks.
        logits = logits + (counts + 0.5).log()
    return functional.cross_entropy(logits, labels)


def training_precision(device: torch.device, plan: Plan) -> torch.dtype | None:
    """Return the 16-bit type to train in, or None for float32.

    A table's network is too small to gain from 16 bits, which would blur its linear fit.
    """
    is_quicker = plan.layers == "upper" or (device.type == "cuda" and not plan.target)
    return mixed_precision(device) if is_quicker else None


def epoch(split: Split, balance: str, rng: np.random.Generator) -> np.ndarray:
    """Return the training rows of one epoch: shuffled, or drawn so that the classes are equally common."""
    if balance != "sampling" or not len(split.training):
        return rng.permutation(split.training)
    labels = split.labels[split.training]
    rarity = 1 / np.bincount(labels)[labels]
    return rng.choice(split.training, len(labels), p=rarity / rarity.sum())


class NetworkLearner(Learner):
    """A `Learner` for any PyTorch network.

    Args:
        network: Holds the model's weights.
        forward: Takes what `inputs` returns, as tensors, to logits.
        inputs: Gives the network's arguments for some rows.
        trained: The model's values of the arrays to train.
        plan: Sets the optimiser, the epochs and the batches.
    """

    def __init__(
        self, network: nn.Module, forward: Callable[..., Tensor], inputs: Inputs, trained: Arrays, plan: Plan
    ) -> None:
        self._device = best_device()
        self._network = network.to(self._device)
        self._forward = forward
        self._inputs = inputs
        self._start = trained
        self._plan = plan
        self._precision = training_precision(self._device, plan)
        self._at_once = FLOAT32_AT_ONCE if plan.layers == "upper" and not self._precision else plan.batch_size

    def load(self, arrays: Arrays) -> None:
        self._network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()}, strict=False)

    def train(
        self,
        split: Split,
        learning_rate: float,
        correction: Correction,
        rng: np.random.Generator,
        on_progress: OnProgress,
    ) -> Training:
        plan = self._plan
        network = self._network.train()
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(name in self._start and learning_rate > 0)
        if not learning_rate:
            for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
                norm.momentum = None  # The plain mean over the batches.
        optimiser = LocalOptimiser(network, plan, learning_rate, correction, scaled=self._precision == torch.float16)
        passes = (epoch(split, plan.balance, rng) for _ in range(plan.epochs if learning_rate else 1))
        steps = [rows for order in passes for rows in _evenly(order, plan.batch_size)]

        # Left to itself, `fork_rng` would start every card, even one that cannot be used.
        with torch.random.fork_rng(devices=[self._device] if self._device.type == "cuda" else []):
            torch.manual_seed(rng.integers(2**63))
            for step, rows in enumerate(steps):
                parts = _evenly(rows, self._at_once)
                optimiser.step(self._loss(part, split, rng) * (len(part) / len(rows)) for part in parts)
                on_progress((step + 1) / len(steps))
        state = network.state_dict()
        change = {name: np.subtract(state[name].cpu().numpy(), start, order="C") for name, start in self._start.items()}
        return Training(change, optimiser.local_steps or 1, optimiser.mean_gradient())

    def logits(self, rows: np.ndarray) -> np.ndarray:
        self._network.eval()
        with torch.no_grad():
            return torch.cat([self._logits(batch, None) for batch in _evenly(rows, self._at_once)]).cpu().numpy()

    def _loss(self, rows: np.ndarray, split: Split, rng: np.random.Generator) -> Tensor:
        logits = self._logits(rows, rng)
        if split.targets is not None:
            return functional.mse_loss(logits[:, 0], logits.new_tensor(split.targets[rows]))
        labels = torch.tensor(split.labels[rows])
        counts = logits.new_tensor(split.class_counts(logits.shape[1]))
        return balanced_loss(self._plan.balance, logits, labels.to(self._device), counts)

    def _logits(self, rows: np.ndarray, rng: np.random.Generator | None) -> Tensor:
        batch = [torch.from_numpy(array).to(self._device) for array in self._inputs(rows, rng)]
        with torch.autocast(self._device.type, self._precision, enabled=bool(self._precision)):
            return self._forward(*batch).float()


def _evenly(rows: np.ndarray, most: int) -> list[np.ndarray]:
    """Cut rows into batches of nearly one size, since a last batch of one photo would upset batch norm."""
    return np.array_split(rows, -(-len(rows) // most)) if len(rows) else []
