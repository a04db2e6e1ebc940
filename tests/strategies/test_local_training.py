"""The farm's and the server's half of each strategy, on cases worked by hand."""

import numpy as np
import pytest
import torch
from fit_results import result

from farmfed.client.training.optimiser import LocalOptimiser
from farmfed.common.arrays import select_prefix
from farmfed.common.config.plan import Plan
from farmfed.common.model.model import CONTROL
from farmfed.strategies import strategy_of
from farmfed.strategies.local import Training

# Each farm's loss is half the squared distance of one weight from its optimum: (examples, optimum, steps).
FARMS = {"a": (3, 0.5, 2), "b": (1, -0.25, 1)}


def after_rounds(name, rounds):
    plan = Plan(strategy=name, pull=1, optimiser="sgd", schedule="step")
    strategy = strategy_of(plan)
    model = {"w": np.zeros(1, np.float32)}
    kept = {}
    own = {farm: {} for farm in FARMS}
    for _ in range(rounds):
        weights = strategy.weigh(1, {farm: result(n) for farm, (n, *_) in FARMS.items()}).weights
        mean = {}
        for farm, (_, optimum, steps) in FARMS.items():
            network = torch.nn.ParameterDict({"w": torch.tensor(model["w"])})
            stepper = LocalOptimiser(
                network, plan, 0.1, strategy.correction(select_prefix(CONTROL, model), own[farm]), scaled=False
            )
            for _ in range(steps):
                stepper.step([((network.w - optimum) ** 2 / 2).sum()])
            trained = Training(
                {"w": network.w.detach().numpy() - model["w"]}, stepper.local_steps, stepper.mean_gradient()
            )
            message, own[farm] = strategy.message(trained, own[farm])
            assert {key: part.shape for key, part in message.items()} == strategy.message_shapes({"w": (1,)})
            mean = {key: mean.get(key, 0) + weights[farm] * part for key, part in message.items()}
        change, kept = strategy.step(mean, kept, 1)
        model = {key: model.get(key, 0) + part for key, part in change.items()}
    return model["w"].item()


@pytest.mark.parametrize(
    ("name", "rounds", "expected"),
    [
        # Plain steps take a to 0.05 and then 0.14, and b to -0.025. With a pull of 1, a ends at 0.135.
        ("fedavg", 1, 0.75 * 0.14 - 0.25 * 0.025),
        ("fedprox", 1, 0.75 * 0.135 - 0.25 * 0.025),
        # With momentum 0.9, a's two steps hold 1 + 1.9 gradients.
        ("fednova", 1, (0.75 * 2.9 + 0.25) * (0.75 * 0.14 / 2.9 - 0.25 * 0.025)),
        ("feddyn", 1, 2 * 0.055),
        # The farms' linear terms are then 0.135 and -0.025, and they move by 0.06885 and -0.0335.
        ("feddyn", 2, 0.11 + 0.017675 + (0.055 + 0.017675)),
        ("scaffold", 1, 0.0575),
        # The control variates are then -0.475 and 0.25, and the farms move by 0.0224 and 0.0055.
        ("scaffold", 2, 0.0575 + 0.01395),
    ],
)
def test_cases_worked_by_hand(name, rounds, expected):
    assert after_rounds(name, rounds) == pytest.approx(expected, abs=1e-6)


def test_the_servers_memory_grows_by_the_share_of_farms_that_took_part():
    mean = {"w": np.array(1.0), CONTROL + "w": np.array(2.0)}
    assert strategy_of(Plan(strategy="scaffold")).step(mean, {}, 0.25)[0] == {"w": 1, CONTROL + "w": 0.5}
    assert strategy_of(Plan(strategy="feddyn", pull=2)).step({"w": 1}, {"w": 1}, 0.25) == ({"w": 0.75}, {"w": 0.5})
