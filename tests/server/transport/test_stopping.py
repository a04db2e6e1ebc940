"""Ctrl-C during every long wait of the main thread, and the status with which a stopped command ends."""

import _thread
import signal
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from flwr.client import NumPyClient
from flwr.common import FitIns, Parameters, serde
from processes import free_address, until

from farmfed.client.transport.channel import LinkDownError, answer_polls, fetch_certificate
from farmfed.client.transport.jobs import JobRunner
from farmfed.common.io.hashing import short_hash
from farmfed.common.parallel import WORKERS, in_parallel
from farmfed.common.protocol.link import PROTOCOL, Address, Greeting, JobStatus, Poll
from farmfed.server.auth.identity import local_key, server_identity
from farmfed.server.transport.grpc_service import listening

LONG = 6
INSTRUCTIONS = FitIns(Parameters([], "numpy.ndarray"), {"reply_limit": 100})


@contextmanager
def interrupted():
    """Press Ctrl-C as on Windows, where it wakes no wait on a lock, and require that the block ends soon."""
    # A process that was started in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, _thread.interrupt_main).start()
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        yield
    assert time.monotonic() - started < LONG / 2


@pytest.fixture
def stall():
    over = threading.Event()
    yield lambda *_: over.wait(LONG)
    over.set()


@pytest.fixture
def server():
    with listening(Address("127.0.0.1", 0), server_identity()) as listener:
        yield listener


def test_while_the_farms_work(server, stall):
    with interrupted():
        list(server[0].each(stall, ["hill"]))


def test_while_a_partner_is_away(server):
    with interrupted():
        server[0].proxy("hill").fit(INSTRUCTIONS, LONG, None)


def test_while_a_partner_is_silent(server, stall):
    clients, bound = server
    greeting = Greeting(protocol=PROTOCOL, secret=local_key().secret, name="hill", installation="a")

    def partner():
        with suppress(LinkDownError):
            answer_polls(bound, fetch_certificate(bound), greeting, lambda _: (stall(), JobStatus(received=0))[1])

    threading.Thread(target=partner, daemon=True).start()
    until(clients.present)
    with interrupted():
        clients.proxy("hill").fit(INSTRUCTIONS, LONG, None)


def test_while_a_farms_job_winds_down(tmp_path, stall):
    class Farm(NumPyClient):
        fit = stall

    job = serde.fit_ins_to_proto(INSTRUCTIONS).SerializeToString()
    jobs = JobRunner(tmp_path)
    jobs.answer(Poll(job=short_hash(job), size=len(job), offset=0, piece=job, result_offset=0, wanted=1), Farm(), max)
    with interrupted():
        jobs.stop()


def test_while_photos_are_read():
    read = []
    with interrupted():
        list(in_parallel(lambda photo: (read.append(photo), time.sleep(1.5)), range(40)))
    assert len(read) == WORKERS


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGINT, 130)])
def test_a_stopped_command_ends_as_systemd_and_shells_expect(machine, stop, status):
    coop = machine()
    address = free_address()
    (coop.folder / "rows.csv").write_text("rain,crop\n" + "".join(f"{n},{n * n}\n" for n in range(50)))
    server = coop.server(address, "--target", "crop").says("Listening")
    farm = coop.client("rows.csv", address, "--service").says("Connected")
    for process in (farm, server):
        process.send_signal(stop)
        assert process.wait(30) == status
        assert "Stopped." in process.log
        assert "Traceback" not in process.log
