"""Run a whole federation on one machine."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

from ..common.class_names import Layout
from ..common.config.plan import Plan
from ..common.config.plan_file import load_plan
from ..common.data.images.manifest import holds_records
from ..common.errors import UserError
from ..common.io.files import refuse_writing_inside, write_atomically
from ..server.checkpoint import RunFolder
from ..server.pipeline import run_pipeline
from ..server.runs import DEFAULT_RUNS, open_run
from ..server.transport.client_manager import ClientManager
from .data.source import PartitionedData, Source
from .transport import VirtualClientManager

PARTITION_FILE = "partition.json"


def simulate(
    data: Path,
    plan: Plan,
    *,
    alpha: float = 1,
    by: str | None = None,
    layout: Layout | None = None,
    test: Path | None = None,
    out: Path | None = None,
) -> Path:
    """Simulate a run on one dataset, partitioned among virtual farms, and return the run's folder.

    Args:
        data: The photos, or a table if the plan has a target.
        plan: The run's settings.
        alpha: The Dirichlet concentration. The smaller it is, the more the farms' class shares differ.
        by: The column that names each example's farm, in place of a Dirichlet partition.
        layout: How the photos are laid out, or None to detect that.
        test: A test set to score the model on.
        out: The run's folder, or None to choose one under `runs/`.
    """
    return run_simulation(Source(data, test, alpha, by, layout), plan, out)


def partition_data(source: Source, plan: Plan) -> PartitionedData:
    """Partition the source among virtual farms: as a table if the plan has a target, and else as photos."""
    # Each kind of data has libraries that the other does without.
    if plan.target:
        from .data.tables import partition_table

        return partition_table(source, plan)
    if holds_records(source.data):
        raise UserError(
            f"{source.data} has no row of headings with 'file' and 'label', as a list of photos would. "
            "For a table of records, give --target."
        )
    from .data.photos import partition_photos

    return partition_photos(source, plan)


def in_process_clients(partitioned: PartitionedData, folder: RunFolder) -> ClientManager:
    """Return a client manager whose farms run in this process."""
    return VirtualClientManager(partitioned.tasks(folder.virtual_farms), folder)


def run_simulation(
    source: Source,
    plan: Plan,
    out: Path | None,
    clients: Callable[[PartitionedData, RunFolder], ClientManager] = in_process_clients,
) -> Path:
    """Partition the data, run or resume the server's pipeline on it, and return the run's folder.

    Args:
        source: The data, and how to partition it.
        plan: The run's settings. Its number of farms is replaced by that of the partition.
        out: The run's folder, or None to choose one under `runs/`.
        clients: Builds the client manager, and so decides where the farms run.
    """
    for path in filter(None, (source.data, source.test)):
        refuse_writing_inside(path, out or DEFAULT_RUNS)
    partitioned = partition_data(source, plan)
    plan = load_plan(None, dict(partitioned.plan) | {"farms": len(partitioned.examples_by_farm)})
    with open_run(out, plan, partitioned.key) as (folder, state):
        write_atomically(folder.path / PARTITION_FILE, json.dumps(partitioned.examples_by_farm).encode(), secret=True)
        run_pipeline(clients(partitioned, folder), folder, state, partitioned.test)
        shutil.rmtree(folder.virtual_farms, ignore_errors=True)
    return folder.path
