"""One photo through a loaded model, and a folder of 12-megapixel photos, against eager PyTorch."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
from harness import bench, parser, show
from PIL import Image

from farmfed.api import PhotoModel

PHOTOS = 100


def as_from_a_phone(source: Path, folder: Path) -> Path:
    """With a sensor's grain, which makes a file as large and as slow to decode as a phone's."""
    folder.mkdir()
    grain = Image.fromarray(np.random.default_rng(0).integers(256, size=(3000, 4000), dtype=np.uint8)).convert("RGB")
    for number, file in enumerate(sorted(source.glob("*/*"))[:PHOTOS]):
        large = Image.open(file).convert("RGB").resize(grain.size, Image.Resampling.BILINEAR)
        Image.blend(large, grain, 0.06).save(folder / f"{number}.jpg", quality=92)
    return folder


def milliseconds(*ways: Callable[[], object]) -> list[float]:
    """The ways take turns, so that they meet the same machine."""
    times: list[list[float]] = [[] for _ in ways]
    for _ in range(10):
        for way, own in zip(ways, times, strict=True):
            for _ in range(30):
                started = time.perf_counter()
                way()
                own.append(1000 * (time.perf_counter() - started))
    return list(map(median, times))


def main() -> None:
    import torch
    from rivals.eager import plain_hybrid

    crop = parser(__doc__).parse_known_args()[0].data / "beans"
    with bench() as here:
        run = here.simulate(crop, "--recipe", "quick")[1]
        model = PhotoModel(run)
        eager = plain_hybrid()
        pixels = np.asarray(Image.open(min(crop.glob("test/*/*"))).resize((224, 224)))
        tensor = torch.randn(1, 3, 224, 224)
        ours, theirs = milliseconds(lambda: model.diagnose(pixels), lambda: eager(tensor))
        show(what="one photo", milliseconds=ours, eager_milliseconds=theirs, times_faster=theirs / ours)

        folder = as_from_a_phone(crop / "test", here.folder / "phone")
        ours = here.timed("farmfed", "predict", run, folder).seconds
        theirs = here.timed(sys.executable, Path(__file__).parent / "rivals" / "eager.py", folder).seconds
        megabytes = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
        show(
            what=f"{PHOTOS} photos", megabytes=megabytes, seconds=ours, eager_seconds=theirs, times_faster=theirs / ours
        )


if __name__ == "__main__":
    main()
