"""The farm's half of a job: gather its pieces, run it beside the link, and hand the result back in pieces."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from flwr.client import NumPyClient
from flwr.common import serde
from flwr.proto.transport_pb2 import ServerMessage
from google.protobuf.message import DecodeError

from ...common.errors import BadMessageError
from ...common.io.hashing import short_hash
from ...common.protocol.link import JobStatus, Poll

POLL_SECONDS = 1


class _SupersededError(Exception):
    """The server has moved on to another job."""


@dataclass
class _Job:
    name: str
    done: threading.Event = field(default_factory=threading.Event)
    superseded: bool = False
    progress: float = 0
    result: bytes = b""
    result_name: str = ""
    error: Exception | None = None


class JobRunner:
    """Outlives any one connection, so a broken link interrupts neither work nor a transfer."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._job: _Job | None = None
        # One thread for all jobs: the allocator keeps what each thread has freed, and training frees a lot.
        self._worker = ThreadPoolExecutor(1)

    def on_progress(self, fraction: float) -> None:
        """Called by the running job."""
        if self._job:
            if self._job.superseded:
                raise _SupersededError
            self._job.progress = fraction

    def answer(self, poll: Poll, farm: NumPyClient, on_receiving: Callable[[int, int], None]) -> JobStatus:
        """Raises what the job raised."""
        if not (self._job and self._job.name == poll.job):
            received, content = self._gather(poll)
            on_receiving(received, poll.size)
            if content is None:
                return JobStatus(received=received)
            self.stop()
            self._job = _Job(poll.job)
            self._worker.submit(_run, self._job, farm, content)
        job = self._job
        if not job.done.wait(POLL_SECONDS):
            return JobStatus(received=poll.size, progress=job.progress)
        if job.error:
            self._job = None
            raise job.error
        piece = job.result[poll.result_offset : poll.result_offset + poll.wanted]
        return JobStatus(received=poll.size, progress=1.0, result=job.result_name, size=len(job.result), piece=piece)

    def stop(self) -> None:
        if self._job:
            self._job.superseded = True
            self._job.done.wait()

    def _gather(self, poll: Poll) -> tuple[int, bytes | None]:
        """Pieces go to disk, so that a long download also survives a power cut."""
        path = self._folder / f"incoming-{poll.job}.note"
        with path.open("ab") as file:
            if file.tell() == poll.offset:
                file.write(poll.piece)
            received = file.tell()
        if received < poll.size:
            return received, None
        content = path.read_bytes()
        path.unlink()
        return (received, content) if short_hash(content) == poll.job else (0, None)


def _run(job: _Job, farm: NumPyClient, content: bytes) -> None:
    try:
        try:
            instructions = serde.fit_ins_from_proto(ServerMessage.FitIns.FromString(content))
        except (DecodeError, TypeError) as error:
            raise BadMessageError("a job cannot be read") from error
        job.result = serde.fit_res_to_proto(farm.to_client().fit(instructions)).SerializeToString(deterministic=True)
        job.result_name = short_hash(job.result)
    except Exception as error:  # Raised again on the link's thread.
        job.error = error
    finally:
        job.done.set()
