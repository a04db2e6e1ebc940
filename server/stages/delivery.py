"""Handing the finished model to every farm."""

import time

from ...common.io.console import duration, say
from ...common.metrics.scores import Scores
from ...common.protocol.messages import Finish
from ..membership import SECONDS_BETWEEN_LOOKS
from ..run import RunContext


def deliver(run: RunContext) -> None:
    """Ends when every farm that took part has the model, or the grace period is over."""
    state, announced = run.state, False
    verdict = " ".join(
        [
            f"on the farms' held-out {run.plan.noun}s, {(state.scores or Scores()).describe(run.plan.noun)}.",
            *state.caveats(),
        ]
    )

    def finish(farm: str) -> Finish:
        return Finish(plan=run.plan, model=state.model, verdict=verdict, last_kept=state.members[farm].last_kept)

    deadline, patience = time.monotonic() + run.plan.grace, min(run.plan.patience, max(run.plan.grace, 10))
    while True:
        run.membership.admit_arrivals()
        here = [farm for farm in run.clients.present() if farm in state.members and not state.members[farm].away]
        if served := run.federation.collect(finish, here, lambda *_: None, need=0, patience=patience).farms:
            for farm in served:
                state.members[farm].has_model = True
            run.save()
            for farm in served:
                run.federation.exchange.say_goodbye(farm)
        if not state.awaiting_model():
            run.folder.drop_patches()
        if not (absent := ", ".join(farm for farm in state.awaiting_model() if farm not in run.clients.barred)):
            return
        if time.monotonic() > deadline:
            say(f"Still without the model: {absent}. They can collect it from `farm-server --out {run.folder.path}`.")
            return
        if not announced:
            announced = True
            say(f"Waiting up to {duration(run.plan.grace)} to hand the model to: {absent}.")
        time.sleep(SECONDS_BETWEEN_LOOKS)
