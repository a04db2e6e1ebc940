"""Run those of a study's simulations that are not done yet, and write its results."""

import json
import time
from dataclasses import replace
from pathlib import Path

from ...common.config.plan import ATTENDANCE_KEYS, FILE_KEYS
from ...common.io.console import counted, duration, log_to, say
from ...common.io.files import file_name, refuse_writing_inside
from ...common.io.hashing import short_hash
from ...server.checkpoint import SUMMARY_FILE
from ..data.source import Source
from ..simulate import partition_data
from .design import Study, StudyRow
from .estimate import seconds_for
from .job import StudyJob, run_job
from .results import write_results


def run_study(study: Study, out: Path, *, ray: str | None = None, only_estimate: bool = False) -> list[str]:
    """Finish a study, and return lines that tell its outcome.

    Args:
        study: The study to run.
        out: The folder for its runs and results. Runs that are finished there are not repeated.
        ray: The address of a Ray cluster to run on, or None to run here.
        only_estimate: Whether to return only how long the remaining runs would take.
    """
    for path in filter(None, (study.data, study.test)):
        refuse_writing_inside(path, out)
    jobs = [[_jobs(study, row, seed, out) for seed in study.seeds] for row in study.rows]
    # Seed by seed, so that a study that is cut short has whole comparisons.
    by_folder = {job.folder: job for by_row in zip(*jobs, strict=True) for seed_jobs in by_row for job in seed_jobs}
    pending = [job for job in by_folder.values() if not (job.folder / SUMMARY_FILE).exists()]
    with log_to(None):
        costs = [seconds_for(job.plan, job.examples, job.farms) for job in pending]
    estimate = (
        f"{counted(len(pending), 'run')} of {len(by_folder):,} left, "
        f"which would take about {duration(sum(costs))} here."
    )
    if only_estimate:
        return [estimate]
    say(estimate)
    if ray:
        from .cluster import on_cluster

        done = on_cluster(ray, pending, run_job)
    else:
        done = map(run_job, pending)
    started = time.monotonic()
    for count, job in enumerate(done, 1):
        remaining = (time.monotonic() - started) * sum(costs[count:]) / sum(costs[:count])
        message = f"{count} of {len(pending)} done: {job.title}."
        if count < len(pending):
            message += f" About {duration(remaining)} left."
        say(message)
    return write_results(study, [[[job.folder for job in seed_jobs] for seed_jobs in row] for row in jobs], out)


def _jobs(study: Study, row: StudyRow, seed: int, out: Path) -> list[StudyJob]:
    """Return the job for one row and seed, or one for each farm if the farms run alone.

    A run's folder is named by a hash of all that it depends on, so studies can share it.
    """
    plan = row.plan.model_copy(update={"seed": seed})
    test = study.test and study.test.resolve()
    source = Source(study.data.resolve(), test, row.alpha, study.by, study.layout, pooled=row.reference == "pooled")
    with log_to(None):
        partitioned = partition_data(source, plan)
    if row.reference == "alone":
        # A farm with one class still makes a model, and is scored on all.
        plan = plan.model_copy(
            update={"classes": plan.classes or partitioned.classes, "min_examples": 1, "min_classes": 1}
        )
    settings = (
        plan.model_dump(mode="json", exclude=ATTENDANCE_KEYS, exclude_defaults=True),
        [str(getattr(plan, key)) for key in FILE_KEYS],
    )
    test_key = partitioned.test.key if partitioned.test else ""
    jobs = []
    for farm in partitioned.examples_by_farm if row.reference == "alone" else [None]:
        key = short_hash(json.dumps([settings, partitioned.key, test_key, farm]).encode())[:12]
        title = ", ".join(filter(None, [row.group, farm or row.name, f"seed {seed}"]))
        sizes = [len(examples) for name, examples in partitioned.examples_by_farm.items() if farm in (None, name)]
        folder = out.resolve() / "runs" / file_name(f"{plan.strategy}-seed-{seed}-{key}")
        jobs.append(StudyJob(title, replace(source, alone=farm), plan, sum(sizes), len(sizes), folder))
    return jobs
