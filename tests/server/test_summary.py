import json

import pytest

from farmfed.simulation.data.leaves import DISEASES


def test_the_summary(simulated):
    summary = json.loads((simulated / "summary.json").read_text())
    assert summary["classes"] == list(summary["per_class_f1"]) == list(DISEASES)
    assert (summary["scored_on"], summary["scored_examples"]) == ("test", 40)
    assert min(summary["accuracy"], summary["macro_f1"]) > 0.85
    assert sum(farm["examples"] for farm in summary["farms"].values()) == 144
    weights = (simulated / "model.safetensors").stat().st_size / 4
    assert all(min(farm["bytes_up"], farm["bytes_down"]) > weights for farm in summary["farms"].values())
    assert all(0 < one["bytes_up"] < 3 * weights for one in summary["rounds"]), "under a byte a weight, sent once"
    first, *_, last = summary["rounds"]
    assert len(summary["rounds"]) == 5
    assert sum(last["weights"].values()) == pytest.approx(1)
    assert last["weights"] != first["weights"]
    assert set() < set(last["hard_classes"]) <= set(DISEASES)
