"""Farms in the server's own process, behind Flower's `ClientProxy`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from flwr.client import Client
from flwr.common import DisconnectRes, FitIns, FitRes, ReconnectIns

from ..client.consent import Consent
from ..client.farm import FarmClient
from ..client.masking import Masker
from ..client.notebook import Notebook
from ..client.task import Split, Task
from ..common.console import Report, say
from ..common.files import private_folder
from ..common.masks.primitives import Primitives
from ..common.messages import AboutModel
from ..common.model.file import Model
from ..common.model.lineage import Lineage, version_of
from ..common.plan import Plan
from ..server.roster import FitProxy, Result, Roster
from .hollow import HollowPrimitives


class SharedPatches:
    """A virtual farm is sent every patch, so that its bytes are true, but all use the server's copy of the model."""

    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage
        self._received: set[str] = set()
        self._whole: str | None = None

    def add(self, patch: bytes) -> str:
        self._received.add(version := version_of(patch))
        return version

    def first_missing(self, version: str) -> str | None:
        if version != self._whole:
            if missing := [link for link in self._lineage.ancestry(version) if link not in self._received]:
                return missing[0]
            self._whole = version
        return None

    def model(self, version: str) -> Model:
        return self._lineage.model(version)


class _Unattended:
    """The server does all the talking in a simulation, and its model file serves every farm."""

    def __init__(self, farm: str, report: Report) -> None:
        self._farm = farm
        self._report = report

    def working(self, title: str) -> AbstractContextManager[Report]:
        return nullcontext(self._report)

    def drifted(self, notice: str) -> None:
        say(f"The photos of {self._farm} have drifted: {notice}")

    def invited(self, plan: Plan) -> None: ...
    def alone_in(self, classes: Sequence[str]) -> None: ...
    def asked(self, ask: AboutModel, model: Model, split: Split) -> None: ...
    def finished(self, model: Model, verdict: str) -> None: ...
    def dismissed(self, reason: str) -> None: ...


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


class VirtualRoster(Roster):
    """Farms take turns, and each uses all the cores, as it would on its own machine."""

    more_may_come = False
    primitives: Primitives = HollowPrimitives()

    def __init__(self, tasks: Mapping[str, Task], lineage: Lineage, folder: Path) -> None:
        super().__init__()
        self.farms: dict[str, VirtualFarm] = {}
        for number, (name, task) in enumerate(tasks.items()):
            # A farm's name may come from a spreadsheet, and is no safe name for a folder.
            notebook = Notebook(private_folder(folder / str(number)))
            onlooker = _Unattended(name, partial(self.progressed, name))
            consent = Consent(trusts_server=True)
            masker = Masker(self.primitives, None, consent)
            client = FarmClient(task, SharedPatches(lineage), notebook, onlooker, consent, masker)
            self.farms[name] = VirtualFarm(name, client.to_client())

    def present(self) -> list[str]:
        return [name for name, farm in self.farms.items() if not farm.has_left]

    def proxy(self, farm: str) -> VirtualFarm:
        return self.farms[farm]

    def each(self, work: Callable[[str], Result], farms: Sequence[str]) -> Iterator[Result]:
        return map(work, farms)
