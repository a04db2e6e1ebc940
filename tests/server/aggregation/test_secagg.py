"""Secure aggregation by itself: farms that only count, with real cryptography."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from virtual import SecAggClientManager, tamper_with, with_payload

from farmfed.client.handlers import SHARED_HANDLERS
from farmfed.common.config.plan import Plan
from farmfed.common.protocol.requests.classes import ClassCountsRequest
from farmfed.common.protocol.requests.control import DatasetInfo
from farmfed.common.protocol.specs import ArraySpec
from farmfed.server.aggregation.dispatch import TooFewFarmsError, payload_of
from farmfed.server.aggregation.federation import BadSumError
from farmfed.server.checkpoint import RunFolder
from farmfed.server.run import RunContext
from farmfed.server.state import RunState
from farmfed.server.tasks import task_for
from farmfed.server.transport.client_manager import FarmLostError

CLASSES = "abcde"
STEPS = ("keys", "shares", "class_counts", "unmask")


def labelled(labels):
    info = DatasetInfo(examples=len(labels), classes=tuple(CLASSES))
    return SimpleNamespace(
        labels=labels, content_key="", handlers=SHARED_HANDLERS, prepare=lambda plan: None, dataset_info=lambda: info
    )


def counting(folder, farms, tampers):
    """Gives each farm's true counts, and a way to request their sum."""
    counts = {f"farm-{n:02}": np.random.default_rng(n).integers(1, 60, len(CLASSES)) for n in range(farms)}
    tasks = {farm: labelled(list(np.repeat(list(CLASSES), own))) for farm, own in counts.items()}
    state = RunState(plan=Plan(), source="")
    run_folder = RunFolder(folder)
    clients = SecAggClientManager(tasks, run_folder)
    run = RunContext(task_for(state.plan), clients, run_folder, state)
    run.membership.admit_arrivals()
    for number, tamper in tampers.items():
        tamper_with(clients.farms[f"farm-{number:02}"], tamper)
    places = {name: place for place, name in enumerate(CLASSES)}

    def add_up(need=None, names=counts, request_type=ClassCountsRequest):
        request = request_type(plan=state.plan, places=places, classes=5, alone_in=())
        return run.federation.sum(dict.fromkeys(names, request), need=need)

    return counts, add_up


def lost_at(step):
    def tamper(request, reply):
        if request["kind"] == step:
            raise FarmLostError("it is out of reach")
        return reply

    return tamper


@pytest.mark.parametrize("farms", [5, 40], ids=["all neighbours", "a sparse ring"])
def test_the_sum_is_exact_whichever_farms_are_lost_at_whichever_step(tmp_path, farms):
    few = itertools.product([(0, 4), (3, 2)], itertools.product(STEPS, repeat=2))
    many = [(range(0, 40, 4), STEPS * 3)]
    for case, (lost, steps) in enumerate(few if farms == 5 else many):
        when = dict(zip(lost, steps, strict=False))
        counts, add_up = counting(tmp_path / str(case), farms, {n: lost_at(step) for n, step in when.items()})
        total = add_up(need=3)
        assert total.farms == [farm for n, farm in enumerate(counts) if when.get(n, "unmask") == "unmask"]
        np.testing.assert_equal(total.value["counts"], sum(counts[farm] for farm in total.farms))


def test_below_the_threshold_or_in_a_solve_no_share_is_requested(tmp_path):
    seen = set()
    tampers = {n: lost_at("class_counts") for n in range(3)} | {
        4: lambda request, reply: seen.add(request["kind"]) or reply
    }
    _, add_up = counting(tmp_path, 5, tampers)
    for need in (1, None):
        with pytest.raises(TooFewFarmsError):
            add_up(need)
    assert seen == {"keys", "shares", "class_counts"}


def test_a_sum_taken_again_without_a_farm_does_not_give_it_away(tmp_path):
    counts, add_up = counting(tmp_path, 5, {})
    lost, *rest = counts
    first = add_up().value["counts"]
    second = add_up(names=rest).value["counts"]
    assert 20 < (first - second - counts[lost]).sum() < 0.2 * second.sum()
    _, after_a_restart = counting(tmp_path, 5, {})
    np.testing.assert_equal(after_a_restart(need=3, names=rest).value["counts"], second)
    assert not np.array_equal(after_a_restart().value["counts"], first)


def test_a_bound_that_proves_too_low_is_raised_and_garbage_is_noticed(tmp_path):
    class TooTight(ClassCountsRequest):
        def reply_specs(self, scope):
            return {"counts": ArraySpec.of_counts((5,), 100)}

    counts, add_up = counting(tmp_path / "low", 9, {})
    np.testing.assert_equal(add_up(need=3, request_type=TooTight).value["counts"], sum(counts.values()))

    def flip_a_bit(request, reply):
        payload = bytearray(payload_of(reply))
        payload[9] ^= request["kind"] == "class_counts"
        return with_payload(reply, payload)

    with pytest.raises(BadSumError):
        counting(tmp_path / "garbage", 3, {1: flip_a_bit})[1]()
