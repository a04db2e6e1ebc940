"""The interface through which a run reaches farms, whatever the transport."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from flwr.common import (
    EvaluateIns,
    EvaluateRes,
    GetParametersIns,
    GetParametersRes,
    GetPropertiesIns,
    GetPropertiesRes,
)
from flwr.server.client_proxy import ClientProxy

from ...common.io.console import OnProgress
from ...common.secagg.crypto import Cryptography


class FarmLostError(Exception):
    """The farm stopped answering. The message says how."""


class ClientManager(ABC):
    """Knows which farms are connected, and gives a Flower `ClientProxy` for each."""

    more_may_come: bool
    """Whether farms that are absent can still connect, and so are worth waiting for."""
    crypto = Cryptography()
    """The primitives of secure aggregation, which a simulation replaces."""

    def __init__(self) -> None:
        self.watchers: dict[str, OnProgress] = {}
        """For each farm, the callback that is told of its progress on its current request."""
        self.barred: set[str] = set()
        """Farms that are not waited for, since they would not be let in."""

    @abstractmethod
    def present(self) -> list[str]:
        """Return the names of the farms that are connected."""

    @abstractmethod
    def proxy(self, farm: str) -> ClientProxy:
        """Return the farm's proxy, whose `fit` raises `FarmLostError` after `timeout` seconds of silence."""

    @abstractmethod
    def each[ResultT](self, work: Callable[[str], ResultT], farms: Sequence[str]) -> Iterator[ResultT]:
        """Call `work` with each farm's name, in parallel if the transport allows, and give the results in order."""

    def progressed(self, farm: str, fraction: float) -> None:
        """Tell the farm's watcher, if it has one, what fraction of its current request is done."""
        if watcher := self.watchers.get(farm):
            watcher(fraction)


class FitProxy(ClientProxy, ABC):
    """A `ClientProxy` without Flower's other calls, since farmfed sends every request through `fit`."""

    def get_properties(self, ins: GetPropertiesIns, timeout: float | None, group_id: int | None) -> GetPropertiesRes:
        raise NotImplementedError

    def get_parameters(self, ins: GetParametersIns, timeout: float | None, group_id: int | None) -> GetParametersRes:
        raise NotImplementedError

    def evaluate(self, ins: EvaluateIns, timeout: float | None, group_id: int | None) -> EvaluateRes:
        raise NotImplementedError
