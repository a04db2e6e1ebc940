"""Differential privacy."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from processes import SMALL, free_address
from scipy.stats import chisquare, norm

from farmfed.client.handlers import dp
from farmfed.client.handlers.readout import FeatureRows
from farmfed.common.config.plan_file import load_plan
from farmfed.common.dp.accounting import epsilon_of, rho_for
from farmfed.common.dp.noise import LEVELS, discrete_gaussian, noisy
from farmfed.common.errors import UserError
from farmfed.common.io.console import no_progress
from farmfed.common.model.card import Architecture, ModelCard
from farmfed.common.model.model import Model
from farmfed.server.transport.client_manager import FarmLostError
from farmfed.simulation.leaves import DISEASES


@pytest.mark.parametrize("sigma", [0.8, 3.3])
def test_the_noise_is_a_discrete_gaussian(sigma):
    reach = round(3 * sigma)
    values = discrete_gaussian(sigma, 200_000)
    found = np.bincount(values[np.abs(values) <= reach] + reach)
    expected = np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * sigma**2))
    assert chisquare(found, expected * found.sum() / expected.sum()).pvalue > 1e-7
    assert not np.array_equal(values[:99], discrete_gaussian(sigma, 99))


@pytest.mark.parametrize("epsilon", [0.5, 3, 8])
def test_a_quorums_noise_meets_the_gaussian_mechanisms_exact_bound(epsilon):
    rho = rho_for(epsilon, 1e-5)
    assert epsilon * 0.999 < epsilon_of(rho, 1e-5) <= epsilon
    sigma = sum(noisy(np.zeros(100_000), rho, quorum=4)["noisy"] for _ in range(4)).std() / LEVELS
    # Balle and Wang 2018, for a sensitivity of 1.
    low, high = norm.cdf(np.array([-1, 1]) / (2 * sigma) - epsilon * sigma)
    assert 1e-7 < high - np.exp(epsilon) * low < 1e-5


@given(
    st.integers(0, 2**32 - 1), st.sampled_from(["moments", "gradient", "score"]), st.integers(-30, 30), st.booleans()
)
def test_one_example_moves_a_release_by_at_most_one(seed, what, exponent, is_held_out):
    rng = np.random.default_rng(seed)

    def draw(*shape, scale=1):
        return rng.normal(0, scale, shape).astype(np.float32)

    weights = {"readout.mean": draw(40), "readout.scale": np.abs(draw(40)), "head.bias": draw(3)}
    weights |= {"readout.weight": draw(3, 40, scale=10.0**exponent), "readout.bias": draw(3)}
    model = Model(ModelCard(architecture=Architecture(backbone="resnet34"), classes=tuple("abc")), weights)
    features, labels, row = draw(100, 40), rng.integers(3, size=100), 90 if is_held_out else 5
    features[row] *= 10.0 ** rng.integers(-9, 9)

    def release(kept):
        rows = FeatureRows([features[kept]], labels[kept], "", no_progress)
        with np.errstate(all="ignore"):
            return dp.total(what, rows, int(kept[:80].sum()), model, weights["readout.weight"])

    change = release(np.ones(100, bool)) - release(np.arange(100) != row)
    assert np.linalg.norm(change) <= 1.001


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"recipe": "default"}, "default recipe's rounds cannot honour it"),
        ({"recipe": "paper"}, "paper recipe's rounds cannot honour it"),
        ({"classes": ()}, "must list its classes"),
        ({"privacy": "trusted-server"}, "must be masked"),
    ],
)
def test_a_plan_that_cannot_honour_epsilon_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        load_plan(None, {"epsilon": 3, "classes": DISEASES} | keys)


def test_a_private_run_learns_tells_nothing_else_and_pays_for_repeats(in_process, leaves, capsys):
    told, rhos = set(), []

    def failing_twice(ask, reply):
        told.update((ask["kind"], key, value) for key, value in reply.metrics.items())
        assert reply.num_examples == 0
        if ask["kind"] == "release" and not rhos.append(ask["rho"]) and len(rhos) in (9, 12):
            raise KeyboardInterrupt if len(rhos) == 9 else FarmLostError("it is out of reach")
        return reply

    keys = {"epsilon": 30, "classes": DISEASES, "farms": 4, "quorum": 3, "data": leaves / "train", "held_out": 0.3}
    with pytest.raises(KeyboardInterrupt):
        in_process("run", {"farm-4": failing_twice}, **keys)
    _, summary = in_process("run", {"farm-4": failing_twice}, **keys)
    assert "ends after 39 of 40" in capsys.readouterr().err
    assert 29.5 < summary["epsilon_spent"] <= 30.000001
    assert summary["accuracy"] > 0.5
    assert (summary["per_class_f1"], summary["farms"]["farm-1"]["examples"]) == ({}, None)
    holdings = ("census", "holdings", '{"examples":0,"classes":[],"columns":{},"trusting":true}')
    assert {one for one in told if one[1:] != ("examples", 0)} == {holdings}


def test_a_farm_keeps_its_total_and_its_ceiling(machine, farms, tmp_path):
    coop, address, data = machine(), free_address(), shutil.copytree(farms["farm-1"], tmp_path / "photos")
    plain = ["farm-server", "--listen", address, "--farms", 1, *SMALL[:4]]
    private_run = [*plain, "--epsilon", 3, "--classes", *DISEASES]
    server = coop.start(*private_run)
    coop.client(data, address, "--max-epsilon", 4).succeeds().says("has spent epsilon 3.00 of at most 4")
    server.succeeds()
    answer, *_ = json.loads(coop.start("farmfed", "predict", "farm-model", data, "--json").succeeds().output)
    assert (answer["sure"], answer["doubt"]) == (False, "unchecked")

    moved = data.rename(tmp_path / "moved")
    for command, refusal in ((private_run, "past its ceiling"), (plain, "The plan has no epsilon")):
        server = coop.start(*command)
        coop.client(moved, address).fails(refusal)
        server.end()
