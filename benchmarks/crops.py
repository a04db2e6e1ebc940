"""One model for three crops, from farms that each grow one, against a model for each.

Further options, such as `--recipe quick`, go to the plan.
"""

from harness import bench, labelled, parser, show, summary

FARMS = {"maize": 4, "beans": 3, "tomato": 3}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--together-only", action="store_true", help="recipes.py gives the separate models too")
    arguments, plan_options = options.parse_known_args()
    rows = [
        (path, f"{crop}/{label}", f"{crop}-{number % farms}")
        for crop, farms in FARMS.items()
        for number, (path, label) in enumerate(labelled(arguments.data / crop / "train"))
    ]
    with bench() as here:
        manifest = here.manifest("crops", rows, ("file", "label", "farm"))
        run = here.start("farmfed", "simulate", "--data", manifest, "--by", "farm", *plan_options).finish()
        for crop in FARMS:
            together = here.json("evaluate", run, arguments.data / crop / "test")
            alone = {} if arguments.together_only else summary(here.simulate(arguments.data / crop, *plan_options)[1])
            show(crop=crop, together=together["accuracy"], sure=together["sure_share"], alone=alone.get("accuracy"))


if __name__ == "__main__":
    main()
