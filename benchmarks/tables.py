"""A million made-up rows of 50 columns on ten farms, against pandas and scikit-learn on the pooled file."""

import os
import sys
import time

import numpy as np
import polars as pl
from harness import bench, free_address, parser, show, summary

POOLED = """
import sys, pandas, sklearn.linear_model
rows = pandas.read_csv(sys.argv[1]).drop(columns="farm")
sklearn.linear_model.Ridge().fit(rows.drop(columns="harvest"), rows.harvest)
"""


def cpu_seconds() -> float:
    """Of all the commands that have ended so far."""
    return os.times().children_user + os.times().children_system


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=1_000_000)
    rows = options.parse_args().rows
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(rows, 49))
    frame = pl.DataFrame((20 + 5 * terms).round(3), [f"x{n}" for n in range(49)]).with_columns(
        harvest=(terms @ rng.normal(size=49) + rng.normal(size=rows)).round(3),
        farm=pl.Series(np.arange(rows) % 10).cast(pl.String).str.pad_start(2, "f"),
    )
    with bench() as here:
        frame.write_csv(pooled := here.folder / "pooled.csv")
        for (farm,), own in frame.partition_by("farm", as_dict=True, include_key=False).items():
            own.write_csv(here.folder / f"{farm}.csv")
        reference = here.timed(sys.executable, "-c", POOLED, pooled)
        show(what="pandas and scikit-learn", seconds=reference.seconds, cpu_seconds=cpu_seconds())

        spent = cpu_seconds()
        simulation = here.start("farmfed", "simulate", "--data", pooled, "--by", "farm", "--target", "harvest")
        rmse = summary(here.folder / simulation.finish())["rmse"]
        show(
            what="simulation",
            seconds=simulation.seconds,
            cpu_seconds=cpu_seconds() - spent,
            times_pooled=simulation.seconds / reference.seconds,
            rmse=rmse,
            gigabytes=simulation.peak_gigabytes,
        )

        address = free_address()
        started, spent = time.perf_counter(), cpu_seconds()
        server = here.start("farm-server", "--farms", 10, "--target", "harvest", "--listen", address, "--out", "real")
        server.await_line("Listening")
        farms = [
            here.start("farm-client", "--data", f"f{n}.csv", "--server", address, "--out", f"f{n}") for n in range(10)
        ]
        for process in (server, *farms):
            process.finish()
        seconds = time.perf_counter() - started
        real = summary(here.folder / "real")
        show(
            what="eleven masked processes",
            seconds=seconds,
            cpu_seconds=cpu_seconds() - spent,
            times_pooled=seconds / reference.seconds,
            rmse=real["rmse"],
            kilobytes_up=np.mean([farm["bytes_up"] for farm in real["farms"].values()]) / 1000,
        )


if __name__ == "__main__":
    main()
