"""Connect the farm with its partners: in its own process, or over the transport that farms use to reach a server."""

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

PATIENCE_SECONDS = 180


@dataclass
class PartnerLink:
    """The farm's handle on one partner, which sends it requests and counts the bytes each way."""

    name: str
    proxy: ClientProxy
    local: Partner | None = None
    """The partner itself, if it is simulated in this process."""
    bytes_up: int = 0
    bytes_down: int = 0

    def ask(
        self, request: requests.PartnerRequest, attached: Sequence[bytes] = (), patience: float = PATIENCE_SECONDS
    ) -> list[bytes]:
        """Send a request to the partner, and return the byte strings of its reply.

        Args:
            request: What the partner is to do.
            attached: The byte strings that go with the request.
            patience: The seconds of silence after which the partner counts as lost.

        Raises:
            UserError: The partner is lost, or declines.
        """
        arrays = ndarrays_to_parameters([np.frombuffer(part, np.uint8) for part in attached])
        try:
            reply = self.proxy.fit(
                FitIns(arrays, {"request": request.model_dump_json(), "reply_limit": LARGEST_JOB}), patience, None
            )
        except FarmLostError as error:
            raise UserError(f"{self.name} is lost: {error}. Run all the commands again.") from None
        if "declined" in reply.metrics:
            raise UserError(self.local.dismissal if self.local else f"{self.name} declined, and its own log says why.")
        self.bytes_down += sum(map(len, arrays.tensors))
        self.bytes_up += sum(map(len, reply.parameters.tensors))
        return [array.tobytes() for array in parameters_to_ndarrays(reply.parameters)]

    def request_arrays(self, request: requests.PartnerRequest, attached: Sequence[bytes] = ()) -> Arrays:
        """Send a request whose reply is packed arrays, and return them by name."""
        return unpack(b"".join(self.ask(request, attached)), LARGEST_JOB)


@contextmanager
def simulated_links(partners: Mapping[str, Partner]) -> Iterator[list[PartnerLink]]:
    """Yield a link to each of these partners, which run in this process."""
    yield [PartnerLink(name, VirtualFarm(name, partner.to_client()), partner) for name, partner in partners.items()]


@contextmanager
def remote_links(names: Sequence[str], address: Address, wait: float) -> Iterator[list[PartnerLink]]:
    """Listen until the named partners have connected, yield a link to each, and dismiss them afterwards.

    Only those named are sent any request, whoever else has an invitation.

    Args:
        names: The partners, as they were invited.
        address: Where to listen.
        wait: The seconds to wait for all of them.
    """
    with listening(address, server_identity()) as (clients, bound), ExitStack() as farewells:
        say(f"Listening on {bound} for {', '.join(names)}.")
        deadline = time.monotonic() + wait
        while absent := [name for name in names if name not in clients.present()]:
            if time.monotonic() > deadline:
                raise UserError(
                    f"{absent[0]} did not come in {duration(wait)}. It needs `farm-server invite {absent[0]}`."
                )
            time.sleep(0.1)
        links = [PartnerLink(name, clients.proxy(name)) for name in names]
        farewell = requests.LeaveRequest(failure="The farm has stopped, and its own log says why.")
        for link in links:
            farewells.callback(link.proxy.reconnect, ReconnectIns(seconds=None), None, None)
        try:
            yield links
            farewell = requests.LeaveRequest()
        except (ValueError, KeyError) as error:
            raise UserError(f"A partner sent something that cannot be used: {error}.") from error
        finally:
            for link in links:
                with suppress(UserError, BadMessageError):
                    link.ask(farewell, patience=5)


def serve_partner(
    partner: Partner, data: Path, server: Address, name: str | None, invite: str | None, wait: float
) -> None:
    """Connect a partner to the farm, and answer the farm's requests for one training or one prediction.

    Args:
        partner: Answers the requests.
        data: The partner's table, whose path tells this party from others on the same account.
        server: Where the farm listens.
        name: This party's name, if it runs on the farm's account and so has no invitation.
        invite: An invitation's code, which is needed only the first time.
        wait: The seconds out of touch with the farm before giving up.
    """
    connection = Connection(data, server, name, invite, wait)
    with connection.exclusive_use():
        jobs = JobRunner(connection.folder)
        try:
            connection.run(partner, jobs, partner)
        finally:
            jobs.stop()
