"""Farms in the server's own process, behind Flower's `ClientProxy`."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from flwr.client import Client
from flwr.common import DisconnectRes, FitIns, FitRes, ReconnectIns

from ..client.callbacks import Callbacks
from ..client.consent import Consent
from ..client.context import Context
from ..client.farm_client import FarmClient
from ..client.task import Split, Task
from ..common.config.plan import Plan
from ..common.io.console import OnProgress, say
from ..common.io.files import file_name, private_folder, write_atomically
from ..common.io.hashing import full_hash
from ..common.model.model import Model
from ..common.model.patches import PatchStore
from ..common.privacy import Trust
from ..common.secagg.crypto import SEED_BYTES, Cryptography, derive_key
from ..server.checkpoint import RunFolder
from ..server.transport.client_manager import ClientManager, FitProxy
from .null_crypto import NullCryptography

OWN_MODELS = "own-models"

_recent_patches = deque[tuple[bytes, str]](maxlen=4)


class SharedPatches:
    """A virtual farm's `Patches`. It is sent every patch, so that its bytes are true, but reads the server's copy.

    Args:
        patches: The server's.
        receipts: A folder in which to note the patches that have arrived, if memory will not do.
    """

    def __init__(self, patches: PatchStore, receipts: Path | None = None) -> None:
        self._patches = patches
        self._receipts = receipts
        self._received: set[str] = set()
        self._whole: str | None = None

    def add(self, patch: bytes) -> str:
        self._received.add(version := _version_of(patch))
        if self._receipts:
            (self._receipts / version).touch()
        return version

    def first_missing(self, version: str) -> str | None:
        if version != self._whole:
            if missing := [link for link in self._patches.ancestry(version) if not self._has(link)]:
                return missing[0]
            self._whole = version
        return None

    def model(self, version: str) -> Model:
        return self._patches.model(version)

    def _has(self, version: str) -> bool:
        return version in self._received or bool(self._receipts and (self._receipts / version).exists())


def _version_of(patch: bytes) -> str:
    """Return a patch's hash. Virtual farms are handed the same few in turn, and comparing is quicker than hashing."""
    for known, version in list(_recent_patches):
        if known == patch:
            return version
    _recent_patches.append((patch, version := full_hash(patch)))
    return version


class _VirtualCallbacks(Callbacks):
    """Says next to nothing, since the server does the talking in a simulation, and its model serves every farm."""

    def __init__(self, farm: str, task: Task, on_progress: OnProgress, own_models: Path) -> None:
        self._task = task
        self._has_seen_model = False
        self._farm = farm
        self._on_progress = on_progress
        self._own_models = own_models

    def working(self, title: str) -> AbstractContextManager[OnProgress]:
        return nullcontext(self._on_progress)

    def on_model(self, plan: Plan, model: Model, split: Split) -> None:
        """Name the classes that are too rare, since the server cannot."""
        if not (self._has_seen_model or plan.classes) and (line := self._task.describe_left_out(split, plan)):
            say(f"{self._farm}: {line}")
        self._has_seen_model = True

    def on_drift(self, notice: str) -> None:
        say(f"The photos of {self._farm} have drifted: {notice}")

    def on_finish(self, model: Model, verdict: str, own: Model | None) -> None:
        if own:
            write_atomically(self._own_models / f"{file_name(self._farm)}.safetensors", own.to_bytes())


def virtual_client(
    name: str, task: Task, run: RunFolder, crypto: Cryptography, on_progress: OnProgress, *, forgetful: bool = False
) -> Client:
    """Build the real client of one virtual farm.

    Args:
        name: The farm's.
        task: Its data.
        run: The server's folder, in which the farm keeps its state.
        crypto: For its masks.
        on_progress: Is told how far it is with a request.
        forgetful: It may be built anew for any request, and so keeps on disk what it would else keep in memory.
    """
    folder = private_folder(run.virtual_farms / file_name(name))
    context = Context.of_farm(
        task,
        SharedPatches(run.patches, folder if forgetful else None),
        folder,
        _VirtualCallbacks(name, task, on_progress, run.path / OWN_MODELS),
        Consent(Trust(trusts_server=True)),
        crypto,
        survives_restarts=forgetful,
        # So that a simulation can be repeated.
        seed=derive_key(ascii(name).encode(), "virtual farm")[:SEED_BYTES],
    )
    return FarmClient(context).to_client()


class VirtualFarm(FitProxy):
    """A proxy that calls its client directly."""

    def __init__(self, name: str, client: Client) -> None:
        super().__init__(name)
        self.client = client
        self.has_left = False

    def fit(self, ins: FitIns, timeout: float | None, group_id: int | None) -> FitRes:
        return self.client.fit(ins)

    def reconnect(self, ins: ReconnectIns, timeout: float | None, group_id: int | None) -> DisconnectRes:
        self.has_left = True
        return DisconnectRes(reason="ACK")


class VirtualClientManager(ClientManager):
    """A virtual farm for each task. They take turns, and each uses all the cores, as it would on its own machine."""

    more_may_come = False
    crypto: Cryptography = NullCryptography()

    def __init__(self, tasks: Mapping[str, Task], run: RunFolder) -> None:
        super().__init__()
        self.farms: dict[str, VirtualFarm] = {}
        for name, task in tasks.items():
            client = virtual_client(name, task, run, self.crypto, partial(self.progressed, name))
            self.farms[name] = VirtualFarm(name, client)

    def present(self) -> list[str]:
        return [name for name, farm in self.farms.items() if not farm.has_left]

    def proxy(self, farm: str) -> VirtualFarm:
        return self.farms[farm]

    def each[T](self, work: Callable[[str], T], farms: Sequence[str]) -> Iterator[T]:
        return map(work, farms)
