"""Accuracy, time and traffic of the recipes: ten farms, alpha 1, each time the whole command.

The first seed starts from an empty cache. Further options, such as `--rounding 0`, go to the plan.
"""

import json
import sys
from statistics import fmean

from harness import SHARED, bench, parser, show, summary


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--crops", nargs="+", default=["maize", "beans", "tomato"])
    options.add_argument("--recipes", nargs="+", default=["quick", "default"])
    options.add_argument("--seeds", nargs="+", type=int, default=[0, 7, 42])
    options.add_argument(
        "--baseline", default=SHARED / "baseline.py", help="the script that times the published recipe"
    )
    arguments, plan_options = options.parse_known_args()

    for crop in arguments.crops:
        with bench() as here:
            timing = here.start(sys.executable, arguments.baseline, arguments.data / crop / "train")
            baseline = json.loads(timing.finish())
        show(crop=crop, **baseline)
        for recipe in arguments.recipes:
            accuracies = []
            with bench() as here:
                for seed in arguments.seeds[: 1 if recipe == "quick" else None]:
                    chosen = ["--recipe", recipe, "--seed", seed, *plan_options]
                    command, run = here.simulate(arguments.data / crop, *chosen)
                    result, per_farm = summary(run), baseline["bytes_each_way_per_farm"]
                    show(
                        crop=crop,
                        recipe=recipe,
                        seed=seed,
                        accuracy=result["accuracy"],
                        empty_cache=not accuracies,
                        seconds=command.seconds,
                        times_faster=baseline["projected_seconds"] / command.seconds,
                        times_less_up=per_farm / max(farm["bytes_up"] for farm in result["farms"].values()),
                        times_less_down=per_farm / max(farm["bytes_down"] for farm in result["farms"].values()),
                    )
                    accuracies.append(result["accuracy"])
            show(crop=crop, recipe=recipe, mean_accuracy=fmean(accuracies))


if __name__ == "__main__":
    main()
