"""How the course of a run reaches farms, whatever the transport."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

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

Result = TypeVar("Result")


class FarmLostError(Exception):
    """The farm stopped answering. The message says how."""


class ClientManager(ABC):
    more_may_come: bool
    crypto = Cryptography()

    def __init__(self) -> None:
        self.watchers: dict[str, OnProgress] = {}
        """Told of each farm's progress on its current ask."""
        self.barred: set[str] = set()
        """Farms that are not waited for, since they would not be let in."""

    @abstractmethod
    def present(self) -> list[str]: ...

    @abstractmethod
    def proxy(self, farm: str) -> ClientProxy:
        """Its `fit` raises `FarmLostError` after `timeout` seconds of silence."""

    @abstractmethod
    def each(self, work: Callable[[str], Result], farms: Sequence[str]) -> Iterator[Result]:
        """Results in the order of `farms`."""

    def progressed(self, farm: str, fraction: float) -> None:
        if watcher := self.watchers.get(farm):
            watcher(fraction)


class FitProxy(ClientProxy, ABC):
    """farmfed asks everything through `fit`."""

    def get_properties(self, ins: GetPropertiesIns, timeout: float | None, group_id: int | None) -> GetPropertiesRes:
        raise NotImplementedError

    def get_parameters(self, ins: GetParametersIns, timeout: float | None, group_id: int | None) -> GetParametersRes:
        raise NotImplementedError

    def evaluate(self, ins: EvaluateIns, timeout: float | None, group_id: int | None) -> EvaluateRes:
        raise NotImplementedError
