"""Keep a farm connected to its server: authenticate both ends, and reconnect whenever the connection breaks."""

import random
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from cryptography import x509
from flwr.client import NumPyClient

from ...common.errors import UserError, reason
from ...common.io.console import duration, printable, say
from ...common.io.credentials import Invitation, checked_farm_name, pin_of
from ...common.io.files import data_folder, exclusive_use, private_folder, write_atomically
from ...common.io.hashing import short_hash
from ...common.protocol.link import PROTOCOL, Address, Greeting, JobStatus, Poll
from .channel import InvitationRefusedError, LinkDownError, answer_polls, fetch_certificate
from .jobs import JobRunner
from .keyring import Keyring, local_invitation

FIRST_PAUSE = 1
LONGEST_PAUSE = 15
SECONDS_FOR_GOODBYE = 20


class ConnectionWatcher(Protocol):
    """Tells a connection when to end, and is told how downloads progress."""

    is_done: bool
    """Whether the farm has all that it came for, and so may leave."""
    dismissal: str | None
    """Why the farm cannot take part, if it cannot."""

    def receiving(self, received: int, size: int) -> None:
        """Take note that `received` of a job's `size` bytes have arrived."""


class Connection:
    """One farm's connection to a server, which outlives any one stream.

    Args:
        data: The farm's data. Its path and `name` tell this farm from others on the same account.
        server: The server's address.
        name: The name that the farm gives if it is on the server's own account. By default it comes from `data`.
        invite: An invitation's code, which is needed only the first time.
        wait: The seconds out of touch with the server before giving up.
    """

    def __init__(self, data: Path, server: Address, name: str | None, invite: str | None, wait: float) -> None:
        self._data = data.resolve()
        self._server = server
        self._wait = wait
        farm_id = short_hash(ascii((str(self._data), name)).encode())[:16]
        self._name = checked_farm_name(name or f"{printable(self._data.name)[:40]}-{farm_id[:4]}")
        self._keyring = Keyring(farm_id, invite)
        self._invitation: Invitation | None = None
        self.folder = private_folder(data_folder() / "farms" / farm_id)
        """Where this farm keeps its private files."""
        self.on_invitation: Callable[[bool], None] = lambda is_local: None
        """Called before each greeting, with whether the server is on this machine and account."""

    def exclusive_use(self) -> AbstractContextManager[None]:
        """Return a lock for a `with` block, which keeps a second process from running as this farm."""
        return exclusive_use(self.folder, f"Another farm-client is using {self._data}. Stop it, or give --name.")

    def await_server(self) -> x509.Certificate:
        """Wait, with no time limit, until something presents a certificate at the server's address, and return that."""
        last_cause = None
        pauses = _pauses()
        while True:
            try:
                return fetch_certificate(self._server)
            except LinkDownError as error:
                if str(error) != last_cause:
                    last_cause = str(error)
                    say(f"Cannot reach {self._server} yet: {last_cause}.")
                time.sleep(next(pauses))

    def run(self, farm: NumPyClient, jobs: JobRunner, watcher: ConnectionWatcher) -> None:
        """Run the server's jobs until the farm is done, reconnecting whenever the connection breaks.

        Args:
            farm: The Flower client whose `fit` does each job.
            jobs: Gathers the jobs and runs them.
            watcher: Says when the farm is done or dismissed.

        Raises:
            UserError: The farm is refused or dismissed, or the server stays out of reach or sends something unusable.
        """
        server = self._server
        last_heard = time.monotonic()
        pauses = _pauses()
        in_touch = False

        def answer(poll: Poll) -> JobStatus:
            nonlocal last_heard, pauses, in_touch
            if not in_touch:
                say(f"Connected to {server}.")
            last_heard = time.monotonic()
            pauses = _pauses()
            in_touch = True
            return jobs.answer(poll, farm, watcher.receiving)

        while True:
            try:
                self._connect_once(fetch_certificate(server), answer)
                cause = "it hung up"
                if watcher.is_done:
                    return
            except LinkDownError as error:
                cause = str(error)
            except ValueError as error:
                raise UserError(f"{server} sent something that this farm cannot use: {reason(error)}.") from error
            if watcher.dismissal:
                raise UserError(f"This farm cannot take part. {watcher.dismissal}")
            if in_touch:
                last_heard = time.monotonic()
                in_touch = False
            seconds_away = time.monotonic() - last_heard
            pause = next(pauses)
            # The server may not know yet that the model arrived, so the farm lingers a little.
            if watcher.is_done and seconds_away > SECONDS_FOR_GOODBYE:
                return
            if seconds_away + pause > self._wait:
                raise UserError(f"Cannot reach {server}: {cause}. Check the address, and that farm-server is running.")
            say(f"Cannot reach {server}: {cause}. Any work so far is saved; trying again in {duration(pause)}.")
            time.sleep(pause)

    def _connect_once(self, certificate: x509.Certificate, answer: Callable[[Poll], JobStatus]) -> None:
        """Greet the server with the invitation that pins its key, and answer polls until the stream ends."""
        if self._invitation and self._invitation.pin != pin_of(certificate):
            # Such as a mobile network's page for topping up credit.
            raise LinkDownError("something else answers at that address")
        invitation = self._invitation or self._keyring.invitation_for(pin_of(certificate), self._server)
        self._invitation = invitation
        self.on_invitation(bool(local_invitation(invitation.pin)))
        greeting = Greeting(
            protocol=PROTOCOL, secret=invitation.secret, name=self._name, installation=self._installation()
        )
        try:
            answer_polls(self._server, certificate, greeting, answer)
        except InvitationRefusedError:
            self._keyring.forget(invitation)
            raise

    def _installation(self) -> str:
        """Return a random id that stays with this farm's folder.

        It lets the server tell this farm coming back from a second machine with the same invitation.
        """
        path = self.folder / "installation"
        if not path.exists():
            write_atomically(path, secrets.token_hex(8).encode())
        return path.read_text()


def _pauses() -> Iterator[float]:
    """Yield the seconds between attempts: doubling, and jittered so that farms do not all return at once."""
    pause = FIRST_PAUSE
    while True:
        yield pause * random.SystemRandom().uniform(0.8, 1)
        pause = min(2 * pause, LONGEST_PAUSE)
