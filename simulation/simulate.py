"""A whole federation on one machine."""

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
from ..server.run import RunContext
from ..server.runs import DEFAULT_RUNS, open_run
from ..server.transport.client_manager import ClientManager
from .source import PartitionedData, Source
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
    """Returns the run's folder."""
    return run_simulation(Source(data, test, alpha, by, layout), plan, out)


def partition_data(source: Source, plan: Plan) -> PartitionedData:
    # Each kind of data has libraries that the other does without.
    if plan.target:
        from .tables import partition_table

        return partition_table(source, plan)
    if holds_records(source.data):
        raise UserError(
            f"{source.data} has no row of headings with 'file' and 'label', as a list of photos would. "
            "For a table of records, give --target."
        )
    from .photos import partition_photos

    return partition_photos(source, plan)


def in_process(deal: PartitionedData, folder: RunFolder) -> ClientManager:
    return VirtualClientManager(deal.tasks(folder.virtual_farms), folder)


def run_simulation(
    source: Source,
    plan: Plan,
    out: Path | None,
    clients: Callable[[PartitionedData, RunFolder], ClientManager] = in_process,
) -> Path:
    for path in filter(None, (source.data, source.test)):
        refuse_writing_inside(path, out or DEFAULT_RUNS)
    deal = partition_data(source, plan)
    with open_run(out, load_plan(None, dict(deal.plan) | {"farms": len(deal.holdings)}), deal.key) as (folder, state):
        write_atomically(folder.path / PARTITION_FILE, json.dumps(deal.holdings).encode())
        run_pipeline(RunContext(clients(deal, folder), folder, state), deal.test)
        shutil.rmtree(folder.virtual_farms, ignore_errors=True)
    return folder.path
