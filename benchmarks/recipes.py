"""Accuracy, time and traffic of the recipes: ten farms, alpha 1, each time the whole command.

The first seed starts from an empty cache. The baseline and the real processes run on the first crop.
"""

import json
import random
import sys
from pathlib import Path
from statistics import fmean

from harness import SHARED, Bench, bench, labelled, parser, show, summary

FEW = 100
NEW_SHARE = 0.05


def costs(seconds: float, run: Path, baseline: dict[str, float]) -> dict[str, float]:
    farms = summary(run)["farms"].values()
    per_farm = baseline["bytes_each_way_per_farm"]
    return {
        "seconds": seconds,
        "times_faster": baseline["projected_seconds"] / seconds,
        "times_less_up": per_farm / max(farm["bytes_up"] for farm in farms),
        "times_less_down": per_farm / max(farm["bytes_down"] for farm in farms),
    }


def recipe_on(crop: Path, recipe: str, seeds: list[int], baseline: dict[str, float] | None, *, real: bool) -> None:
    with bench() as here:
        runs = [here.simulate(crop, "--recipe", recipe, "--seed", seed) for seed in seeds]
        accuracies = [summary(run)["accuracy"] for _, run in runs]
        (first, run) = runs[0]
        spent = costs(first.seconds, run, baseline) if baseline else {"seconds": first.seconds}
        show(
            crop=crop.name,
            recipe=recipe,
            accuracy=fmean(accuracies),
            by_seed=[round(a, 4) for a in accuracies],
            **spent,
        )
        if real and baseline and recipe == "default":
            server, *farms = here.deploy(here.farm_folders(crop / "train", run), "--seed", seeds[0])
            show(
                what="real, masked processes",
                accuracy=here.json("evaluate", "run", crop / "test")["accuracy"],
                farm_gigabytes=max(farm.peak_gigabytes for farm in farms),
                **costs(server.seconds, here.folder / "run", baseline),
            )


def on_sample(here: Bench, crop: Path, photos: list[tuple[Path, str]], *options: object) -> tuple[float, float]:
    """The seconds and the accuracy."""
    command = here.timed(
        "farmfed", "simulate", "--data", here.manifest("some", photos), "--test", crop / "test", *options
    )
    return command.seconds, summary(here.folder / command.output)["accuracy"]


def second_run(crop: Path) -> None:
    photos = labelled(crop / "train")
    with bench() as here:
        earlier = random.Random(0).sample(photos, round(len(photos) / (1 + NEW_SHARE)))
        first, second = (on_sample(here, crop, some, "--recipe", "quick")[0] for some in (earlier, photos))
        show(what="quick after 5% new photos", first_seconds=first, seconds=second, times_faster=first / second)


def few_photos(crop: Path, seeds: list[int]) -> None:
    with bench() as here:
        samples = {seed: random.Random(seed).sample(labelled(crop / "train"), FEW) for seed in seeds}
        accuracies = {
            recipe: fmean(
                on_sample(here, crop, some, "--recipe", recipe, "--seed", seed)[1] for seed, some in samples.items()
            )
            for recipe in ("quick", "default")
        }
        show(crop=crop.name, photos=FEW, **accuracies)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--crops", nargs="+", default=["maize", "beans", "tomato"])
    options.add_argument("--seeds", nargs="+", type=int, default=[0, 7, 42])
    options.add_argument(
        "--baseline", default=SHARED / "baseline.py", help="the script that times the published recipe"
    )
    options.add_argument("--brief", action="store_true", help="only the simulations on all the photos")
    arguments = options.parse_known_args()[0]
    crops = [arguments.data / name for name in arguments.crops]
    with bench() as here:
        baseline = json.loads(here.timed(sys.executable, arguments.baseline, crops[0] / "train", "--steps", 16).output)
    show(**baseline)
    for crop in crops:
        # `quick` gives one model however the photos are dealt out.
        for recipe, seeds in (("quick", arguments.seeds[:1]), ("default", arguments.seeds)):
            recipe_on(crop, recipe, seeds, baseline if crop == crops[0] else None, real=not arguments.brief)
    if not arguments.brief:
        for crop in crops:
            few_photos(crop, arguments.seeds)
        second_run(crops[0])


if __name__ == "__main__":
    main()
