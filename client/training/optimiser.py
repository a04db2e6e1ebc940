"""The optimiser's steps within one round, with the strategy's correction."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ...common.arrays import Arrays
from ...common.config.plan import Plan
from ...common.model.network.device import best_device
from ...strategies.local import Correction

WEIGHT_DECAY = 0.01
MOMENTUM = 0.9
GRADIENT_NORM = 1.0
WARM_UP_STEPS = 3
# The read-out's weights are tiny, and Adam's steps are of one size whatever the weight.
READOUT_PACE = 1 / 60


class LocalOptimiser:
    """Trains the parameters that require a gradient. `scaled` keeps float16 gradients from vanishing."""

    def __init__(self, network: nn.Module, plan: Plan, rate: float, correction: Correction, *, scaled: bool) -> None:
        self.local_steps = 0.0
        self._steps = 0
        self._plan, self._rate, self._pull = plan, rate, correction.pull
        self._trained = trained = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self._start = {name: p.detach().clone() for name, p in trained.items() if correction.pull}
        self._shift = {name: trained[name].new_tensor(values) for name, values in correction.shift.items()}
        self._total = {name: torch.zeros_like(p) for name, p in trained.items() if correction.wants_gradient}
        self._layers = [p for name, p in trained.items() if not name.startswith("readout.")]
        readout = [p for name, p in trained.items() if name.startswith("readout.")]
        # SGD's steps also grow with the gradient, which is as much larger as the weights are smaller.
        pace = READOUT_PACE if plan.optimiser == "adamw" else READOUT_PACE**2
        groups = [{"params": self._layers, "pace": 1}, {"params": readout, "pace": pace}]
        if plan.optimiser == "adamw":
            self._optimiser = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
        else:
            self._optimiser = torch.optim.SGD(groups, momentum=MOMENTUM, fused=True)
        self._scaler = torch.GradScaler(best_device().type, init_scale=2**10, enabled=scaled)

    def step(self, losses: Iterable[Tensor]) -> None:
        """One step on the sum of the losses."""
        self._optimiser.zero_grad()
        for loss in losses:
            if self._trained:
                self._scaler.scale(loss).backward()
        if not self._trained:
            return
        self._steps += 1
        # The optimiser starts afresh in each round, and Adam's first steps are too bold.
        warm_up = min(1, self._steps / WARM_UP_STEPS) if self._plan.schedule == "cosine" else 1
        for group in self._optimiser.param_groups:
            group["lr"] = self._rate * warm_up * group["pace"]
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self._layers, GRADIENT_NORM)
        self._correct()
        self._scaler.step(self._optimiser)
        self._scaler.update()
        # Adam averages its past gradients, and momentum adds them up.
        self.local_steps += warm_up * (
            1 if self._plan.optimiser == "adamw" else (1 - MOMENTUM**self._steps) / (1 - MOMENTUM)
        )

    def mean_gradient(self) -> Arrays:
        return {name: (total / max(self._steps, 1)).cpu().contiguous().numpy() for name, total in self._total.items()}

    @torch.no_grad()
    def _correct(self) -> None:
        for name, parameter in self._trained.items():
            if (gradient := parameter.grad) is None:
                continue
            if name in self._total:
                self._total[name] += gradient.nan_to_num(0, 0, 0)
            if name in self._start:
                gradient.add_(parameter - self._start[name], alpha=self._pull)
            if name in self._shift:
                gradient += self._shift[name]
