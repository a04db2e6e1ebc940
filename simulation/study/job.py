"""One simulation of a study, which can run in this process or on a cluster."""

from dataclasses import dataclass
from pathlib import Path

from ...common.config.plan import Plan
from ...common.errors import UserError
from ...common.io.console import log_to
from ..data.source import Source
from ..simulate import run_simulation


@dataclass(frozen=True)
class StudyJob:
    """All that is needed to run one of a study's simulations, and the folder that it writes."""

    title: str
    source: Source
    plan: Plan
    examples: int
    farms: int
    """With `examples`, what the estimate of the run's time rests on."""
    folder: Path


def run_job(job: StudyJob) -> StudyJob:
    """Run the job's simulation, with its messages going to a log in its folder, and return the job."""
    job.folder.mkdir(parents=True, exist_ok=True)
    try:
        with log_to(job.folder / "log.txt"):
            run_simulation(job.source, job.plan, job.folder)
    except UserError as error:
        raise UserError(f"The run for {job.title} failed. {error} Finished runs are kept.") from None
    return job
