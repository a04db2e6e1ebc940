"""Take a farm's local steps within one round, with the strategy's correction to each gradient."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ...common.arrays import Arrays
from ...common.config.plan import Plan
from ...common.model.network.device import best_device
from ...common.model.readout import ReadOut
from ...strategies.local import Correction

WEIGHT_DECAY = 0.01
MOMENTUM = 0.9
GRADIENT_NORM = 1.0
WARM_UP_STEPS = 3
# The read-out's weights are tiny, and Adam's steps are of one size whatever the weight.
READOUT_PACE = 1 / 60


class LocalOptimiser:
    """The optimiser of one round, which trains those of a network's parameters that require a gradient.

    Args:
        network: The network to train.
        plan: Names the optimiser and the schedule.
        rate: The round's learning rate.
        correction: What the strategy adds to each gradient, such as FedProx's proximal term.
        scaled: Whether to scale the loss, which keeps float16 gradients from vanishing.
    """

    def __init__(self, network: nn.Module, plan: Plan, rate: float, correction: Correction, *, scaled: bool) -> None:
        self.local_steps = 0.0
        """The effective number of steps so far: each gradient counts by its part in the change (as in FedNova)."""
        self._steps = 0
        self._plan = plan
        self._rate = rate
        self._pull = correction.pull
        self._trained = trained = {
            name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad
        }
        self._start = {name: parameter.detach().clone() for name, parameter in trained.items() if correction.pull}
        self._shift = {name: trained[name].new_tensor(values) for name, values in correction.shift.items()}
        self._gradient_sums = {
            name: torch.zeros_like(parameter) for name, parameter in trained.items() if correction.wants_gradient
        }
        self._layers = [parameter for name, parameter in trained.items() if not name.startswith(ReadOut.PREFIX)]
        readout = [parameter for name, parameter in trained.items() if name.startswith(ReadOut.PREFIX)]
        # SGD's steps also grow with the gradient, which is as much larger as the weights are smaller.
        pace = READOUT_PACE if plan.optimiser == "adamw" else READOUT_PACE**2
        groups = [{"params": self._layers, "pace": 1}, {"params": readout, "pace": pace}]
        if plan.optimiser == "adamw":
            self._optimiser = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
        else:
            self._optimiser = torch.optim.SGD(groups, momentum=MOMENTUM, fused=True)
        self._scaler = torch.GradScaler(best_device().type, init_scale=2**10, enabled=scaled)

    def step(self, losses: Iterable[Tensor]) -> None:
        """Take one step on the sum of the losses. Each is backpropagated before the next is drawn."""
        self._optimiser.zero_grad()
        for loss in losses:
            if self._trained:
                self._scaler.scale(loss).backward()
        if not self._trained:
            return
        self._scaler.unscale_(self._optimiser)
        if self._overflowed():
            # The scaler would skip the step too, but fused SGD would by then have allocated momentum and left it unset.
            self._scaler.update()
            return
        self._steps += 1
        # The optimiser starts afresh in each round, and Adam's first steps are too bold.
        warm_up = min(1, self._steps / WARM_UP_STEPS) if self._plan.schedule == "cosine" else 1
        for group in self._optimiser.param_groups:
            group["lr"] = self._rate * warm_up * group["pace"]
        nn.utils.clip_grad_norm_(self._layers, GRADIENT_NORM)
        self._correct()
        self._scaler.step(self._optimiser)
        self._scaler.update()
        # Adam averages its past gradients, and momentum adds them up.
        self.local_steps += warm_up * (
            1 if self._plan.optimiser == "adamw" else (1 - MOMENTUM**self._steps) / (1 - MOMENTUM)
        )

    def mean_gradient(self) -> Arrays:
        """Return the mean of the steps' gradients before their correction, or nothing if the strategy wants none."""
        return {
            name: (total / max(self._steps, 1)).cpu().contiguous().numpy()
            for name, total in self._gradient_sums.items()
        }

    def _overflowed(self) -> bool:
        """Tell whether the scaled loss gave a gradient that float16 cannot hold."""
        if not self._scaler.is_enabled():
            return False
        gradients = [parameter.grad for parameter in self._trained.values() if parameter.grad is not None]
        return not torch.stack([gradient.isfinite().all() for gradient in gradients]).all()

    @torch.no_grad()
    def _correct(self) -> None:
        """Add the strategy's proximal term and shift to each gradient, after noting it for `mean_gradient`."""
        for name, parameter in self._trained.items():
            if (gradient := parameter.grad) is None:
                continue
            if name in self._gradient_sums:
                self._gradient_sums[name] += gradient.nan_to_num(0, 0, 0)
            if name in self._start:
                gradient.add_(parameter - self._start[name], alpha=self._pull)
            if name in self._shift:
                gradient += self._shift[name]
