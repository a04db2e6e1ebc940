"""The client app, which takes part in runs with one farm's data until it has the model."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cryptography.x509 import Certificate

from ..common.class_names import Layout
from ..common.config.plan import Plan
from ..common.data.images.listing import Listing
from ..common.data.images.manifest import holds_records
from ..common.errors import UserError
from ..common.io.cache import Cache
from ..common.io.console import say
from ..common.io.disk import remove_file
from ..common.io.files import cache_folder, data_folder, refuse_writing_inside, write_atomically
from ..common.io.logs import open_log
from ..common.model.patches import PatchStore
from ..common.privacy import Trust
from ..common.protocol.link import Address
from ..common.secagg.crypto import Cryptography
from .consent import Consent
from .consent.accountant import PrivacyAccountant
from .consent.agreement import Agreement
from .consent.approval import Approval, load_approval
from .consent.terminal import ask_at_terminal, ask_nobody
from .console_reporter import ConsoleReporter
from .context import Context
from .farm_client import FarmClient
from .task import Task
from .transport.channel import InvitationRefusedError, LinkDownError, fetch_certificate
from .transport.connection import Connection
from .transport.jobs import JobRunner

LOG_FILE = "farm.log"
SECONDS_BETWEEN_RUNS = 10
SECONDS_TO_SIT_OUT = 600
SECONDS_TO_KEEP_PATCHES = 14 * 86400


@dataclass(frozen=True)
class Settings:
    """The options of `farm-client`, which `docs/farm.md` describes."""

    data: Path
    layout: Layout | None
    server: Address
    out: Path
    name: str | None
    invite: str | None
    trust_server: bool
    max_epsilon: float | None
    allow_columns: Sequence[str]
    withhold_columns: Sequence[str]
    wait: float
    """Seconds out of touch with the server before giving up."""
    may_ask: bool
    """Questions may be put at the terminal, if there is one."""


class FarmApp:
    """A farm's client app. Making one checks the settings, so that mistakes are reported before any work."""

    def __init__(self, settings: Settings) -> None:
        self._has_records = holds_records(settings.data)
        self._listing = None if self._has_records else _list_photos(settings)
        refuse_writing_inside(settings.data, settings.out)
        if not self._has_records and (settings.allow_columns or settings.withhold_columns):
            raise UserError(f"--allow-columns and --withhold-columns are for tables, and {settings.data} has photos.")
        self._settings = settings
        self._ask = ask_at_terminal if settings.may_ask else ask_nobody
        self._consent = Consent(Trust(settings.trust_server))
        self._connection = Connection(settings.data, settings.server, settings.name, settings.invite, settings.wait)
        self._connection.on_invitation = self._set_local
        self._folder = self._connection.folder
        open_log(self._folder / LOG_FILE)
        self._has_announced_log = False
        self._was_dismissed = False
        # Fails now, and not after the training, if the model could not be saved.
        write_atomically(probe := settings.out / f".{self._folder.name}", b"")
        remove_file(probe)

    def one_run(self) -> Path:
        """Take part in one run, and return the path of the model that it leaves."""
        while True:
            try:
                return self._take_part()
            except UserError:
                if not self._consent.agreement.reconsider(self._ask):
                    raise

    def _take_part(self) -> Path:
        with self._connection.exclusive_use():
            patches = PatchStore(cache_folder() / "models")
            patches.forget_older_than(SECONDS_TO_KEEP_PATCHES)
            task, approval = self._load_table() if self._has_records else self._load_photos()
            jobs = JobRunner(self._folder)
            consent = self._consent
            consent.accountant = PrivacyAccountant(
                data_folder() / "privacy", self._folder.name, task.keys, self._settings.max_epsilon
            )
            ceiling = self._settings.max_epsilon or consent.accountant.ceiling
            consent.agreement = Agreement(approval, ceiling)
            reporter = ConsoleReporter(task, self._settings.out, jobs.on_progress, consent)
            if not self._has_records:
                reporter.on_plan(Plan())  # The notice comes before the farm first connects.
            self._announce_log()
            farm = FarmClient(Context.of_farm(task, patches, self._folder, reporter, consent, Cryptography()))
            try:
                self._connection.run(farm, jobs, reporter)
            finally:
                jobs.stop()
                self._was_dismissed = bool(reporter.dismissal)
        return reporter.model_file

    def every_run(self) -> Iterator[Path]:
        """Take part in run after run, as a standing service, and yield the path of each model.

        The data is read afresh for each run, once a server is there.
        """
        self._listing = None
        while True:
            say(f"Waiting for the next run on {self._settings.server}.")
            self._announce_log()
            certificate = self._connection.await_server()
            self._was_dismissed = False
            try:
                yield self.one_run()
            except InvitationRefusedError:
                raise
            except (UserError, OSError) as error:
                say(str(error))
            time.sleep(SECONDS_BETWEEN_RUNS)
            if self._was_dismissed:
                self._sit_out_the_run(certificate)

    def _sit_out_the_run(self, certificate: Certificate) -> None:
        """Wait until the server stops or shows the fresh certificate of a new start, but not for long."""
        deadline = time.monotonic() + SECONDS_TO_SIT_OUT
        with suppress(LinkDownError):
            while time.monotonic() < deadline and fetch_certificate(self._settings.server) == certificate:
                time.sleep(SECONDS_BETWEEN_RUNS)

    def _set_local(self, is_local: bool) -> None:
        self._consent.trust = replace(self._consent.trust, is_local=is_local)

    def _announce_log(self) -> None:
        """Say where the log is, the first time only."""
        if not self._has_announced_log:
            self._has_announced_log = True
            say(f"This farm's log is {self._folder / LOG_FILE}")

    def _load_table(self) -> tuple[Task, Approval]:
        from .consent.columns import read_and_approve
        from .tasks.tables import TableTask

        settings = self._settings
        tables, approval = read_and_approve(
            settings.data, self._folder.name, settings.allow_columns, settings.withhold_columns, self._ask
        )
        return TableTask.from_file(settings.data, tables, approval), approval

    def _load_photos(self) -> tuple[Task, Approval]:
        from ..common.data.images.catalogue import read_photos

        listing = self._listing or _list_photos(self._settings)
        self._listing = None  # The next run lists the folder afresh.
        cache = Cache()
        photos = read_photos(listing.for_learning(), cache)
        from .tasks.photos import PhotoTask  # Importing PyTorch takes seconds, so mistakes are reported first.

        task = PhotoTask(photos, cache)
        return task, load_approval(self._folder.name, task.keys)


def _list_photos(settings: Settings) -> Listing:
    from ..common.data.images.catalogue import list_photos  # A farm with a table does without the image libraries.

    return list_photos(settings.data, settings.layout)
