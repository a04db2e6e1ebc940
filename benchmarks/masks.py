"""What masks cost: the same real processes, first with a trusted server and then masked, each from empty caches.

Further options, such as `--recipe quick`, go to the plan.
"""

from harness import bench, parser, show, summary

from farmfed.common.data.images.catalogue import examine, list_photos
from farmfed.common.data.images.copies import picture_hashes
from farmfed.simulation.data.partition import dirichlet_partition


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--crop", default="maize")
    options.add_argument("--farms", type=int, default=3)
    arguments, plan_options = options.parse_known_args()
    crop = arguments.data / arguments.crop
    photos, _ = examine(list_photos(crop / "train"), None)
    partition = dirichlet_partition([p.label for p in photos], picture_hashes(photos), arguments.farms, alpha=1, seed=0)

    seconds = []
    for privacy in ("trusted-server", "masked"):
        with bench() as here:
            listed = {farm: [(photos[row].path, photos[row].label) for row in rows] for farm, rows in partition.items()}
            farms = {farm: here.manifest(farm, rows) for farm, rows in listed.items()}
            commands = here.deploy(farms, "--privacy", privacy, *plan_options, own=["--trust-server"])
            seconds.append(commands[0].seconds)
            show(
                privacy=privacy,
                accuracy=here.json("evaluate", "run", crop / "test")["accuracy"],
                seconds=seconds[-1],
                over_trusted=seconds[-1] / seconds[0],
                megabytes_up=max(farm["bytes_up"] for farm in summary(here.folder / "run")["farms"].values()) / 1e6,
                farm_gigabytes=max(command.peak_gigabytes for command in commands[1:]),
            )


if __name__ == "__main__":
    main()
