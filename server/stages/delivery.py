"""Handing the finished model to every farm."""

import time

from ...common.io.console import duration, say
from ...common.metrics.scores import Scores
from ...common.protocol.requests.control import FinishRequest
from ..membership import SECONDS_BETWEEN_LOOKS
from ..run import RunContext
from .rounds.state import RoundsState


def caveats(run: RunContext) -> list[str]:
    """Return what the stages want said beside the finished model's score."""
    return [caveat for stage in run.task.stages for caveat in stage.caveats(run.state)]


def deliver(run: RunContext) -> None:
    """Offer the model until every farm that took part has it, or the plan's `grace` is over."""
    state = run.state
    plan = run.plan
    score = f"on the farms' held-out {plan.noun}s, {(state.scores or Scores()).describe(plan.noun)}."
    verdict = " ".join([score, *caveats(run)])
    last_kept = state.of(RoundsState).last_kept
    deadline = time.monotonic() + plan.grace
    patience = min(plan.patience, max(plan.grace, 10))
    announced = False
    while True:
        run.membership.admit_arrivals()
        requests = {
            farm: FinishRequest(plan=plan, model=state.model, verdict=verdict, last_kept=last_kept.get(farm, 0))
            for farm in run.clients.present()
            if farm in state.members and not state.members[farm].away
        }
        if served := run.federation.collect(requests, need=0, patience=patience).farms:
            for farm in served:
                state.members[farm].has_model = True
            run.save()
            for farm in served:
                run.federation.dispatcher.say_goodbye(farm)
        if not state.awaiting_model():
            run.folder.drop_patches()
        if not (absent := ", ".join(farm for farm in state.awaiting_model() if farm not in run.clients.barred)):
            return
        if time.monotonic() > deadline:
            say(f"Still without the model: {absent}. They can collect it from `farm-server --out {run.folder.path}`.")
            return
        if not announced:
            announced = True
            say(f"Waiting up to {duration(plan.grace)} to hand the model to: {absent}.")
        time.sleep(SECONDS_BETWEEN_LOOKS)
