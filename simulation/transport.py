"""Farms in the server's own process, behind Flower's `ClientProxy`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from flwr.client import Client
from flwr.common import DisconnectRes, FitIns, FitRes, ReconnectIns

from ..client.consent import Consent
from ..client.farm_client import FarmClient
from ..client.secagg import SecAggClient
from ..client.state import ClientState
from ..client.task import Split, Task
from ..common.config.plan import Plan
from ..common.io.console import OnProgress, say
from ..common.io.files import file_name, private_folder, write_atomically
from ..common.metrics.gain import Gain
from ..common.model.model import Model
from ..common.model.patches import PatchStore
from ..common.protocol.messages import AboutModel
from ..common.secagg.crypto import Cryptography
from ..server.checkpoint import RunFolder
from ..server.transport.client_manager import ClientManager, FitProxy, Result
from .null_crypto import NullCryptography

OWN_MODELS = "own-models"


class SharedPatches:
    """A virtual farm is sent every patch, so that its bytes are true, but all use the server's copy of the model."""

    def __init__(self, patches: PatchStore, receipts: Path | None = None) -> None:
        self._receipts = receipts
        self._patches = patches
        self._received: set[str] = set()
        self._whole: str | None = None

    def add(self, patch: bytes) -> str:
        self._received.add(version := self._patches.version_of(patch))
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


class _Unattended:
    """The server does all the talking in a simulation, and its model file serves every farm."""

    def __init__(self, farm: str, on_progress: OnProgress, own_models: Path) -> None:
        self._own_models = own_models
        self._farm = farm
        self._report = on_progress

    def working(self, title: str) -> AbstractContextManager[OnProgress]:
        return nullcontext(self._report)

    def drifted(self, notice: str) -> None:
        say(f"The photos of {self._farm} have drifted: {notice}")

    def finished(self, model: Model, verdict: str, own: Model | None) -> None:
        if own:
            write_atomically(self._own_models / f"{file_name(self._farm)}.safetensors", own.to_bytes())

    def compared(self, gain: Gain) -> None: ...
    def invited(self, plan: Plan) -> None: ...
    def alone_in(self, classes: Sequence[str]) -> None: ...
    def asked(self, ask: AboutModel, model: Model, split: Split) -> None: ...
    def dismissed(self, reason: str) -> None: ...


def virtual_client(
    name: str, task: Task, run: RunFolder, crypto: Cryptography, on_progress: OnProgress, *, forgetful: bool = False
) -> Client:
    """A `forgetful` one may be built anew for any ask, and so keeps on disk what the others keep in memory."""
    folder, consent = private_folder(run.virtual_farms / file_name(name)), Consent(trusts_server=True)
    onlooker = _Unattended(name, on_progress, run.path / OWN_MODELS)
    masker = SecAggClient(crypto, folder if forgetful else None, consent)
    patches = SharedPatches(run.patches, folder if forgetful else None)
    return FarmClient(task, patches, ClientState(folder), onlooker, consent, masker).to_client()


class VirtualFarm(FitProxy):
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
    """Farms take turns, and each uses all the cores, as it would on its own machine."""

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

    def each(self, work: Callable[[str], Result], farms: Sequence[str]) -> Iterator[Result]:
        return map(work, farms)
