"""How often AdaClass's weights point to the only farm that has a rare disease.

In each run one class is cut to a tenth and given to one farm. The guess is the farm whose share of the weight that does
not go by size is lowest in the first round that AdaClass weighs.
"""

from harness import bench, parser, show

from farmfed.api import simulate
from farmfed.common.io.console import log_to

FARMS = 10


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--crop", default="tomato")
    arguments = options.parse_args()
    photos = arguments.data / arguments.crop / "train"
    ranks = []
    with bench() as here, log_to(None):
        for number, name in enumerate(sorted(folder.name for folder in photos.iterdir())):
            holder = f"farm-{number % FARMS + 1:02}"
            rare = {"kind": "rare-class", "of": name, "share": 0.1, "farms": [holder]}
            keys = {"farms": FARMS, "seed": number, "rounds": 4, "image_size": 64, "troubles": [rare]}
            by_size, *_, weighed = simulate(photos, out=here.folder / str(number), **keys).summary["rounds"]
            lowest_first = sorted(by_size["weights"], key=lambda f: weighed["weights"][f] - 0.7 * by_size["weights"][f])
            ranks.append(lowest_first.index(holder) + 1)
    show(runs=len(ranks), guessed_right=ranks.count(1), by_chance=len(ranks) / FARMS, ranks=ranks)


if __name__ == "__main__":
    main()
