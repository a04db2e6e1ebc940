"""Being at a server's call: finding it, proving who we are, and coming back whenever the link breaks."""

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
from ...common.io.files import data_home, exclusive_use, private_folder, write_atomically
from ...common.io.hashing import short_hash
from ...common.protocol.link import PROTOCOL, Address, Greeting, JobStatus, Poll
from .channel import LinkDownError, UnwelcomeSecretError, answer_polls, fetch_certificate
from .jobs import JobRunner
from .keyring import Keyring, local_invitation

FIRST_PAUSE, LONGEST_PAUSE = 1, 15
SECONDS_FOR_GOODBYE = 20


class Watcher(Protocol):
    is_done: bool
    dismissal: str | None

    def receiving(self, received: int, size: int) -> None: ...


class Connection:
    def __init__(self, data: Path, server: Address, name: str | None, invite: str | None, wait: float) -> None:
        """`wait` is the seconds out of touch with the server before giving up."""
        self._data, self._server, self._wait = data.resolve(), server, wait
        farm = short_hash(ascii((str(self._data), name)).encode())[:16]
        self._name = checked_farm_name(name or f"{printable(self._data.name)[:40]}-{farm[:4]}")
        self._keyring = Keyring(farm, invite)
        self._invitation: Invitation | None = None
        self.folder = private_folder(data_home() / "farms" / farm)
        self.on_invitation: Callable[[bool], None] = lambda is_local: None
        """Told whether the server is on this machine and account."""

    def exclusive_use(self) -> AbstractContextManager[None]:
        return exclusive_use(self.folder, f"Another farm-client is using {self._data}. Stop it, or give --name.")

    def await_server(self) -> None:
        for pause in _pauses():
            try:
                fetch_certificate(self._server)
            except LinkDownError:
                time.sleep(pause)
            else:
                return

    def stay(self, farm: NumPyClient, jobs: JobRunner, watcher: Watcher) -> None:
        server, heard, pauses, in_touch = self._server, time.monotonic(), _pauses(), False

        def answer(poll: Poll) -> JobStatus:
            nonlocal heard, pauses, in_touch
            if not in_touch:
                say(f"Connected to {server}.")
            heard, pauses, in_touch = time.monotonic(), _pauses(), True
            return jobs.answer(poll, farm, watcher.receiving)

        while True:
            try:
                self._converse(fetch_certificate(server), answer)
                cause = "it hung up"
                if watcher.is_done:
                    return
            except LinkDownError as error:
                cause = str(error).lower()
            except ValueError as error:
                raise UserError(f"{server} sent something that this farm cannot use: {reason(error)}.") from error
            if watcher.dismissal:
                raise UserError(f"This farm cannot take part. {watcher.dismissal}")
            if in_touch:
                heard, in_touch = time.monotonic(), False
            away, pause = time.monotonic() - heard, next(pauses)
            # The server may not know yet that the model arrived, so the farm lingers a little.
            if watcher.is_done and away > SECONDS_FOR_GOODBYE:
                return
            if away + pause > self._wait:
                raise UserError(f"Cannot reach {server}: {cause}. Check the address, and that farm-server is running.")
            say(f"Cannot reach {server}: {cause}. Any work so far is saved; trying again in {duration(pause)}.")
            time.sleep(pause)

    def _converse(self, certificate: x509.Certificate, answer: Callable[[Poll], JobStatus]) -> None:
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
        except UnwelcomeSecretError:
            self._keyring.forget(invitation)
            raise

    def _installation(self) -> str:
        """Lets the server tell this farm coming back from a second machine with the same invitation."""
        path = self.folder / "installation"
        if not path.exists():
            write_atomically(path, secrets.token_hex(8).encode())
        return path.read_text()


def _pauses() -> Iterator[float]:
    """Doubling, and jittered so that farms do not all return in the same instant."""
    pause = FIRST_PAUSE
    while True:
        yield pause * random.SystemRandom().uniform(0.8, 1)
        pause = min(2 * pause, LONGEST_PAUSE)
