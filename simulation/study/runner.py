"""Doing those of a study's runs that are not done yet."""

import json
import time
from dataclasses import replace
from pathlib import Path

from ...common.config.plan import ATTENDANCE_KEYS, FILE_KEYS
from ...common.io.console import counted, duration, log_to, say
from ...common.io.files import file_name, refuse_writing_inside
from ...common.io.hashing import short_hash
from ...server.checkpoint import SUMMARY_FILE
from ..simulate import partition_data
from ..source import Source
from .design import Row, Study
from .estimate import seconds_for
from .job import Job, run_job
from .results import write_results


def run_study(study: Study, out: Path, *, ray: str | None = None, only_estimate: bool = False) -> list[str]:
    """Returns lines that tell the outcome."""
    for path in filter(None, (study.data, study.test)):
        refuse_writing_inside(path, out)
    jobs = [[_jobs(study, row, seed, out) for seed in study.seeds] for row in study.rows]
    # Seed by seed, so that a study that is cut short has whole comparisons.
    every = {job.folder: job for by_row in zip(*jobs, strict=True) for some in by_row for job in some}
    left = [job for job in every.values() if not (job.folder / SUMMARY_FILE).exists()]
    with log_to(None):
        costs = [seconds_for(job.plan, job.examples, job.farms) for job in left]
    estimate = (
        f"{counted(len(left), 'run')} of {len(every):,} left, which would take about {duration(sum(costs))} here."
    )
    if only_estimate:
        return [estimate]
    say(estimate)
    if ray:
        from .cluster import on_cluster

        done = on_cluster(ray, left, run_job)
    else:
        done = map(run_job, left)
    started = time.monotonic()
    for count, job in enumerate(done, 1):
        remaining = (time.monotonic() - started) * sum(costs[count:]) / sum(costs[:count])
        say(f"{count} of {len(left)} done: {job.title}." + f" About {duration(remaining)} left." * (count < len(left)))
    return write_results(study, [[[job.folder for job in some] for some in row] for row in jobs], out)


def _jobs(study: Study, row: Row, seed: int, out: Path) -> list[Job]:
    """One, or one for each farm alone. A run's folder is named by all that it depends on, so studies can share it."""
    plan = row.plan.model_copy(update={"seed": seed})
    test = study.test and study.test.resolve()
    source = Source(study.data.resolve(), test, row.alpha, study.by, study.layout, pooled=row.reference == "pooled")
    with log_to(None):
        deal = partition_data(source, plan)
    if row.reference == "alone":
        # A farm with one class still makes a model, and is scored on all.
        plan = plan.model_copy(update={"classes": plan.classes or deal.classes, "min_examples": 1, "min_classes": 1})
    settings = (
        plan.model_dump(mode="json", exclude=ATTENDANCE_KEYS, exclude_defaults=True),
        [str(getattr(plan, key)) for key in FILE_KEYS],
    )
    jobs = []
    for farm in deal.holdings if row.reference == "alone" else [None]:
        key = short_hash(json.dumps([settings, deal.key, deal.test.key if deal.test else "", farm]).encode())[:12]
        title = ", ".join(filter(None, [row.group, farm or row.name, f"seed {seed}"]))
        sizes = [len(share) for name, share in deal.holdings.items() if farm in (None, name)]
        folder = out.resolve() / "runs" / file_name(f"{plan.strategy}-seed-{seed}-{key}")
        jobs.append(Job(title, replace(source, alone=farm), plan, sum(sizes), len(sizes), folder))
    return jobs
