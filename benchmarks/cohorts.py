"""What blur costs in later runs, and how well a server guesses the classes of a farm that leaves.

Each farm leaves in turn. The guess is the best linear one from the class shares and the read-outs with and without that
farm, fitted to the true counts of the other leavers, which a real server lacks. It is compared with the farm's size
times the overall shares.
"""

import os
from pathlib import Path
from statistics import fmean

import numpy as np
from harness import bench, parser, show, summary

from farmfed.common.config.plan import Plan
from farmfed.common.io.console import log_to
from farmfed.common.model.file import load_model
from farmfed.common.model.readout import ReadOut
from farmfed.server.pipeline import run_pipeline
from farmfed.server.runs import open_run
from farmfed.simulation.data.source import PartitionedData, Source
from farmfed.simulation.simulate import partition_data
from farmfed.simulation.transport import VirtualClientManager


def run(data: PartitionedData, plan: Plan, out: Path, without: str = "") -> ReadOut:
    """Run farms that remember the earlier runs beside `out`."""
    with open_run(out, plan, data.key) as (folder, state):
        folder.virtual_farms = out.parent / "farms"
        tasks = {farm: task for farm, task in data.tasks(out).items() if farm != without}
        run_pipeline(VirtualClientManager(tasks, folder), folder, state, data.test)
    return load_model(out).readout


def clues(whole: ReadOut, without: ReadOut) -> np.ndarray:
    """How each class's share, and the length and direction of its weights, have changed."""
    before, after, overlap = (
        (a.weight * b.weight).sum(axis=1) for a, b in ((whole,) * 2, (without,) * 2, (whole, without))
    )
    changes = np.log([without.bias.clip(1e-3) / whole.bias, after / before, overlap / np.sqrt(before * after)]).T
    return (changes - changes.mean(axis=0)) * whole.bias[:, None]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--crops", nargs="+", default=["beans", "tomato", "weeds"])
    options.add_argument("--recipe", default="quick")
    options.add_argument("--later-runs", type=int, default=5)
    options.add_argument("--no-leavers", action="store_true")
    arguments = options.parse_args()
    plan = Plan(recipe=arguments.recipe, farms=10)
    for crop in arguments.crops:
        with bench() as here, log_to(None):
            os.environ.setdefault("FARMFED_HOME", str(here.folder))
            data = partition_data(Source(arguments.data / crop / "train", arguments.data / crop / "test"), plan)
            whole = run(data, plan, here.folder / "first")
            later = [here.folder / f"later-{number}" for number in range(arguments.later_runs)]
            for out in later:
                # An alias that no photo has makes a new cohort of the same photos.
                run(data, plan.model_copy(update={"aliases": {out.name: data.classes[0]}}), out)
            first, *others = (summary(out)["accuracy"] for out in (here.folder / "first", *later))
            show(crop=crop, first_run=first, later_runs=fmean(others), lowest=min(others))
            if arguments.no_leavers:
                continue

            evidence, surprises = [], []
            for farm, files in data.examples_by_farm.items():
                counts = np.array([sum(Path(str(file)).parent.name == name for file in files) for name in data.classes])
                surprises.append(counts - len(files) * whole.bias)
                evidence.append(clues(whole, run(data, plan, here.folder / farm, without=farm)))
            misses = []
            for at, (own, surprise) in enumerate(zip(evidence, surprises, strict=True)):
                rest = (np.concatenate(np.delete(parts, at, axis=0)) for parts in (evidence, surprises))
                misses.append(surprise - own @ np.linalg.lstsq(*rest)[0])
            show(crop=crop, photos_off_by_shares=np.std(surprises), photos_off_by_best_guess=np.std(misses))


if __name__ == "__main__":
    main()
