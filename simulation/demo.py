"""The demo: a real server and three real farms, as processes on this machine."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..common.class_names import Layout, class_key
from ..common.data.images.catalogue import list_photos, read_photos
from ..common.data.images.copies import picture_hashes
from ..common.data.tables.cells import csv_bytes
from ..common.errors import UserError
from ..common.io.console import say
from ..common.io.files import refuse_writing_inside
from ..server.runs import next_run_folder
from .data.leaves import DISEASES, draw_farms, draw_folder
from .data.partition import dirichlet_partition

FARMS = 3
ROUNDS = 5
MAX_PHOTOS = 450
MAX_UNSEEN_PHOTOS = 6
# A thread that spins while it waits keeps a core from the other farms.
SHARING_CORES = {"GOMP_SPINCOUNT": "0", "KMP_BLOCKTIME": "0"}


@contextmanager
def demo(data: Path | None, layout: Layout | None, out: Path | None) -> Iterator[tuple[Path, list[Path]]]:
    """Run the demo, and yield the finished run's folder and a few photos that no farm had.

    Drawn photos exist only within the `with` block.

    Args:
        data: The photos to partition among the farms, or None to draw leaves.
        layout: How `data` is laid out, or None to detect that.
        out: The run's folder, which must be empty, or None for the next free one.
    """
    out = out or next_run_folder()
    if out.exists() and any(out.iterdir()):
        raise UserError(f"{out} is not empty, and the demo starts afresh each time. Choose another --out.")
    if data:
        refuse_writing_inside(data, out)
    with tempfile.TemporaryDirectory(prefix="farmfed-demo-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        farms, unseen = _partition_photos(data, layout, scratch) if data else _draw_leaves(scratch)
        _run_processes(farms, scratch, out)
        yield out, unseen


def _draw_leaves(scratch: Path) -> tuple[dict[str, Path], list[Path]]:
    """Draw a folder of leaves for each farm, and one more leaf of each class that no farm has."""
    say("This demo uses leaves that farmfed draws, not photos. For real ones: farmfed demo --data FOLDER")
    draw_folder(scratch / "unseen", dict.fromkeys(DISEASES, 1), seed=0)
    return draw_farms(scratch, FARMS), sorted((scratch / "unseen").glob("*/*"))


def _partition_photos(data: Path, layout: Layout | None, scratch: Path) -> tuple[dict[str, Path], list[Path]]:
    """Write a manifest of photos for each farm, and set a few photos aside that no farm has."""
    photos = read_photos(list_photos(data, layout).for_learning(), None)
    pictures = picture_hashes(photos)
    # The photos are ordered by their hashes, so any stretch of them is a random sample.
    last_of_class = {class_key(photo.label): row for row, photo in enumerate(photos)}
    unseen = list(last_of_class.values())[: min(MAX_UNSEEN_PHOTOS, max(1, len(photos) // 10))]
    rows = np.flatnonzero(~np.isin(pictures, pictures[unseen]))
    if len(rows) > MAX_PHOTOS:
        say(f"To be quick, the demo uses {MAX_PHOTOS} of them. For all: farmfed simulate --data {data}")
        rows = rows[:MAX_PHOTOS]
    partition = dirichlet_partition([photos[row].label for row in rows], pictures[rows], FARMS, alpha=1, seed=0)
    for farm, places in partition.items():
        listed = [(str(photos[row].path.resolve()), photos[row].label, photos[row].group) for row in rows[places]]
        (scratch / f"{farm}.csv").write_bytes(csv_bytes([("file", "label", "group"), *listed]))
    return {farm: scratch / f"{farm}.csv" for farm in partition}, [photos[row].path for row in unseen]


def _run_processes(farms: dict[str, Path], scratch: Path, out: Path) -> None:
    """Start the server and a client for each farm, and wait until the run ends or one of them fails."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with ExitStack() as running:

        def start(command: str, *arguments: object, **streams: Any) -> subprocess.Popen[Any]:  # noqa: ANN401
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"farmfed.cli.{command}", *map(str, arguments)],
                env=os.environ | {"FARMFED_HOME": str(scratch / "home"), "FARM_INVITE": ""} | SHARING_CORES,
                stdin=subprocess.DEVNULL,
                **streams,
            )
            running.enter_context(process)
            running.callback(process.kill)
            return process

        options = ["--farms", FARMS, "--rounds", ROUNDS, "--listen", address, "--out", out]
        server = start("server", *options, stdout=subprocess.DEVNULL)
        clients = {}
        for farm, folder in farms.items():
            log = running.enter_context((scratch / f"{farm}.log").open("wb"))
            options = ["--data", folder, "--server", address, "--name", farm, "--out", scratch / "models" / farm]
            clients[farm] = start("client", *options, stdout=log, stderr=log)
        while server.poll() is None:
            for farm, client in clients.items():
                if client.poll():
                    last_line = (scratch / f"{farm}.log").read_text(errors="replace").strip().rpartition("\n")[2]
                    raise UserError(f"The demo's {farm} stopped: {last_line}")
            time.sleep(0.2)
        if server.returncode:
            raise UserError("The demo's server stopped, for the reason above.")
