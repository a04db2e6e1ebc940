"""`summary.json`."""

import json

from ..common.files import write_whole
from ..common.privacy import epsilon_of
from .checkpoint import SUMMARY_FILE
from .run import Run

FORMAT_VERSION = 1


def write_summary(run: Run) -> None:
    state = run.state
    scores = state.test_scores or state.scores
    summary = {
        "format_version": FORMAT_VERSION,
        "classes": state.classes,
        "classes_without_photos": state.unheld,
        "classes_carried_over": state.carried,
        "scored_on": "test" if state.test_scores else "held-out",
        **(scores.model_dump() if scores else {}),
        "held_out": state.scores and state.scores.model_dump(),
        "seconds": round(state.seconds, 1),
        "rounds": [one.model_dump() for one in state.rounds],
        "farms": {
            farm: {"examples": member.holdings.examples or None, "classes": member.holdings.classes}
            | member.model_dump(include={"class_mix_distance", "bytes_up", "bytes_down"})
            for farm, member in sorted(state.members.items())
            if member.contributed
        },
        "distrusted": {farm: member.distrusted for farm, member in state.members.items() if member.distrusted},
        "epsilon_spent": epsilon_of(state.descent.rho_spent, run.plan.delta) if run.plan.epsilon else None,
        "plan": run.plan.model_dump(),
    }
    write_whole(run.folder.path / SUMMARY_FILE, json.dumps(summary, indent=1).encode())
