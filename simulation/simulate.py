"""A whole federation on one machine."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

from ..common.classes import Layout
from ..common.errors import UserError
from ..common.files import refuse_writing_inside, write_whole
from ..common.photos.manifest import holds_records
from ..common.plan import Plan
from ..common.plan_file import load_plan
from ..server.checkpoint import DEFAULT_RUNS, RunFolder, open_run
from ..server.course import conduct
from ..server.roster import Roster
from ..server.run import Run
from .deal import Deal, Source
from .transport import VirtualRoster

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
    return play(Source(data, test, alpha, by, layout), plan, out)


def deal_out(source: Source, plan: Plan) -> Deal:
    # Each kind of data has libraries that the other does without.
    if plan.target:
        from .tables import deal_table

        return deal_table(source, plan)
    if holds_records(source.data):
        raise UserError(
            f"{source.data} has no row of headings with 'file' and 'label', as a list of photos would. "
            "For a table of records, give --target."
        )
    from .photos import deal_photos

    return deal_photos(source, plan)


def in_process(deal: Deal, folder: RunFolder) -> Roster:
    return VirtualRoster(deal.tasks(folder.virtual_farms), folder)


def play(
    source: Source, plan: Plan, out: Path | None, roster: Callable[[Deal, RunFolder], Roster] = in_process
) -> Path:
    for path in filter(None, (source.data, source.test)):
        refuse_writing_inside(path, out or DEFAULT_RUNS)
    deal = deal_out(source, plan)
    with open_run(out, load_plan(None, dict(deal.plan) | {"farms": len(deal.holdings)}), deal.key) as (folder, state):
        write_whole(folder.path / PARTITION_FILE, json.dumps(deal.holdings).encode())
        conduct(Run(roster(deal, folder), folder, state), deal.test)
        shutil.rmtree(folder.virtual_farms, ignore_errors=True)
    return folder.path
