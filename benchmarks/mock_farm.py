"""A farm that runs the real client and link. Its features and its training are random, and of full size."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from farmfed.client.callbacks import Callbacks
from farmfed.client.consent import Consent
from farmfed.client.context import Context, Patches
from farmfed.client.farm_client import FarmClient
from farmfed.client.handlers import SHARED_HANDLERS, ood, readout, review
from farmfed.client.task import Split, Task
from farmfed.client.transport.channel import answer_polls, fetch_certificate
from farmfed.client.transport.jobs import JobRunner
from farmfed.common.arrays import Arrays, is_statistic
from farmfed.common.config.plan import Plan
from farmfed.common.model.card import ModelCard
from farmfed.common.model.model import Model
from farmfed.common.model.patches import PatchStore
from farmfed.common.model.trainable import trainable_arrays
from farmfed.common.parallel import reuse_memory
from farmfed.common.privacy import Trust
from farmfed.common.protocol.link import PROTOCOL, Greeting, parse_address
from farmfed.common.secagg.crypto import Cryptography
from farmfed.server.auth.identity import local_key
from farmfed.strategies.local import Training

EXAMPLES = 20


class MockFarm(Task, Callbacks):
    """A farm's task, learner and callbacks in one."""

    handlers = {**SHARED_HANDLERS, **readout.HANDLERS, **ood.HANDLERS, **review.HANDLERS}  # noqa: RUF012

    def __init__(self, number: int) -> None:
        self.labels = ["healthy", "rust"] * (EXAMPLES // 2)
        self.keys = [f"{number}-{row}" for row in range(EXAMPLES)]
        self.stamp = self.content_key = f"{number:x}"
        self.has_model = False
        self._rng = np.random.default_rng(number)
        self._ranks = self._rng.random(EXAMPLES)
        self._noise: Arrays = {}

    def prepare(self, plan: Plan) -> None: ...

    def identities(self) -> np.ndarray:
        return np.arange(EXAMPLES, dtype=np.uint64)

    def keep_only(self, rows: np.ndarray) -> None: ...

    def describe_run(self, card: ModelCard, plan: Plan) -> str:
        return ""

    def split(self, card: ModelCard, plan: Plan) -> Split:
        return Split.by_rank(np.arange(EXAMPLES) % 2, self._ranks, plan.held_out)

    def originals(self) -> np.ndarray:
        return np.arange(EXAMPLES)

    def features(self, model: Model, plan: Plan, rows: np.ndarray) -> Iterator[np.ndarray]:
        noise = self._rng.standard_normal((len(rows), model.readout.width), np.float32)
        yield noise + (rows[:, None] % 2).astype(np.float32)

    def learner(self, model: Model, plan: Plan) -> MockFarm:
        self._start = trainable_arrays(model, plan.layers)
        return self

    def load(self, arrays: Arrays) -> None: ...

    def train(self, *_: object) -> Training:
        self._noise = self._noise or {
            # A variance must not turn negative, or the round is undone.
            name: self._rng.standard_normal(array.shape, np.float32) * (0 if is_statistic(name) else 1e-5)
            for name, array in self._start.items()
        }
        return Training(self._noise, 1, {})

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return np.eye(2)[rows % 2]

    def on_finish(self, model: Model, verdict: str, own: Model | None) -> None:
        self.has_model = True


def play(number: int, address: str, patches: Patches, folder: Path) -> bool:
    """Take part in a run as one farm, and tell whether it got the model."""
    folder.mkdir()
    mock = MockFarm(number)
    farm = FarmClient(Context.of_farm(mock, patches, folder, mock, Consent(Trust(trusts_server=True)), Cryptography()))
    jobs = JobRunner(folder)
    server = parse_address(address)
    greeting = Greeting(protocol=PROTOCOL, secret=local_key().secret, name=folder.name, installation="bench")
    answer_polls(server, fetch_certificate(server), greeting, lambda poll: jobs.answer(poll, farm, lambda *_: None))
    return mock.has_model


if __name__ == "__main__":
    reuse_memory()
    folder = Path(f"farm-{sys.argv[1]}")
    play(int(sys.argv[1]), sys.argv[2], PatchStore(folder / "models"), folder)
