"""What `farm-server status` shows.

A running server keeps a small file up to date, which counts for as long as the server holds its lock.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock
from pydantic import BaseModel

from ..common.io.credentials import server_folder
from ..common.io.disk import remove_file
from ..common.io.files import is_locked, write_atomically
from .auth.invitations import invited_farms


class ServerStatus(BaseModel):
    """What a running server publishes about its run and its farms."""

    run: str
    address: str
    stage: str
    connected: list[str]
    examples: dict[str, int]
    """How many each of the run's farms has."""
    noun: str
    """What an example is called: a photo or a row."""


@contextmanager
def status_publisher() -> Iterator[Callable[[ServerStatus], None]]:
    """Mark this server as running, and yield a function that writes its status whenever that has changed."""
    path = server_folder() / "running" / f"{os.getpid()}.json"
    published = None

    def publish(status: ServerStatus) -> None:
        nonlocal published
        if status != published:
            with suppress(OSError):  # A full disk is the run's to report.
                write_atomically(path, status.model_dump_json().encode())
                published = status

    lock = path.with_suffix(".lock")
    try:
        with FileLock(lock):
            yield publish
    finally:
        remove_file(path)
        remove_file(lock)


def running_servers() -> list[ServerStatus]:
    """Return the status of each server that is running on this account."""
    servers = []
    for path in sorted((server_folder() / "running").glob("*.json")):
        if is_locked(path.with_suffix(".lock")):
            with suppress(FileNotFoundError):
                servers.append(ServerStatus.model_validate_json(path.read_bytes()))
    return servers


def status_lines(servers: list[ServerStatus]) -> list[str]:
    """Return the lines that `farm-server status` prints: each server's run, and then each farm."""
    lines = [f"{server.run} on {server.address}: {server.stage}" for server in servers] or ["No server is running."]
    standing = {farm: "invited" if valid else "revoked" for farm, valid in invited_farms().items()}
    for server in servers:
        standing |= {farm: "away" for farm in server.examples if standing.get(farm) != "revoked"}
        standing |= {farm: "connected" for farm in server.connected if standing.get(farm) != "revoked"}
    sizes = {
        farm: f", {count:,} {server.noun}s" for server in servers for farm, count in server.examples.items() if count
    }
    width = max(map(len, standing), default=0)
    farms = [f"  {farm:{width}}  {standing[farm]}{sizes.get(farm, '')}" for farm in sorted(standing)]
    return lines + (farms or ["No farm is invited. `farm-server invite NAME` prints a code for one."])
