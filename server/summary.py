"""`summary.json`, and the report that is made from it."""

import json
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from ..common.class_names import unaliased
from ..common.dp.accounting import epsilon_of
from ..common.errors import UserError
from ..common.io.files import require_known_format, write_atomically
from ..common.metrics.scores import Scores
from ..common.report.run import write_report
from .checkpoint import SUMMARY_FILE, RunFolder
from .state import RunState

FORMAT_VERSION = 1


def summary_of(state: RunState) -> dict[str, Any]:
    plan, scores = state.plan, state.test_scores or state.scores or Scores()
    summary = {
        "format_version": FORMAT_VERSION,
        "stage": "finished" if state.finished else state.doing(),
        "classes": state.classes,
        "classes_without_photos": state.unheld,
        "classes_carried_over": state.carried,
        "scored_on": "test" if state.test_scores else "held-out",
        **dict(scores),
        "focus_recall": scores.mean_recall(unaliased(plan.focus, plan.aliases)) if isinstance(scores, Scores) else None,
        "table": state.table,
        "held_out": state.scores,
        "first_model": state.first_scores,
        "before_last_solve": state.test_scores_after_rounds,
        "gain": state.gain,
        "contributions": state.contributions,
        "seconds": round(state.seconds, 1),
        "rounds": state.rounds,
        "farms": {
            farm: {"examples": member.holdings.examples or None, "classes": member.holdings.classes}
            | member.model_dump(include={"js_divergence", "bytes_up", "bytes_down"})
            for farm, member in sorted(state.members.items())
            if member.contributed
        },
        "dropouts": {farm: member.losses for farm, member in sorted(state.members.items()) if member.losses},
        "distrusted": {farm: member.distrusted for farm, member in state.members.items() if member.distrusted},
        "epsilon_spent": epsilon_of(state.descent.rho_spent, plan.delta) if plan.epsilon else None,
        "plan": plan,
    }
    return to_jsonable_python(summary)


def write_summary(folder: Path, state: RunState) -> None:
    write_atomically(folder / SUMMARY_FILE, json.dumps(summary := summary_of(state), indent=1).encode())
    write_report(folder, summary)


def read_summary(folder: Path) -> dict[str, Any]:
    """Of a finished run, or of one as far as it has come."""
    if not (path := folder / SUMMARY_FILE).exists():
        if not (state := RunFolder(folder).load()):
            raise UserError(f"{folder} holds no run. Give the folder that a run was saved in.")
        return summary_of(state)
    try:
        summary = json.loads(path.read_bytes())
        require_known_format(path, summary["format_version"], FORMAT_VERSION)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a backup.") from None
    return summary
