"""A farm process's peak memory, with few photos and with many. The many are random crops of real ones."""

from pathlib import Path

import numpy as np
from harness import bench, parser, show
from PIL import Image


def fill(folder: Path, source: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    files = sorted(source.glob("*/*"))
    for number in range(count):
        file = files[rng.integers(len(files))]
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(file) as photo:
            left, top = rng.integers(0, 96, 2).tolist()
            photo.crop((left, top, left + 160, top + 160)).save(folder / file.parent.name / f"{number}.jpg")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--photos", nargs="+", type=int, default=[500, 50_000])
    arguments, plan_options = options.parse_known_args()
    for count in arguments.photos:
        with bench() as here:
            fill(here.folder / "photos", arguments.data / "tomato" / "train", count)
            farm = here.deploy({"farm": here.folder / "photos"}, *plan_options)[1]
            cache = sum(path.stat().st_size for path in (here.folder / "real" / "cache").rglob("*"))
            show(photos=count, farm_gigabytes=farm.peak_gigabytes, cache_gigabytes=cache / 1e9, seconds=farm.seconds)


if __name__ == "__main__":
    main()
