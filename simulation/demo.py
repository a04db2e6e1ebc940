"""A real server and three real farms on this machine."""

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
from .leaves import DISEASES, draw_farms, draw_folder
from .partition import dirichlet_partition

FARMS = 3
ROUNDS = 5
MOST_PHOTOS = 450
DIAGNOSED = 6
# A thread that spins while it waits keeps a core from the other farms.
SHARING_CORES = {"GOMP_SPINCOUNT": "0", "KMP_BLOCKTIME": "0"}


@contextmanager
def demo(data: Path | None, layout: Layout | None, out: Path | None) -> Iterator[tuple[Path, list[Path]]]:
    """Gives the finished run, and a few photos that no farm had."""
    out = out or next_run_folder()
    if out.exists() and any(out.iterdir()):
        raise UserError(f"{out} is not empty, and the demo starts afresh each time. Choose another --out.")
    if data:
        refuse_writing_inside(data, out)
    with tempfile.TemporaryDirectory(prefix="farmfed-demo-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        farms, unseen = _share_out(data, layout, scratch) if data else _draw(scratch)
        _federate(farms, scratch, out)
        yield out, unseen


def _draw(scratch: Path) -> tuple[dict[str, Path], list[Path]]:
    say("This demo uses leaves that farmfed draws, not photos. For real ones: farmfed demo --data FOLDER")
    draw_folder(scratch / "unseen", dict.fromkeys(DISEASES, 1), seed=0)
    return draw_farms(scratch, FARMS), sorted((scratch / "unseen").glob("*/*"))


def _share_out(data: Path, layout: Layout | None, scratch: Path) -> tuple[dict[str, Path], list[Path]]:
    photos = read_photos(list_photos(data, layout).for_learning(), None)
    lots = picture_hashes(photos)
    # The photos are ordered by their hashes, so any stretch of them is a random sample.
    last_of_class = {class_key(photo.label): row for row, photo in enumerate(photos)}
    unseen = list(last_of_class.values())[: min(DIAGNOSED, max(1, len(photos) // 10))]
    rows = np.flatnonzero(~np.isin(lots, lots[unseen]))
    if len(rows) > MOST_PHOTOS:
        say(f"To be quick, the demo uses {MOST_PHOTOS} of them. For all: farmfed simulate --data {data}")
        rows = rows[:MOST_PHOTOS]
    partition = dirichlet_partition([photos[row].label for row in rows], lots[rows], FARMS, alpha=1, seed=0)
    for farm, places in partition.items():
        listed = [(str(photos[row].path.resolve()), photos[row].label, photos[row].group) for row in rows[places]]
        (scratch / f"{farm}.csv").write_bytes(csv_bytes([("file", "label", "group"), *listed]))
    return {farm: scratch / f"{farm}.csv" for farm in partition}, [photos[row].path for row in unseen]


def _federate(farms: dict[str, Path], scratch: Path, out: Path) -> None:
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
            for farm in (farm for farm, client in clients.items() if client.poll()):
                last_words = (scratch / f"{farm}.log").read_text(errors="replace").strip().rpartition("\n")[2]
                raise UserError(f"The demo's {farm} stopped: {last_words}")
            time.sleep(0.2)
        if server.returncode:
            raise UserError("The demo's server stopped, for the reason above.")
