"""Barley with site-years held out, and the time for 100,000 made-up keys with 20 columns a side."""

import time
from pathlib import Path

import numpy as np
import polars as pl
from harness import Bench, bench, free_address, parser, show, summary

FOLDS = 5


def barley(here: Bench, tables: Path, seed: int) -> None:
    """Each fold is scored by a training that has seen none of its site-years. So is a run on the farm's own columns."""
    weather = tables / "barley-weather-bureau.csv"
    keys = ["site", "year"]
    known = pl.read_csv(weather).select(keys).sample(fraction=1, shuffle=True, seed=seed).with_row_index("fold")
    rows = pl.read_csv(tables / "barley-farm.csv").join(known, keys)
    squares = np.zeros(2)
    for fold in range(FOLDS):
        for name, part in (("train", pl.col("fold") % FOLDS != fold), ("test", pl.col("fold") % FOLDS == fold)):
            rows.filter(part).drop("fold").write_csv(here.folder / f"{name}.csv")
        data = ["--data", "train.csv", "--test", "test.csv", "--target", "yield"]
        together = here.json("vertical", "train", *data, "--keys", *keys, "--with", weather)
        alone = summary(
            here.folder / here.start("farmfed", "simulate", *data, "--farms", 1, "--hold-out-by", *keys).finish()
        )
        squares += [one["rmse"] ** 2 * one["scored_examples"] for one in (together, alone)]
    show(
        seed=seed,
        rows=len(rows),
        **dict(zip(("rmse_with_weather", "rmse_own_columns"), np.sqrt(squares / len(rows)), strict=True)),
    )


def many_keys(here: Bench, rows: int) -> None:
    rng = np.random.default_rng(0)
    ours, theirs = rng.normal(size=(2, rows, 20)).round(3)
    keys = pl.Series("plot id", np.arange(rows))
    harvest = ours.sum(axis=1) + theirs.sum(axis=1) + rng.normal(size=rows)
    pl.DataFrame(ours).with_columns(keys, harvest=harvest).write_csv(here.folder / "farm.csv")
    pl.DataFrame(theirs).with_columns(keys).reverse().write_csv(here.folder / "lab.csv")
    address = free_address()
    started = time.perf_counter()
    lead = [
        "train",
        "--data",
        "farm.csv",
        "--target",
        "harvest",
        "--partners",
        "lab",
        "--listen",
        address,
        "--out",
        "many",
    ]
    join = ["join", "--data", "lab.csv", "--name", "lab", "--server", address]
    for process in [here.start("farmfed", "vertical", *words, "--keys", "plot id") for words in (lead, join)]:
        process.finish()
    found = summary(here.folder / "many")
    show(
        keys=found["joined_keys"], seconds=time.perf_counter() - started, rmse=found["rmse"], **found["partners"]["lab"]
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=100_000)
    arguments = options.parse_args()
    with bench() as here:
        for seed in (0, 7, 42):
            barley(here, arguments.data / "tables", seed)
        many_keys(here, arguments.rows)


if __name__ == "__main__":
    main()
