"""Taking part in runs with a farm's data, until the model is here."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..common.class_names import Layout
from ..common.config.plan import Plan
from ..common.data.images.listing import Listing
from ..common.data.images.manifest import holds_records
from ..common.errors import UserError
from ..common.io.cache import Cache
from ..common.io.console import say
from ..common.io.files import cache_home, data_home, refuse_writing_inside, write_atomically
from ..common.model.file import MODEL_FILE
from ..common.model.patches import PatchStore
from ..common.protocol.link import Address
from ..common.secagg.crypto import Cryptography
from .accountant import PrivacyAccountant
from .consent import Consent
from .console_reporter import ConsoleReporter
from .farm_client import FarmClient
from .secagg import SecAggClient
from .state import ClientState
from .task import Task
from .transport.channel import UnwelcomeSecretError
from .transport.connection import Connection
from .transport.jobs import JobRunner

SECONDS_BETWEEN_RUNS = 10
SECONDS_TO_KEEP_PATCHES = 14 * 86400


@dataclass(frozen=True)
class Settings:
    data: Path
    layout: Layout | None
    server: Address
    out: Path
    name: str | None
    invite: str | None
    trust_server: bool
    max_epsilon: float | None
    wait: float
    """Seconds out of touch with the server before giving up."""


class FarmApp:
    def __init__(self, settings: Settings) -> None:
        self._has_records = holds_records(settings.data)
        self._listing = None if self._has_records else _listing(settings)
        refuse_writing_inside(settings.data, settings.out)
        self._settings = settings
        self._consent = Consent(settings.trust_server)
        self._connection = Connection(settings.data, settings.server, settings.name, settings.invite, settings.wait)
        self._connection.on_invitation = partial(setattr, self._consent, "is_local")
        self._folder = self._connection.folder
        # Fails now, and not after the training, if the model could not be saved.
        write_atomically(probe := settings.out / f".{self._folder.name}", b"")
        probe.unlink()

    def one_run(self) -> Path:
        """Returns the model's file."""
        with self._connection.exclusive_use():
            patches = PatchStore(cache_home() / "models")
            patches.forget_older_than(SECONDS_TO_KEEP_PATCHES)
            task, jobs = self._task(), JobRunner(self._folder)
            consent = self._consent
            consent.ledger = PrivacyAccountant(
                data_home() / "privacy", self._folder.name, task.keys, self._settings.max_epsilon
            )
            technician = ConsoleReporter(task, self._settings.out, jobs.on_progress, consent)
            if not self._has_records:
                technician.invited(Plan())
            masker = SecAggClient(Cryptography(), self._folder, consent)
            try:
                farm = FarmClient(task, patches, ClientState(self._folder), technician, consent, masker)
                self._connection.stay(farm, jobs, technician)
            finally:
                jobs.stop()
        return self._settings.out / MODEL_FILE

    def every_run(self) -> Iterator[Path]:
        """As a standing service. The folder is read afresh once a server is there."""
        self._listing = None
        while True:
            say(f"Waiting for the next run on {self._settings.server}.")
            self._connection.await_server()
            try:
                yield self.one_run()
            except UnwelcomeSecretError:
                raise
            except (UserError, OSError) as error:
                say(str(error))
            time.sleep(SECONDS_BETWEEN_RUNS)

    def _task(self) -> Task:
        if self._has_records:
            from .tasks.tables import TableTask

            return TableTask.from_file(self._settings.data)
        from ..common.data.images.catalogue import read_photos

        listing, self._listing, cache = self._listing or _listing(self._settings), None, Cache()
        photos = read_photos(listing.for_learning(), cache)
        from .tasks.photos import PhotoTask  # Importing PyTorch takes seconds, so mistakes are reported first.

        return PhotoTask(photos, cache)


def _listing(settings: Settings) -> Listing:
    from ..common.data.images.catalogue import list_photos  # A farm with a table does without the image libraries.

    return list_photos(settings.data, settings.layout)
