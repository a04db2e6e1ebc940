"""What `farm-server status` shows. A running server keeps a small file up to date, for as long as it holds a lock."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock
from pydantic import BaseModel

from ..common.io.credentials import server_home
from ..common.io.files import is_locked, write_atomically
from .auth.invitations import invited_farms


class Status(BaseModel):
    run: str
    address: str
    stage: str
    connected: list[str]
    examples: dict[str, int]
    noun: str


@contextmanager
def publishing() -> Iterator[Callable[[Status], None]]:
    path = server_home() / "running" / f"{os.getpid()}.json"
    shown = None

    def publish(status: Status) -> None:
        nonlocal shown
        if status != shown:
            with suppress(OSError):  # A full disk is the run's to report.
                write_atomically(path, status.model_dump_json().encode())
                shown = status

    with FileLock(path.with_suffix(".lock")):
        try:
            yield publish
        finally:
            path.unlink(missing_ok=True)


def running_servers() -> list[Status]:
    found = []
    for path in sorted((server_home() / "running").glob("*.json")):
        if is_locked(path.with_suffix(".lock")):
            with suppress(FileNotFoundError):
                found.append(Status.model_validate_json(path.read_bytes()))
    return found


def status_lines(servers: list[Status]) -> list[str]:
    lines = [f"{server.run} on {server.address}: {server.stage}" for server in servers] or ["No server is running."]
    standing = {farm: "invited" if valid else "revoked" for farm, valid in invited_farms().items()}
    for server in servers:
        standing |= {farm: "away" for farm in server.examples if standing.get(farm) != "revoked"}
        standing |= {farm: "connected" for farm in server.connected if standing.get(farm) != "revoked"}
    photos = {
        farm: f", {count:,} {server.noun}s" for server in servers for farm, count in server.examples.items() if count
    }
    width = max(map(len, standing), default=0)
    farms = [f"  {farm:{width}}  {standing[farm]}{photos.get(farm, '')}" for farm in sorted(standing)]
    return lines + (farms or ["No farm is invited. `farm-server invite NAME` prints a code for one."])
