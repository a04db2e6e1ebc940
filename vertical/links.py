"""How the farm reaches its partners: in its own process, or over the link that farms use."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flwr.common import FitIns, ReconnectIns, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.client_proxy import ClientProxy

from ..client.transport.connection import Connection
from ..client.transport.jobs import JobRunner
from ..common.arrays import Arrays
from ..common.errors import BadMessageError, UserError
from ..common.io.console import duration, say
from ..common.protocol.compression import unpack
from ..common.protocol.link import LARGEST_JOB, Address
from ..server.auth.identity import server_identity
from ..server.transport.client_manager import FarmLostError
from ..server.transport.grpc_service import listening
from ..simulation.transport import VirtualFarm
from . import requests
from .partner import Partner

PATIENCE = 180


@dataclass
class Link:
    name: str
    proxy: ClientProxy
    local: Partner | None = None
    bytes_up: int = 0
    bytes_down: int = 0

    def ask(self, ask: requests.Ask, attached: Sequence[bytes] = (), patience: float = PATIENCE) -> list[bytes]:
        arrays = ndarrays_to_parameters([np.frombuffer(part, np.uint8) for part in attached])
        try:
            reply = self.proxy.fit(
                FitIns(arrays, {"ask": ask.model_dump_json(), "reply_limit": LARGEST_JOB}), patience, None
            )
        except FarmLostError as error:
            raise UserError(f"{self.name} is lost: {error}. Run all the commands again.") from None
        if "declined" in reply.metrics:
            raise UserError(self.local.dismissal if self.local else f"{self.name} declined, and its own log says why.")
        self.bytes_down += sum(map(len, arrays.tensors))
        self.bytes_up += sum(map(len, reply.parameters.tensors))
        return [array.tobytes() for array in parameters_to_ndarrays(reply.parameters)]

    def arrays(self, ask: requests.Ask, attached: Sequence[bytes] = ()) -> Arrays:
        return unpack(b"".join(self.ask(ask, attached)), LARGEST_JOB)


@contextmanager
def simulated(partners: Mapping[str, Partner]) -> Iterator[list[Link]]:
    yield [Link(name, VirtualFarm(name, partner.to_client()), partner) for name, partner in partners.items()]


@contextmanager
def awaited(names: Sequence[str], address: Address, wait: float) -> Iterator[list[Link]]:
    """Only those named are asked anything, whoever else has an invitation."""
    with listening(address, server_identity()) as (clients, bound), ExitStack() as farewells:
        say(f"Listening on {bound} for {', '.join(names)}.")
        deadline = time.monotonic() + wait
        while absent := [name for name in names if name not in clients.present()]:
            if time.monotonic() > deadline:
                raise UserError(
                    f"{absent[0]} did not come in {duration(wait)}. It needs `farm-server invite {absent[0]}`."
                )
            time.sleep(0.1)
        links = [Link(name, clients.proxy(name)) for name in names]
        farewell = requests.Leave(failure="The farm has stopped, and its own log says why.")
        for link in links:
            farewells.callback(link.proxy.reconnect, ReconnectIns(seconds=None), None, None)
        try:
            yield links
            farewell = requests.Leave()
        except (ValueError, KeyError) as error:
            raise UserError(f"A partner sent something that cannot be used: {error}.") from error
        finally:
            for link in links:
                with suppress(UserError, BadMessageError):
                    link.ask(farewell, patience=5)


def attend(partner: Partner, data: Path, server: Address, name: str | None, invite: str | None, wait: float) -> None:
    """A partner's side, for one training or one prediction."""
    connection = Connection(data, server, name, invite, wait)
    with connection.exclusive_use():
        jobs = JobRunner(connection.folder)
        try:
            connection.stay(partner, jobs, partner)
        finally:
            jobs.stop()
