"""Run a study's jobs as tasks on a Ray cluster. Each node needs farmfed, and the data at the same path."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...common.errors import UserError
from ...common.io.files import write_atomically
from ...common.parallel import WORKERS
from ...common.protocol.link import parse_address
from ...server.checkpoint import SUMMARY_FILE
from ..offline import NO_RAY
from .job import StudyJob

RAY_PORT = 6379


def on_cluster(address: str, jobs: Sequence[StudyJob], run: Callable[[StudyJob], object]) -> Iterator[StudyJob]:
    """Run the jobs on a Ray cluster, and yield each once its files have been copied to this machine.

    Args:
        address: The cluster's head node, as HOST or HOST:PORT.
        jobs: The jobs, which may finish in any order.
        run: Runs one job on a node.
    """
    try:
        import ray
    except ImportError:
        raise UserError(NO_RAY) from None

    def remotely(job: StudyJob) -> dict[str, bytes] | str:
        """Run a job in a temporary folder, and return its files by name or else the message of its failure."""
        with tempfile.TemporaryDirectory() as folder:
            try:
                run(replace(job, folder=Path(folder)))
            except UserError as error:
                return str(error)
            return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*") if path.is_file()}

    try:
        ray.init(str(parse_address(address, RAY_PORT)), log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise UserError(f"Cannot reach a Ray cluster at {address}: {error}") from None
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        cores = min([WORKERS, *(node["CPU"] for node in nodes)])
        task: Any = ray.remote(num_cpus=cores, num_gpus=int(any("GPU" in node for node in nodes)))(remotely)
        pending = {task.remote(job): job for job in jobs}
        while pending:
            (ready,), _ = ray.wait(list(pending))
            job = pending.pop(ready)
            files = ray.get(ready)
            if isinstance(files, str):
                raise UserError(files)
            # The summary marks a run as done, so it comes last.
            for name in sorted(files, key=lambda name: name == SUMMARY_FILE):
                write_atomically(job.folder / Path(name).name, files[name])
            yield job
    finally:
        ray.shutdown()
