"""A farm that runs the real client and link. Its features and training are random stand-ins, of full size."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from farmfed.client.consent import Consent
from farmfed.client.farm_client import FarmClient, Patches
from farmfed.client.secagg import SecAggClient
from farmfed.client.state import ClientState
from farmfed.client.task import Split
from farmfed.client.transport.channel import answer_polls, fetch_certificate
from farmfed.client.transport.jobs import JobRunner
from farmfed.common.arrays import Arrays, is_statistic
from farmfed.common.config.plan import Plan
from farmfed.common.io.console import OnProgress, no_progress
from farmfed.common.model.card import ModelCard
from farmfed.common.model.model import Model
from farmfed.common.model.patches import PatchStore
from farmfed.common.model.trainable import trainable_arrays
from farmfed.common.parallel import reuse_memory
from farmfed.common.protocol.link import PROTOCOL, Greeting, parse_address
from farmfed.common.protocol.messages import DatasetInfo
from farmfed.common.secagg.crypto import Cryptography
from farmfed.server.auth.identity import local_key
from farmfed.strategies.local import Training

EXAMPLES = 20


class StandIn:
    """A farm's task, learner and onlooker in one."""

    def __init__(self, number: int) -> None:
        self._rng = np.random.default_rng(number)
        self.labels = ["healthy", "rust"] * (EXAMPLES // 2)
        self._lots = self._rng.random(EXAMPLES)
        self.keys = [f"{number}-{row}" for row in range(EXAMPLES)]
        self.stamp = f"{number:x}"
        self.has_model = False
        self._noise: Arrays = {}

    def features(self, model: Model, plan: Plan, rows: np.ndarray) -> Iterator[np.ndarray]:
        noise = self._rng.standard_normal((len(rows), len(model.weights["readout.mean"])), np.float32)
        yield noise + (rows[:, None] % 2).astype(np.float32)

    def learner(self, model: Model, plan: Plan) -> "StandIn":
        self._start = trainable_arrays(model, plan.layers)
        return self

    def holdings(self) -> DatasetInfo:
        return DatasetInfo(examples=EXAMPLES, classes=("healthy", "rust"))

    def split(self, card: ModelCard, plan: Plan) -> Split:
        return Split.by_lot(np.arange(EXAMPLES) % 2, self._lots, plan.held_out)

    def train(self, *_: object) -> Training:
        self._noise = self._noise or {
            # A variance must not turn negative, or the round is undone.
            name: self._rng.standard_normal(array.shape, np.float32) * (0 if is_statistic(name) else 1e-5)
            for name, array in self._start.items()
        }
        return Training(self._noise, 1, {})

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return np.eye(2)[rows % 2]

    def working(self, title: str) -> AbstractContextManager[OnProgress]:
        return nullcontext(no_progress)

    def prepare(self, *_: object) -> None: ...
    def take(self, *_: object) -> None: ...
    def compared(self, *_: object) -> None: ...
    def invited(self, *_: object) -> None: ...
    def alone_in(self, *_: object) -> None: ...
    def asked(self, *_: object) -> None: ...

    def finished(self, *_: object) -> None:
        self.has_model = True


def play(number: int, address: str, patches: Patches, folder: Path) -> bool:
    folder.mkdir()
    stand_in, jobs, server = StandIn(number), JobRunner(folder), parse_address(address)
    consent = Consent(trusts_server=True)
    masker = SecAggClient(Cryptography(), folder, consent)
    farm = FarmClient(stand_in, patches, ClientState(folder), stand_in, consent, masker)
    greeting = Greeting(protocol=PROTOCOL, secret=local_key().secret, name=folder.name, installation="bench")
    answer_polls(server, fetch_certificate(server), greeting, lambda poll: jobs.answer(poll, farm, lambda *_: None))
    return stand_in.has_model


if __name__ == "__main__":
    reuse_memory()
    folder = Path(f"farm-{sys.argv[1]}")
    play(int(sys.argv[1]), sys.argv[2], PatchStore(folder / "models"), folder)
