"""A whole run under differential privacy."""

import pytest

from farmfed.common.data.images.catalogue import list_photos, read_photos
from farmfed.common.model.onnx.inference import load_onnx_model
from farmfed.field.evaluate import evaluate
from farmfed.server.transport.client_manager import FarmLostError
from farmfed.simulation.data.leaves import DISEASES


def test_a_private_run_learns_tells_nothing_else_and_pays_for_repeats(in_process, leaves, tmp_path, capsys):
    told = set()
    rhos = []

    def failing_twice(request, reply):
        told.update((request["kind"], key, value) for key, value in reply.metrics.items())
        assert reply.num_examples == 0
        if request["kind"].startswith("noisy_") and not rhos.append(request["rho"]) and len(rhos) in (9, 12):
            raise KeyboardInterrupt if len(rhos) == 9 else FarmLostError("it is out of reach")
        return reply

    keys = {"epsilon": 100, "classes": DISEASES, "farms": 4, "quorum": 3, "data": leaves / "train", "held_out": 0.3}
    with pytest.raises(KeyboardInterrupt):
        in_process("run", {"farm-4": failing_twice}, **keys)
    _, summary = in_process("run", {"farm-4": failing_twice}, **keys)
    assert "ends after 39 of 40" in capsys.readouterr().err
    assert 98.3 < summary["epsilon_spent"] <= 100.000001
    # The summary's score has noise of its own, so the model is also scored exactly, on other photos.
    assert summary["accuracy"] > 0.65
    assert summary["accuracy_interval"][0] < summary["accuracy"] <= summary["accuracy_interval"][1]
    unseen = read_photos(list_photos(leaves / "test"), None)
    assert evaluate(load_onnx_model(tmp_path / "run"), unseen).accuracy > 0.8
    assert (summary["per_class_f1"], summary["farms"]["farm-1"]["examples"]) == ({}, None)
    empty = {"examples": "0", "classes": "[]", "columns": "{}", "trusting": "true", "revision": '""'}
    empty |= {"has_classes": "true", "misfit": "null"}
    assert {one for one in told if one[1] != "key"} == {("handshake", *item) for item in empty.items()}
