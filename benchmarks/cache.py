"""Our SQLite cache against the diskcache library, in repeated passes that store each value that is missing.

It needs diskcache, which is not a dependency: `pip install --target FOLDER diskcache`, and set PYTHONPATH=FOLDER.
Times are the process's CPU time, and leave out what a miss costs to compute.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import diskcache  # pyright: ignore[reportMissingImports]
from harness import show

from farmfed.common.io.cache import Cache

VALUE_BYTES = 60_000
LATER_PASSES = 3

GetAndPut = tuple[Callable[[str], bytes | None], Callable[[str, bytes], object]]


def open_ours(folder: Path, limit: int) -> GetAndPut:
    cache = Cache(folder, limit)
    return cache.get, cache.put


def open_diskcache(folder: Path, limit: int, **settings: object) -> GetAndPut:
    cache = diskcache.Cache(folder, size_limit=limit, **settings)
    return cache.get, cache.set


CACHES = {
    "ours": open_ours,
    "diskcache": open_diskcache,
    "diskcache, least recently used": partial(open_diskcache, eviction_policy="least-recently-used"),
    "diskcache, least frequently used": partial(open_diskcache, eviction_policy="least-frequently-used"),
    # By default it gives a value of this size a file of its own.
    "diskcache, values in SQLite": partial(open_diskcache, disk_min_file_size=2**20, sqlite_page_size=16384),
}


def measure(cache: GetAndPut, count: int, *, shuffled: bool) -> dict[str, float]:
    """Return the microseconds per value of the first pass and of the later ones, and the later ones' hit rate."""
    get, put = cache
    generator = random.Random(0)
    value = generator.randbytes(VALUE_BYTES)
    keys = [f"map {generator.getrandbits(128):032x}" for _ in range(count)]
    microseconds = []
    hits = 0
    for _ in range(1 + LATER_PASSES):
        if shuffled:
            generator.shuffle(keys)
        started = time.process_time()
        for key in keys:
            if get(key) is None:
                put(key, value)
            else:
                hits += 1
        microseconds.append(1e6 * (time.process_time() - started) / count)
    return {
        "first_pass": microseconds[0],
        "later_passes": statistics.mean(microseconds[1:]),
        "hit_rate": hits / (LATER_PASSES * count),
    }


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--limit", type=int, default=100, help="in megabytes")
    options.add_argument("--repeats", type=int, default=5)
    arguments = options.parse_args()
    limit = arguments.limit * 10**6

    for share_of_limit, shuffled in ((0.8, False), (1.2, False), (1.2, True)):
        count = int(share_of_limit * limit / VALUE_BYTES)
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in CACHES}
        for _ in range(arguments.repeats):
            for name, open_cache in CACHES.items():
                with tempfile.TemporaryDirectory(prefix="farmfed-bench-") as folder:
                    runs[name].append(measure(open_cache(Path(folder), limit), count, shuffled=shuffled))
        medians = {
            name: {figure: statistics.median(run[figure] for run in repeats) for figure in repeats[0]}
            for name, repeats in runs.items()
        }
        for name, figures in medians.items():
            ratios = {f"{key}_over_ours": figures[key] / medians["ours"][key] for key in ("first_pass", "later_passes")}
            show(cache=name, share_of_limit=share_of_limit, shuffled=shuffled, **figures, **ratios)


if __name__ == "__main__":
    main()
