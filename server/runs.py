"""Finding the folder of a run, starting or resuming the run in it, and reading its summary."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..common.config.plan import ATTENDANCE_KEYS, FILE_KEYS, Plan
from ..common.errors import UserError
from ..common.io.console import say
from ..common.io.disk import make_folder
from ..common.io.files import LOCK_FILE, exclusive_use, is_locked, require_known_format
from .checkpoint import SUMMARY_FILE, RunFolder
from .contributions.record import load_record
from .stages.photos.inheritance import inherited_plan
from .state import RunState
from .summary import FORMAT_VERSION

DEFAULT_RUNS = Path("runs")


@contextmanager
def open_run(
    out: Path | None, plan: Plan, source: str, *, offer_again: bool = False
) -> Iterator[tuple[RunFolder, RunState]]:
    """Lock a run's folder, and resume the run that it holds or start one.

    Args:
        out: The folder. By default it is one under `runs`.
        plan: A run that resumes must have been started with the same.
        source: Names the data, which must also be the same.
        offer_again: Also open a finished run whose farms all have the model, unless `plan` asks for another run.
    """
    plan, start_key = inherited_plan(plan)
    favour = load_record(plan.favour).favour() if plan.favour else {}
    wanted = RunState(plan=plan, source=source, start_key=start_key, favour=favour)
    folder = RunFolder(out or _default_folder(wanted))
    make_folder(folder.path)
    with exclusive_use(folder.path, f"Another run is using {folder.path}. Stop it, or choose another --out."):
        state = folder.load()
        may_repeat = offer_again and state and not (_differences(state, wanted) and _makes_choices(plan))
        to_hand_out = state and state.source == source and (state.awaiting_model() or may_repeat)
        if (state.finished if state else folder.has_results()) and not to_hand_out:
            raise UserError(f"{folder.path} holds a finished run, which is never overwritten. Choose another --out.")
        if state is None:
            state = wanted
        elif state.finished:
            say(f"{folder.path} is finished, so its model is only handed out. For a new run, choose another --out.")
        elif changed := _differences(state, wanted):
            raise UserError(
                f"{folder.path} holds an unfinished run with {', '.join(changed)}. "
                "Repeat its command to resume it, or choose another --out."
            )
        else:
            say(f"Resuming the run in {folder.path}.")
        state.plan = state.plan.model_copy(update={key: getattr(plan, key) for key in (*ATTENDANCE_KEYS, *FILE_KEYS)})
        folder.protect(state)
        yield folder, state


def read_summary(folder: Path) -> dict[str, Any]:
    """Return the summary of a finished run, or of one as far as it has come."""
    if not (path := folder / SUMMARY_FILE).exists():
        if not (state := RunFolder(folder).load()):
            raise UserError(f"{folder} holds no run. Give the folder that a run was saved in.")
        from .tasks import task_for  # Reading a finished run does without the stages' libraries.

        return task_for(state.plan).summarise(state)
    try:
        summary = json.loads(path.read_bytes())
        require_known_format(path, summary["format_version"], FORMAT_VERSION)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a backup.") from None
    return summary


def next_run_folder() -> Path:
    """Return the first folder `runs/run-N` that comes after all existing ones."""
    return DEFAULT_RUNS / f"run-{max(_numbered_runs(), default=0) + 1}"


def _differences(state: RunState, wanted: RunState) -> list[str]:
    """Name what keeps a stored run from being resumed as the `wanted` one."""
    before = state.plan.model_dump(exclude=ATTENDANCE_KEYS)
    now = wanted.plan.model_dump(exclude=ATTENDANCE_KEYS)
    changed = [f"{key} = {value}" for key, value in before.items() if value != now[key]]
    if state.start_key != wanted.start_key:
        changed.append("another start_from")
    if not changed and state.source != wanted.source:
        changed.append("other data or another partition")
    return changed


def _makes_choices(plan: Plan) -> bool:
    return plan.model_dump(exclude=ATTENDANCE_KEYS) != Plan().model_dump(exclude=ATTENDANCE_KEYS)


def _numbered_runs() -> dict[int, RunFolder]:
    matches = (re.fullmatch(r"run-(\d+)", path.name) for path in DEFAULT_RUNS.glob("run-*"))
    return {int(match[1]): RunFolder(DEFAULT_RUNS / match[0]) for match in matches if match}


def _default_folder(wanted: RunState) -> Path:
    """Choose the latest run that this command left unfinished, else one that never started, else the next number."""
    latest_first = [folder for _, folder in sorted(_numbered_runs().items(), reverse=True)]
    for folder in latest_first:
        if (state := folder.load()) and not _differences(state, wanted):
            if state.finished:
                break
            return folder.path
    for folder in latest_first[:1]:
        if not (folder.load() or folder.has_results() or is_locked(folder.path / LOCK_FILE)):
            return folder.path
    return next_run_folder()
