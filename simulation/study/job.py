"""One run of a study."""

from dataclasses import dataclass
from pathlib import Path

from ...common.config.plan import Plan
from ...common.errors import UserError
from ...common.io.console import log_to
from ..simulate import run_simulation
from ..source import Source


@dataclass(frozen=True)
class Job:
    title: str
    source: Source
    plan: Plan
    examples: int
    farms: int
    folder: Path


def run_job(job: Job) -> Job:
    job.folder.mkdir(parents=True, exist_ok=True)
    try:
        with log_to(job.folder / "log.txt"):
            run_simulation(job.source, job.plan, job.folder)
    except UserError as error:
        raise UserError(f"The run for {job.title} failed. {error} Finished runs are kept.") from None
    return job
