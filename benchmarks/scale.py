"""Every command on a usual input and on one ten times as large, to show what grows faster than its job.

The large one has 50,000 photos, 38 classes and 100 farms, and tables of a million rows. Photos are tinted crops of
real ones, and the network runs at 64 pixels: its cost for a photo is fixed, and would hide the rest.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from harness import Bench, bench, parser, show
from PIL import Image, ImageOps

SIZES = ((5_000, 7, 10), (50_000, 38, 100))
ROWS_FOR_A_PHOTO = 20


def fill(folder: Path, data: Path, count: int, classes: int) -> None:
    rng = np.random.default_rng(0)
    diseases = sorted([*data.glob("tomato/train/*"), *data.glob("beans/train/*")])
    sources = [sorted(disease.iterdir()) for disease in diseases]
    for number in range(count):
        tint, disease = divmod(kind := number % classes, len(sources))
        left, top, side = rng.integers((0, 0, 128), (64, 64, 192)).tolist()
        source = Image.open(sources[disease][rng.integers(len(sources[disease]))])
        photo = source.convert("RGB").crop((left, top, left + side, top + side))
        (folder / f"class {kind:02}").mkdir(parents=True, exist_ok=True)
        ImageOps.fit(Image.fromarray(np.roll(photo, tint, 2)), (96, 96)).save(folder / f"class {kind:02}/{number}.jpg")


def records(path: Path, rows: int, farms: int) -> None:
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(rows, 10)).round(3)
    table = pl.DataFrame(terms, [f"x{n}" for n in range(10)])
    harvest = (terms.sum(axis=1) + rng.normal(size=rows)).round(3)
    table.with_columns(harvest=harvest, site=np.char.add("s", (np.arange(rows) % farms).astype(str))).write_csv(path)


def measured(here: Bench, farms: int) -> dict[str, tuple[float, float]]:
    simulate = f"simulate --data photos --image-size 64 --farms {farms}"
    valued = "--privacy trusted-server --contributions true"
    commands = {
        "check": "check photos",
        "simulate, quick": f"{simulate} --recipe quick --out quick",
        "simulate, one round and contributions": f"{simulate} {valued} --rounds 1 --out round",
        "predict": "predict quick photos --csv answers.csv",
        "evaluate": "evaluate quick photos",
        "adapt": "adapt quick photos",
        "export": "export quick --int8 --out small.onnx",
        "report": "report round",
        "rewards": "rewards round --budget 1000",
        "check, table": "check records.csv",
        "simulate, table": "simulate --data records.csv --by site --target harvest --out table",
        "predict, table": "predict table records.csv --csv rows.csv",
        "evaluate, table": "evaluate table records.csv",
    }
    found = {}
    for name, words in commands.items():
        command = here.timed("farmfed", *words.split())
        found[name] = command.seconds, command.peak_gigabytes
        print(f"{name}: {command.seconds:.1f} s, {command.peak_gigabytes:.1f} GB", file=sys.stderr)
    return found


def main() -> None:
    data = parser(__doc__).parse_args().data
    results = []
    for photos, classes, farms in SIZES:
        with bench() as here:
            fill(here.folder / "photos", data, photos, classes)
            records(here.folder / "records.csv", ROWS_FOR_A_PHOTO * photos, farms)
            results.append(measured(here, farms))
    for name, (usual, _) in results[0].items():
        seconds, gigabytes = results[1][name]
        show(command=name, usual_seconds=usual, seconds=seconds, times_as_long=seconds / usual, gigabytes=gigabytes)


if __name__ == "__main__":
    main()
