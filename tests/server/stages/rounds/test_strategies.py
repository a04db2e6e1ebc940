"""Each strategy in a whole run."""

import numpy as np
import pytest
from processes import LIGHT
from records import harvests, learnt, saved

from farmfed.common.config.plan import Plan
from farmfed.common.model.file import load_model
from farmfed.common.model.model import CONTROL
from farmfed.server.runs import read_summary
from farmfed.simulation.simulate import simulate
from farmfed.strategies import STRATEGIES


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_learns_a_curve_that_the_linear_model_misses(name, tmp_path):
    keys = {"network": True, "rounds": 12, "strategy": name, "farms": 4, "fraction": 0.75}
    model, summary = learnt(saved(harvests(1500), tmp_path / "all.csv"), **keys)
    assert summary["rmse"] < 0.8 * summary["first_model"]["rmse"]
    assert not [array for array in model.weights if array.startswith(CONTROL)]


def test_fedbn_leaves_each_farm_its_own_batch_norm_and_shares_their_mean(leaves):
    folder = simulate(leaves / "test", Plan(**LIGHT, views=1, strategy="fedbn", rounds=2, farms=3, rounding=0))
    shared = load_model(folder).weights
    weights = read_summary(folder)["rounds"][-1]["weights"]
    own = {farm: load_model(folder / "own-models" / f"{farm}.safetensors").weights for farm in weights}
    differing = {name for name in shared if not np.array_equal(own["farm-1"][name], own["farm-2"][name])}
    assert {"mobilevit.norm.weight", "mobilevit.norm.running_var"} <= differing
    assert not [name for name in differing if shared[name].ndim > 1]
    for name in differing:
        np.testing.assert_allclose(sum(weights[f] * own[f][name] for f in own), shared[name], rtol=1e-4, atol=1e-5)
