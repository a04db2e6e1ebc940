"""The farm's half of a job: gather its pieces, run it in the background, and hand the result back in pieces.

`common.protocol.link` describes the exchange.
"""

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
from ...common.io.disk import remove_file
from ...common.io.hashing import short_hash
from ...common.parallel import interruptibly
from ...common.protocol.link import JobStatus, Poll

POLL_SECONDS = 1


class _SupersededError(Exception):
    """The server has moved on to another job."""


@dataclass
class _JobState:
    """What the worker's thread and the connection's thread share about one job."""

    name: str
    done: threading.Event = field(default_factory=threading.Event)
    superseded: bool = False
    progress: float = 0
    result: bytes = b""
    result_name: str = ""
    error: Exception | None = None


class JobRunner:
    """Receives the server's jobs and runs one at a time, on a thread of its own.

    It outlives any one stream, so a broken connection interrupts neither work nor a transfer.

    Args:
        folder: Where the pieces of an incoming job are kept.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._job: _JobState | None = None
        # One thread for all jobs: the allocator keeps what each thread has freed, and training frees a lot.
        self._worker = ThreadPoolExecutor(1)

    def on_progress(self, fraction: float) -> None:
        """Note how far the running job is. The job calls this, and is stopped by it once it is superseded."""
        if self._job:
            if self._job.superseded:
                raise _SupersededError
            self._job.progress = fraction

    def answer(self, poll: Poll, farm: NumPyClient, on_receiving: Callable[[int, int], None]) -> JobStatus:
        """Answer a poll: take a piece of a job, start the job once it is whole, or give its progress or its result.

        Whatever the job raised is raised here.

        Args:
            poll: The server's poll. A new job, once it is whole, supersedes the running one.
            farm: The Flower client whose `fit` does the job.
            on_receiving: Told how many of an incoming job's bytes have arrived, and its size.
        """
        if not (self._job and self._job.name == poll.job):
            received, content = self._gather(poll)
            on_receiving(received, poll.size)
            if content is None:
                return JobStatus(received=received)
            self.stop()
            self._job = _JobState(poll.job)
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
        """Have any running job stop at its next report of progress, and wait until it has ended."""
        if self._job:
            self._job.superseded = True
            interruptibly(self._job.done.wait)

    def _gather(self, poll: Poll) -> tuple[int, bytes | None]:
        """Store a poll's piece, and return the bytes received so far and, once it is whole and sound, the job.

        Pieces go to disk, so that a long download also survives a power cut.
        """
        path = self._folder / f"incoming-{poll.job}.note"
        with path.open("ab") as file:
            if file.tell() == poll.offset:
                file.write(poll.piece)
            received = file.tell()
        if received < poll.size:
            return received, None
        content = path.read_bytes()
        remove_file(path)
        return (received, content) if short_hash(content) == poll.job else (0, None)


def _run(job: _JobState, farm: NumPyClient, content: bytes) -> None:
    try:
        try:
            instructions = serde.fit_ins_from_proto(ServerMessage.FitIns.FromString(content))
        except (DecodeError, TypeError) as error:
            raise BadMessageError("a job cannot be read") from error
        job.result = serde.fit_res_to_proto(farm.to_client().fit(instructions)).SerializeToString(deterministic=True)
        job.result_name = short_hash(job.result)
    except Exception as error:  # Raised again on the connection's thread.
        job.error = error
    finally:
        job.done.set()
