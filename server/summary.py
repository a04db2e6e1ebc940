"""`summary.json`, and the report that is made from it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from ..common.class_names import resolve_aliases
from ..common.io.files import write_atomically
from ..common.metrics.scores import Scores
from ..common.privacy import policy_of
from ..common.report.run import write_report
from .checkpoint import SUMMARY_FILE
from .state import RunState

FORMAT_VERSION = 1


def summary_of(state: RunState, stage_parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Return the summary of a run as far as it has come.

    Args:
        state: Gives what all runs have.
        stage_parts: What each stage adds. The entries under a part's `farms` join those of the farms that they name.
    """
    plan = state.plan
    scores = state.test_scores or state.scores or Scores()
    members = dict(sorted(state.members.items()))
    farms = {
        farm: {
            "examples": member.dataset.examples or None,
            "bytes_up": member.bytes_up,
            "bytes_down": member.bytes_down,
        }
        for farm, member in members.items()
        if member.contributed
    }
    # The empty values are for documented keys that a run without their stage has too.
    summary = {
        "format_version": FORMAT_VERSION,
        "stage": "finished" if state.finished else state.activity,
        "classes": state.classes,
        "classes_without_photos": [],
        "classes_carried_over": [],
        "scored_on": "test" if state.test_scores else "held-out",
        **dict(scores),
        "focus_recall": scores.mean_recall(resolve_aliases(plan.focus, plan.aliases))
        if isinstance(scores, Scores)
        else None,
        "table": None,
        "held_out": state.scores,
        "first_model": state.first_scores,
        "before_last_solve": None,
        "gain": state.gain,
        "contributions": None,
        "seconds": round(state.seconds, 1),
        "rounds": [],
        "farms": farms,
        "dropouts": {farm: member.dropouts for farm, member in members.items() if member.dropouts},
        "distrusted": {farm: member.distrusted for farm, member in members.items() if member.distrusted},
        "epsilon_spent": policy_of(plan).epsilon_spent(state.rho_spent),
        "plan": plan,
    }
    for part in stage_parts:
        summary |= part | {"farms": farms}
        for farm, entry in farms.items():
            entry |= part.get("farms", {}).get(farm, {})
    return to_jsonable_python(summary)


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    """Write `summary.json` and `report.html` into a run's folder."""
    write_atomically(folder / SUMMARY_FILE, json.dumps(summary, indent=1).encode())
    write_report(folder, summary)
