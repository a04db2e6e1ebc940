"""The two halves of a job, joined directly, with the farm's side slow, stuck or restarting."""

import threading
import time

import numpy as np
import pytest
from flwr.client import NumPyClient
from flwr.common import FitIns, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.superlink.fleet.grpc_bidi.grpc_bridge import GrpcBridgeClosed

from farmfed.client.transport import jobs as farm_side
from farmfed.server.transport.client_manager import FarmLostError
from farmfed.server.transport.jobs import RemoteFarm

SENT = np.arange(5000.0)


class Doubler(NumPyClient):
    """A farm and its line in one."""

    piece_bytes = 4096

    def __init__(self, folder, work=lambda on_progress: None, restart_at=()):
        self.folder = folder
        self.work = work
        self.restart_at = restart_at
        self.jobs = farm_side.JobRunner(folder)
        self.exchanges = 0
        self.bytes_down = 0

    def fit(self, parameters, config):
        self.work(self.jobs.on_progress)
        return [2 * parameters[0]], 1, {}

    def exchange(self, poll):
        self.exchanges += 1
        if self.exchanges in self.restart_at:
            self.jobs = farm_side.JobRunner(self.folder)
            raise GrpcBridgeClosed
        self.bytes_down += len(poll.piece)
        return self.jobs.answer(poll, self, lambda *_: None)

    def doubled(self, patience=60):
        ins = FitIns(ndarrays_to_parameters([SENT]), {"reply_limit": 10**6})
        return parameters_to_ndarrays(RemoteFarm("hill", lambda _: self, float).fit(ins, patience, None).parameters)[0]


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(farm_side, "POLL_SECONDS", 0.01)


def test_a_download_survives_a_power_cut(tmp_path):
    farm = Doubler(tmp_path, restart_at={3, 7})
    np.testing.assert_equal(farm.doubled(), 2 * SENT)
    assert farm.bytes_down < SENT.nbytes + 500


def test_an_upload_survives_a_power_cut(tmp_path):
    np.testing.assert_equal(Doubler(tmp_path, restart_at={14}).doubled(), 2 * SENT)


def test_a_slow_farm_is_waited_for(tmp_path):
    def slowly(on_progress):
        for step in range(1, 150):
            time.sleep(0.02)
            on_progress(step / 150)

    np.testing.assert_equal(Doubler(tmp_path, slowly).doubled(patience=0.1), 2 * SENT)


def test_a_stuck_farm_is_not(tmp_path):
    released = threading.Event()
    with pytest.raises(FarmLostError, match="no progress"):
        Doubler(tmp_path, lambda on_progress: released.wait(60)).doubled(patience=0.02)
    released.set()


def test_nor_is_one_that_keeps_crashing(tmp_path):
    with pytest.raises(FarmLostError, match="keeps starting"):
        Doubler(tmp_path, lambda on_progress: time.sleep(0.1), restart_at=range(13, 10**4, 13)).doubled()
