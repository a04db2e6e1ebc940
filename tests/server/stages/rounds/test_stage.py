"""The rounds, under the plan's choices about training."""

from pathlib import Path

import numpy as np
import pytest
from photo_runs import run
from processes import LIGHT

from farmfed.common.config.plan import Plan
from farmfed.common.model.file import load_model
from farmfed.common.model.network.pretrained import pretrained_backbone


def test_a_target_that_the_first_model_meets_spares_the_rounds(leaves):
    assert run(leaves / "train", stop_at=0.5)[1]["rounds"] == []


def test_sampling_minimums_and_chosen_classes(leaves):
    keys = {"farms": 8, "fraction": 0.4, "rounds": 3, "min_examples": 14, "classes": ("Rust", "healthy")}
    _, summary = run(leaves / "train", **keys)
    assert summary["classes"] == ["healthy", "Rust"]
    assert 3 < len(summary["farms"]) < 8
    assert min(farm["examples"] for farm in summary["farms"].values()) >= 14
    assert {len(one["weights"]) for one in summary["rounds"]} == {round(0.4 * len(summary["farms"]))}
    assert len({tuple(one["weights"]) for one in summary["rounds"]}) > 1


def test_farms_with_one_photo_each(leaves):
    _, summary = run(leaves / "test", test=leaves / "train", farms=40, rounds=1, fraction=0.2)
    assert summary["accuracy"] > 0.78
    assert [one["kept"] for one in summary["rounds"]] == [True]
    assert summary["before_last_solve"]["accuracy"] > 0.7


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
    model, summary = run(leaves / "train", test=leaves / "test", farms=3, alpha=100, epochs=10, privacy=privacy, **keys)
    assert summary["accuracy"] > 0.78
    assert all(np.array_equal(model.weights[name], array) for name, array in pretrained_backbone(Plan(**LIGHT)).items())
    assert summary["rounds"][0]["bytes_up"] < 3 * (model.weights["head.weight"].size + 6000)
