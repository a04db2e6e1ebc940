"""Finding the folder of a run, and starting or resuming the run in it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..common.config.plan import ATTENDANCE_KEYS, FILE_KEYS, Plan
from ..common.errors import UserError
from ..common.io.console import say
from ..common.io.files import LOCK_FILE, exclusive_use, is_locked
from .checkpoint import RunFolder
from .contributions.record import load_record
from .stages.photos.inheritance import inheriting
from .state import RunState

DEFAULT_RUNS = Path("runs")


@contextmanager
def open_run(out: Path | None, plan: Plan, source: str) -> Iterator[tuple[RunFolder, RunState]]:
    """Resumes the run that the folder holds, or starts one."""
    plan, start_key = inheriting(plan)
    wanted = RunState(
        plan=plan, source=source, start_key=start_key, favour=load_record(plan.favour).favour() if plan.favour else {}
    )
    folder = RunFolder(out or _default_folder(wanted))
    folder.path.mkdir(parents=True, exist_ok=True)
    with exclusive_use(folder.path, f"Another run is using {folder.path}. Stop it, or choose another --out."):
        state = folder.load()
        to_hand_out = state and state.source == source and state.awaiting_model()
        if (state.finished if state else folder.has_results()) and not to_hand_out:
            raise UserError(f"{folder.path} holds a finished run, which is never overwritten. Choose another --out.")
        if state is None:
            state = wanted
        elif state.finished:
            say(f"{folder.path} is finished, so its model is only handed out. For a new run, choose another --out.")
        else:
            if changed := _differences(state, wanted):
                raise UserError(
                    f"{folder.path} holds an unfinished run with {', '.join(changed)}. "
                    "Repeat its command to resume it, or choose another --out."
                )
            say(f"Resuming the run in {folder.path}.")
        state.plan = state.plan.model_copy(update={key: getattr(plan, key) for key in (*ATTENDANCE_KEYS, *FILE_KEYS)})
        yield folder, state


def _differences(state: RunState, wanted: RunState) -> list[str]:
    before, now = (one.model_dump(exclude=ATTENDANCE_KEYS) for one in (state.plan, wanted.plan))
    changed = [f"{key} = {value}" for key, value in before.items() if value != now[key]]
    changed += ["another start_from"] * (state.start_key != wanted.start_key)
    return changed or ["other data or another partition"] * (state.source != wanted.source)


def next_run_folder() -> Path:
    return DEFAULT_RUNS / f"run-{max(_numbered_runs(), default=0) + 1}"


def _numbered_runs() -> dict[int, RunFolder]:
    found = (re.fullmatch(r"run-(\d+)", path.name) for path in DEFAULT_RUNS.glob("run-*"))
    return {int(match[1]): RunFolder(DEFAULT_RUNS / match[0]) for match in found if match}


def _default_folder(wanted: RunState) -> Path:
    """The latest run that this command left unfinished, else one that never started, else the next number."""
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
