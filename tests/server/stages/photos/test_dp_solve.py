"""A whole run under differential privacy."""

import pytest

from farmfed.server.transport.client_manager import FarmLostError
from farmfed.simulation.data.leaves import DISEASES


def test_a_private_run_learns_tells_nothing_else_and_pays_for_repeats(in_process, leaves, capsys):
    told = set()
    rhos = []

    def failing_twice(request, reply):
        told.update((request["kind"], key, value) for key, value in reply.metrics.items())
        assert reply.num_examples == 0
        if request["kind"] == "release" and not rhos.append(request["rho"]) and len(rhos) in (9, 12):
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
