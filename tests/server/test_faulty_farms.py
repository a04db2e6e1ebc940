"""Farms that send nonsense or vanish, played in process so that the moment can be chosen exactly."""

from dataclasses import replace

import numpy as np
import pytest
from flwr.common import ndarrays_to_parameters
from processes import LIGHT
from virtual import arrays_changed, vanishing_after

from farmfed.common.config.plan import Plan
from farmfed.common.errors import UserError
from farmfed.common.model.network.pretrained import pretrained_backbone
from farmfed.server import membership


@pytest.fixture
def federate(in_process):
    """With a trusted server, which can see whose reply is bad. farm-2 is the one that is tampered with."""

    def run(out, tamper=None, **keys):
        return in_process(out, {"farm-2": tamper} if tamper else {}, privacy="trusted-server", **keys)

    return run


def largest_change(model):
    """How far the rounds have moved any weight of the backbone's convolutions."""
    start = pretrained_backbone(Plan(**LIGHT))
    return max(np.abs(model.weights[name] - array).max() for name, array in start.items() if array.ndim > 1)


def with_f1(text):
    return lambda reply: replace(reply, metrics=reply.metrics | {"per_class_f1": text})


FAULTS = [
    ("update", arrays_changed(lambda a: {name: x * np.nan for name, x in a.items()}), "not finite"),
    ("update", arrays_changed(lambda a: {name: x + 1e30 for name, x in a.items()}), "values beyond"),
    ("update", arrays_changed(lambda a: {name: x[:1] for name, x in a.items()}), "has the shape"),
    ("update", arrays_changed(lambda a: {name: x.astype(np.int32) for name, x in a.items()}), "has the type"),
    ("update", arrays_changed(lambda a: {"x": np.zeros(10**7)}), "exceed"),
    ("update", lambda reply: replace(reply, parameters=ndarrays_to_parameters([])), "one array of bytes"),
    ("train", with_f1('{"rust": 1.5}'), "less than or equal to 1"),
    ("train", with_f1('{"smut": 1}'), "does not hold"),
    ("train", lambda reply: replace(reply, metrics=reply.metrics | {"training_examples": str(10**9)}), "claims"),
    ("train", lambda reply: replace(reply, metrics=reply.metrics | {"missing": "../../secret"}), "asks for a patch"),
]


def test_a_bad_reply_is_left_out_of_its_round_with_the_reason(federate, monkeypatch):
    monkeypatch.setattr(membership, "SECONDS_BEFORE_RETRY", 0)

    def tamper(request, reply):
        kind, corrupt, _ = (
            FAULTS[request["round"] - 1] if request.get("round", 99) <= len(FAULTS) else (None, None, None)
        )
        return corrupt(reply) if request["kind"] == kind else reply

    model, summary = federate("run", tamper, rounds=len(FAULTS) + 1)
    *corrupted, last = summary["rounds"]
    for one, (_, _, why) in zip(corrupted, FAULTS, strict=True):
        assert why in one["left_out"]["farm-2"]
        assert list(one["weights"]) == ["farm-1", "farm-3"]
        assert sum(one["weights"].values()) == pytest.approx(1)
    assert (len(last["weights"]), last["left_out"]) == (3, {})
    assert all(one["kept"] for one in summary["rounds"])
    assert 0 < largest_change(model) < 0.1
    assert summary["accuracy"] > 0.8


@pytest.mark.parametrize(("shift", "held_out"), [(5, 0.3), (-5, 0.001)], ids=["by its score", "with no score"])
def test_a_round_that_wrecks_the_model_is_undone(federate, capsys, shift, held_out):
    wreck = arrays_changed(lambda arrays: {name: x + shift for name, x in arrays.items()})
    model, summary = federate(
        "run",
        lambda request, reply: wreck(reply) if request["kind"] == "update" else reply,
        rounds=2,
        held_out=held_out,
    )
    assert [one["kept"] for one in summary["rounds"]] == [False, False]
    assert "goes back to the last good one" in capsys.readouterr().err
    assert model.features_key == federate("no rounds", rounds=0)[0].features_key


def test_a_solve_that_loses_a_farm_ends_in_the_others_fit(federate):
    model, _ = federate("lost", vanishing_after(1), recipe="quick")
    without, _ = federate("without", names=("farm-1", "farm-3"), recipe="quick")
    assert model.to_bytes() == without.to_bytes()


def test_a_run_below_its_quorum_stops_and_resumes(federate):
    with pytest.raises(UserError, match="needs 3 farms"):
        federate("run", vanishing_after(1), recipe="quick", quorum=3)
    with pytest.raises(UserError, match="unfinished run with seed = 0"):
        federate("run", recipe="quick", seed=1)
    assert federate("run", recipe="quick")[0].to_bytes() == federate("calm", recipe="quick")[0].to_bytes()


def test_impossible_counts_are_refused(federate, capsys):
    inflate = arrays_changed(lambda arrays: arrays | {"counts": arrays["counts"] * 1000})
    _, summary = federate("run", lambda request, r: inflate(r) if request["kind"] == "moments" else r, recipe="quick")
    assert "Leaving out farm-2: the counts are not counts" in capsys.readouterr().err
    assert list(summary["farms"]) == ["farm-1", "farm-3"]


@pytest.mark.parametrize(("combine", "factor"), [("trimmed-mean", 100), ("krum", -1)])
def test_a_robust_plan_shuts_a_liar_out_of_the_solve_and_outvotes_its_updates(in_process, leaves, combine, factor):
    def lying_in(*kinds):
        lie = arrays_changed(lambda arrays: {name: x * factor for name, x in arrays.items()})
        return lambda request, reply: lie(reply) if request["kind"] in kinds else reply

    tampers = {"farm-1": lying_in("product"), "farm-2": lying_in("update")}
    keys = {"privacy": "trusted-server", "combine": combine, "rounds": 1, "farms": 6}
    model, summary = in_process("run", tampers, data=leaves / "train", **keys)
    (only,) = summary["rounds"]
    assert list(summary["distrusted"]) == ["farm-1"]
    assert only["kept"]
    assert only["accuracy"] > 0.65
    # An honest farm takes two steps of about the learning rate, and a plain mean would move 17 times as far.
    assert 0 < largest_change(model) < 4 * Plan().learning_rate
    assert summary["accuracy"] > 0.85
    assert (only["weights"]["farm-2"] == 0) == (combine == "krum")
