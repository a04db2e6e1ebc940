import pytest
import torch

from farmfed.client.training.optimiser import LocalOptimiser
from farmfed.common.config.plan import Plan
from farmfed.strategies.local import Correction


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_a_first_step_that_overflows_in_float16_leaves_no_trace(name, monkeypatch):
    monkeypatch.setattr(torch, "empty_like", lambda tensor: torch.full_like(tensor, torch.nan))

    def after(*factors):
        network = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.ones_(network.weight)
        optimiser = LocalOptimiser(network, Plan(optimiser=name), 0.1, Correction(wants_gradient=True), scaled=True)
        for factor in factors:
            optimiser.step([network.weight.sum() * factor])
        return network.weight.item(), optimiser.local_steps, optimiser.mean_gradient()["weight"].item()

    assert after(torch.inf, 0.5, 0.5) == pytest.approx(after(0.5, 0.5))
