"""Which plans a farm takes, from run to run. It restarts before every request."""

import math

import pytest

from farmfed.client.consent.agreement import Agreement
from farmfed.client.consent.approval import load_approval
from farmfed.common.config.plan import Plan
from farmfed.common.privacy import policy_of
from farmfed.common.protocol.request import PlanRequest
from farmfed.common.protocol.requests.control import FinishRequest, HandshakeRequest
from farmfed.common.protocol.requests.dp import NoisyScoreRequest

PHOTOS = ["a", "b", "c"]


def noisy(epsilon=1, **keys):
    return Plan(**{"epsilon": epsilon, "classes": ("healthy", "rust"), "farms": 5} | keys)


def start(plan, left=1):
    return HandshakeRequest(plan=plan, rho_left=left * policy_of(plan).budget)


def step(plan):
    return PlanRequest(plan=plan)


def finish(plan):
    return FinishRequest.model_construct(plan=plan)


def objection(request, ceiling=None, farm="hill", keys=PHOTOS):
    agreement = Agreement(load_approval(farm, keys), ceiling)
    return agreement.objection(request) or agreement.record(request)


def takes(*requests, **settings):
    return not any(objection(request, **settings) for request in requests)


@pytest.mark.parametrize("change", [{"epsilon": None}, {"epsilon": 2}, {"delta": 1e-4}, {"quorum": 4}, {"farms": 9}])
def test_a_run_is_never_weakened(change):
    assert takes(start(noisy()), step(noisy()))
    assert objection(step(noisy(**change)))
    assert objection(start(noisy(**change), left=0.5))
    assert takes(step(noisy()))


@pytest.mark.parametrize("change", [{"target": "rain"}, {"privacy": "trusted-server"}, {"hold_out_by": ["year"]}])
def test_only_a_handshake_brings_another_plan(change):
    other = Plan(**{"target": "harvest"} | change)
    assert takes(start(Plan(target="harvest")))
    assert "changed the plan" in objection(step(other), ceiling=math.inf)
    assert takes(start(other), step(other))


def test_attendance_may_change_if_the_noise_is_no_weaker():
    assert takes(start(noisy(quorum=4)), step(noisy(quorum=3, farms=9, patience=5, grace=0)), step(noisy(quorum=4)))


def test_an_abandoned_run_blocks_none_that_is_as_strong_and_can_be_resumed():
    assert takes(start(noisy()), start(noisy(farms=9)), start(noisy(seed=1)), step(noisy(farms=9)), start(noisy(0.5)))


def test_the_first_runs_level_lasts_and_follows_the_data():
    assert takes(start(noisy()), finish(noisy()))
    assert "--max-epsilon none" in objection(start(Plan()))
    assert "approved epsilon 1" in objection(start(noisy(2)), farm="moved", keys=[*PHOTOS[1:], "d"])
    assert takes(start(Plan()), farm="another", keys=["x", "y"])


def test_a_stronger_run_binds_only_until_it_finishes():
    assert takes(start(Plan()), finish(Plan()), start(noisy()))
    assert objection(start(Plan()))
    assert objection(step(Plan()))
    assert takes(finish(noisy()), start(Plan()))


def test_the_options_agree_to_a_weaker_level_which_is_then_remembered():
    assert takes(start(noisy()))
    assert takes(start(noisy(2)), ceiling=8)
    assert takes(finish(noisy(2)), start(noisy(2)))
    assert takes(start(noisy(2)), finish(noisy(2)), ceiling=math.inf)
    assert takes(start(Plan()))


@pytest.mark.parametrize(("answer", "agrees"), [("", False), ("n", False), ("Y", True)])
def test_the_farm_can_agree_when_asked(answer, agrees):
    assert takes(start(noisy()))
    agreement = Agreement(load_approval("hill", PHOTOS))
    assert not agreement.reconsider(lambda question: "y")
    assert agreement.objection(start(Plan()))
    assert agreement.reconsider(lambda question: answer) == agrees
    assert takes(start(Plan())) == agrees


def test_no_request_costs_more_than_its_plan_states():
    request = NoisyScoreRequest.model_construct(plan=noisy(), rho=2 * policy_of(noisy()).budget)
    assert "less noise" in objection(request)
