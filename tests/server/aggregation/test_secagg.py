"""Secure aggregation by itself: farms that only add up rows, with real cryptography."""

import itertools

import numpy as np
import pytest
from toy_farms import PLAN, WIDTH, TolerantRequest, TotalRequest, ToyTask
from virtual import SecAggClientManager, tamper_with, with_payload

from farmfed.common.protocol.specs import ArraySpec
from farmfed.server.aggregation.dispatch import TooFewFarmsError, payload_of
from farmfed.server.aggregation.federation import BadSumError
from farmfed.server.checkpoint import RunFolder
from farmfed.server.run import RunContext
from farmfed.server.state import RunState
from farmfed.server.tasks import task_for
from farmfed.server.transport.client_manager import FarmLostError

STEPS = ("keys", "shares", "tolerant", "confirm", "unmask")


def adding(folder, farms, tampers):
    """Gives each farm's true total, and a way to request their sum."""
    tasks = {f"farm-{n:02}": ToyTask(n) for n in range(farms)}
    state = RunState(plan=PLAN, source="")
    run_folder = RunFolder(folder)
    clients = SecAggClientManager(tasks, run_folder)
    run = RunContext(task_for(state.plan), clients, run_folder, state)
    run.membership.admit_arrivals()
    for number, tamper in tampers.items():
        tamper_with(clients.farms[f"farm-{number:02}"], tamper)

    def add_up(need=None, request_type=TotalRequest):
        return run.federation.sum(dict.fromkeys(tasks, request_type(plan=PLAN)), need=need)

    return {farm: task.total for farm, task in tasks.items()}, add_up


def assert_exact(total, totals):
    np.testing.assert_allclose(total.value["x"][0], sum(totals[farm] for farm in total.farms), atol=1e-4)


def lost_at(step):
    def tamper(request, reply):
        if request["kind"] == step:
            raise FarmLostError("it is out of reach")
        return reply

    return tamper


@pytest.mark.parametrize("farms", [5, 40], ids=["all neighbours", "a sparse ring"])
def test_the_sum_is_exact_whichever_farms_are_lost_at_whichever_step(tmp_path, farms):
    few = itertools.product([(3, 0)], itertools.product(STEPS, repeat=2))
    many = [(range(0, 40, 4), STEPS * 2)]
    for case, (lost, steps) in enumerate(few if farms == 5 else many):
        when = dict(zip(lost, steps, strict=True))
        totals, add_up = adding(tmp_path / str(case), farms, {n: lost_at(step) for n, step in when.items()})
        total = add_up(3, TolerantRequest)
        assert total.farms == [farm for n, farm in enumerate(totals) if when.get(n, "unmask") in STEPS[3:]]
        assert_exact(total, totals)


def test_a_fixed_sum_on_a_sparse_ring_is_exact(tmp_path):
    totals, add_up = adding(tmp_path, 36, {})
    assert_exact(add_up(), totals)


def test_below_the_threshold_or_in_a_solve_no_share_is_requested(tmp_path):
    seen = set()
    for need, request_type in ((1, TolerantRequest), (None, TotalRequest)):
        tampers = dict.fromkeys(range(3), lost_at(request_type.kind))
        tampers[4] = lambda request, reply: seen.add(request["kind"]) or reply
        with pytest.raises(TooFewFarmsError):
            adding(tmp_path / request_type.kind, 5, tampers)[1](need, request_type)
    assert seen == {"roster", "keys", "shares", "tolerant", "total"}


@pytest.mark.parametrize("step", ["keys", "shares", "total"])
def test_a_fixed_sum_that_loses_a_farm_is_taken_again_in_a_new_cohort(tmp_path, step):
    totals, add_up = adding(tmp_path, 5, {2: lost_at(step)})
    total = add_up(need=3)
    assert list(total.failed) == ["farm-02"]
    exact = sum(totals[farm] for farm in total.farms)
    assert np.corrcoef(total.value["x"][0], exact)[0, 1] > 0.9


def test_a_farm_that_names_no_place_on_the_ring_is_left_out(tmp_path):
    def misplaced(request, reply):
        return with_payload(reply, b"\xff\xff" + payload_of(reply)[2:]) if request["kind"] == "keys" else reply

    totals, add_up = adding(tmp_path, 5, {1: misplaced})
    total = add_up(3, TolerantRequest)
    assert list(total.failed) == ["farm-01"]
    assert_exact(total, totals)


def test_a_bound_that_proves_too_low_is_raised_and_garbage_is_noticed(tmp_path):
    class TooTight(TolerantRequest):
        def reply_specs(self, scope):
            return {"x": ArraySpec((1, WIDTH), 1, 1e-6)}

    totals, add_up = adding(tmp_path / "low", 9, {0: lost_at("tolerant"), 1: lost_at("unmask")})
    assert_exact(add_up(3, TooTight), totals)

    def flip_a_bit(request, reply):
        payload = bytearray(payload_of(reply))
        if request["kind"] == "total":
            payload[9] ^= 1
        return with_payload(reply, payload)

    with pytest.raises(BadSumError):
        adding(tmp_path / "garbage", 3, {1: flip_a_bit})[1]()
