"""Handing the finished model to every farm."""

import time
from functools import partial

from ...common.io.console import duration, say
from ...common.metrics.scores import Scores
from ...common.model.file import load_model
from ...common.model.patches import LostPatchError, make_patch
from ...common.protocol.requests.control import FinishRequest
from ..membership import SECONDS_BETWEEN_LOOKS
from ..run import RunContext
from .rounds.state import RoundsState


def caveats(run: RunContext) -> list[str]:
    """Return what the stages want said beside the finished model's score."""
    return [caveat for stage in run.task.stages for caveat in stage.caveats(run.state)]


def deliver(run: RunContext) -> None:
    """Offer the model until every farm that took part has it, or the plan's `grace` is over.

    If they all had it before, it is offered to each once more.
    """
    state = run.state
    plan = run.plan
    expected = set(state.awaiting_model() or state.earned_model())
    deadline = time.monotonic() + plan.grace
    announced = False
    while True:
        try:
            expected -= set(_hand_out(run))
        except LostPatchError:
            _restore_model(run)
            expected -= set(_hand_out(run))
        if not (absent := ", ".join(sorted(expected - run.clients.barred))) or time.monotonic() > deadline:
            break
        state.waiting_for = absent
        if not announced:
            announced = True
            say(f"Waiting up to {duration(plan.grace)} to hand the model to: {absent}.")
        time.sleep(SECONDS_BETWEEN_LOOKS)
    if not state.awaiting_model():
        run.folder.drop_patches()
    elif lacking := ", ".join(farm for farm in state.awaiting_model() if farm not in run.clients.barred):
        say(f"Still without the model: {lacking}. They can collect it from `farm-server --out {run.folder.path}`.")


def _hand_out(run: RunContext) -> list[str]:
    """Give the model to the members that are connected, and return those that took it."""
    state = run.state
    plan = run.plan
    score = f"on the farms' held-out {plan.noun}s, {(state.scores or Scores()).describe(plan.noun)}."
    request = partial(FinishRequest, plan=plan, model=state.model, verdict=" ".join([score, *caveats(run)]))
    last_kept = state.of(RoundsState).last_kept
    run.membership.admit_arrivals()
    connected = run.membership.here(state.members.keys() & run.clients.present())
    requests = {farm: request(last_kept=last_kept.get(farm, 0)) for farm in connected}
    served = run.federation.collect(requests, need=0, patience=min(plan.patience, max(plan.grace, 10))).farms
    if served:
        for farm in served:
            state.members[farm].has_model = True
        run.save()
        for farm in served:
            run.federation.dispatcher.say_goodbye(farm)
    return served


def _restore_model(run: RunContext) -> None:
    """Make the finished model's file into one patch, since its history is gone or damaged."""
    model = load_model(run.folder.path)
    run.state.model = run.folder.patches.add(make_patch(None, model.card, replace=model.weights))
