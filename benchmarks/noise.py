"""Accuracy under differential privacy: ten farms, a quorum of eight. The noise is never seeded, so runs differ."""

from statistics import fmean

from harness import bench, labelled, parser, show, summary


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--crop", default="maize")
    options.add_argument("--epsilons", nargs="+", type=float, default=[8, 3])
    options.add_argument("--repeats", type=int, default=3)
    arguments, plan_options = options.parse_known_args()
    crop = arguments.data / arguments.crop
    plan = ["--quorum", 8, *plan_options, "--classes", *{label for _, label in labelled(crop / "train")}]
    with bench() as here:
        for epsilon in arguments.epsilons:
            runs = [summary(here.simulate(crop, "--epsilon", epsilon, *plan)[1]) for _ in range(arguments.repeats)]
            show(
                epsilon_spent=max(run["epsilon_spent"] for run in runs),
                mean_accuracy=fmean(run["accuracy"] for run in runs),
                accuracies=[round(run["accuracy"], 3) for run in runs],
                noisy_held_out=[round(run["held_out"]["accuracy"] or 0, 3) for run in runs],
                calibration_error=fmean(run["calibration_error"] for run in runs),
            )


if __name__ == "__main__":
    main()
