"""Both halves of each strategy, and the plan's other choices about training."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from processes import LIGHT
from records import harvests, learnt, saved
from test_recipes import run
from test_strategies import result

from farmfed.client.task import Split
from farmfed.client.training import learner
from farmfed.client.training.optimiser import LocalOptimiser
from farmfed.common.arrays import select_prefix
from farmfed.common.config.plan import Plan
from farmfed.common.config.plan_file import load_plan
from farmfed.common.model.file import load_model
from farmfed.common.model.model import CONTROL
from farmfed.common.model.network.pretrained import pretrained_backbone
from farmfed.common.protocol.compression import dequantize, quantize_int8
from farmfed.server.summary import read_summary
from farmfed.simulation.simulate import simulate
from farmfed.strategies import STRATEGIES, strategy_of
from farmfed.strategies.local import Training

# Each farm's loss is half the squared distance of one weight from its optimum: (examples, optimum, steps).
FARMS = {"a": (3, 0.5, 2), "b": (1, -0.25, 1)}


def after_rounds(name, rounds):
    plan = Plan(strategy=name, pull=1, optimiser="sgd", schedule="step")
    strategy, model, kept, own = strategy_of(plan), {"w": np.zeros(1, np.float32)}, {}, {farm: {} for farm in FARMS}
    for _ in range(rounds):
        weights, mean = strategy.weigh(1, {farm: result(n) for farm, (n, *_) in FARMS.items()}).weights, {}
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


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_learns_a_curve_that_the_linear_model_misses(name, tmp_path):
    keys = {"network": True, "rounds": 12, "strategy": name, "farms": 4, "fraction": 0.75}
    model, summary = learnt(saved(harvests(1500), tmp_path / "all.csv"), **keys)
    assert summary["rmse"] < 0.8 * summary["first_model"]["rmse"]
    assert not [array for array in model.weights if array.startswith(CONTROL)]


def test_fedbn_leaves_each_farm_its_own_batch_norm_and_shares_their_mean(leaves):
    folder = simulate(leaves / "test", Plan(**LIGHT, views=1, strategy="fedbn", rounds=2, farms=3, rounding=0))
    shared, weights = load_model(folder).weights, read_summary(folder)["rounds"][-1]["weights"]
    own = {farm: load_model(folder / "own-models" / f"{farm}.safetensors").weights for farm in weights}
    differing = {name for name in shared if not np.array_equal(own["farm-1"][name], own["farm-2"][name])}
    assert {"mobilevit.norm.weight", "mobilevit.norm.running_var"} <= differing
    assert not [name for name in differing if shared[name].ndim > 1]
    for name in differing:
        np.testing.assert_allclose(sum(weights[f] * own[f][name] for f in own), shared[name], rtol=1e-4, atol=1e-5)


def test_statistics_can_be_kept_local_or_measured_again(leaves):
    keys = {"rounds": 1, "farms": 2, "views": 1, "strategy": "fedavg"}
    local = run(leaves / "test", batch_norm="local", **keys)[0].weights
    again = run(leaves / "test", batch_norm="re-estimated", **keys)[0].weights
    own = load_model(Path("runs/run-1/own-models/farm-1.safetensors")).weights
    for other in (own, again):
        differing = [name for name in local if "backbone." in name and not np.array_equal(local[name], other[name])]
        assert differing
        assert all(".running_" in name for name in differing)


@pytest.mark.parametrize("privacy", ["masked", "trusted-server"])
def test_the_head_alone_learns_by_sgd_from_8_bit_uploads(leaves, privacy):
    keys = {"layers": "head", "optimiser": "sgd", "balance": "sampling", "uploads": "8-bit", "solve": False}
    model, summary = run(leaves / "train", test=leaves / "test", farms=3, views=1, epochs=10, privacy=privacy, **keys)
    assert summary["accuracy"] > 0.75
    assert all(np.array_equal(model.weights[name], array) for name, array in pretrained_backbone(Plan(**LIGHT)).items())
    assert summary["rounds"][0]["bytes_up"] < 3 * (model.weights["head.weight"].size + 6000)


def test_eight_bits_keep_each_number_to_half_a_step():
    change = {"w": np.random.default_rng(0).normal(size=500).astype(np.float32)}
    assert np.abs(dequantize(quantize_int8(change))["w"] - change["w"]).max() <= np.abs(change["w"]).max() / 253


def test_balanced_sampling_draws_the_classes_alike():
    labels = np.repeat([0, 2], [1900, 100])
    drawn = learner.epoch(Split(labels, np.arange(2000), np.arange(0)), "sampling", np.random.default_rng(0))
    assert (labels[drawn] == 2).mean() == pytest.approx(0.5, abs=0.05)


def test_float16_with_scaled_gradients_learns_as_on_an_older_gpu(monkeypatch):
    monkeypatch.setattr(learner, "mixed_precision", lambda device: torch.float16)
    inputs = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    network, split = torch.nn.Linear(2, 2), Split((inputs[:, 0] > 0).astype(int), np.arange(200), np.arange(0))
    start = {name: np.zeros(p.shape, np.float32) for name, p in network.named_parameters()}
    trainer = learner.NetworkLearner(network, network, lambda rows, _: [inputs[rows]], start, Plan(epochs=5))
    trainer.take(start)
    trainer.train(split, 0.05, learner.Correction(), np.random.default_rng(0), lambda _: None)
    assert (trainer.logits(split.training).argmax(axis=1) == split.labels).mean() > 0.95


def test_the_plan_for_drivers_tells_left_from_right(tmp_path):
    rng, rows = np.random.default_rng(0), ["subject,classname,img"]
    for driver, photos in enumerate([*[24] * 10, 4]):
        for number in range(photos):
            pose, image = ("c0", "c1", "c3")[number % 3], Image.fromarray(rng.integers(40, 140, (6, 6, 3), np.uint8))
            image = image.resize((64, 64), Image.Resampling.BICUBIC)
            if pose != "c0":
                ImageDraw.Draw(image).circle((60 if pose == "c1" else 4, rng.uniform(15, 50)), 16, "white")
            (tmp_path / "imgs" / "train" / pose).mkdir(parents=True, exist_ok=True)
            image.save(tmp_path / "imgs" / "train" / pose / f"img_{len(rows)}.jpg")
            rows.append(f"p{driver:03},{pose},img_{len(rows)}.jpg")
    (listed := tmp_path / "driver_imgs_list.csv").write_text("\n".join(rows))
    small = LIGHT | {"rounds": 2, "min_examples": 10, "held_out": 0.3}
    plan = load_plan(Path(__file__).parents[1] / "plans" / "distracted-driver.toml", small)
    summary = read_summary(simulate(listed, plan, by="subject"))
    assert list(summary["farms"]) == [f"p{driver:03}" for driver in range(10)]
    assert [len(one["weights"]) for one in summary["rounds"]] == [3, 3]
    texting = [recall for name, recall in summary["per_class_recall"].items() if name.startswith("texting")]
    assert summary["focus_recall"] == pytest.approx(np.mean(texting))
    assert len(texting) == 2
    assert min(texting) > 0.8
