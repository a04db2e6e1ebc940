"""What a farm's technician sees during a run, and the model file that the run leaves."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..common.config.plan import Plan
from ..common.io.console import OnProgress, duration, no_progress, progress, say
from ..common.metrics.gain import Gain
from ..common.model.file import MODEL_FILE
from ..common.model.model import Model
from ..common.model.store import save_model
from ..common.privacy import policy_of
from ..common.protocol.link import LARGEST_PIECE
from .callbacks import Callbacks
from .consent import Consent
from .protection.cohort import Cohort
from .task import Split, Task

SECONDS_TO_HALFWAY = 600
OWN_FOLDER = "own"


class ConsoleReporter(Callbacks):
    """The callbacks of `farm-client`.

    Args:
        task: The farm's data.
        out: The folder for the finished model.
        to_server: Passes the progress of the current request on to the server.
        consent: Gives the notice of what the server learns.
    """

    def __init__(self, task: Task, out: Path, to_server: OnProgress, consent: Consent) -> None:
        self.is_done = False
        self.dismissal: str | None = None
        self.model_file = out / MODEL_FILE
        """Where the finished model is, once `is_done`."""
        self._task = task
        self._out = out
        self._to_server = to_server
        self._consent = consent
        self._plan = Plan()
        self._gain: Gain | None = None
        self._notice: list[str] = []
        self._said: set[str] = set()
        self._met: set[str] = set()
        self._first_round: tuple[int, float] | None = None
        self._download = ExitStack()
        self._on_download: OnProgress = no_progress

    @contextmanager
    def working(self, title: str) -> Iterator[OnProgress]:
        started = time.monotonic()
        # True fractions would give the number of examples away.
        is_open = policy_of(self._plan).shows_datasets
        with progress(title) as show:

            def on_progress(fraction: float) -> None:
                elapsed = time.monotonic() - started
                self._to_server(fraction if is_open else elapsed / (elapsed + SECONDS_TO_HALFWAY))
                show(fraction)

            yield on_progress

    def receiving(self, received: int, size: int) -> None:
        """Show a bar while a large request of `size` bytes arrives."""
        if received >= size:
            self._download.close()
            self._on_download = no_progress
        elif size > LARGEST_PIECE and self._on_download is no_progress:
            self._on_download = self._download.enter_context(progress(f"Receiving {size / 1e6:.0f} MB"))
        self._on_download(received / size)

    def on_plan(self, plan: Plan) -> None:
        self._plan = plan
        if (notice := self._consent.notice(plan, self._task)) != self._notice:
            if self._notice:
                say("This run's plan changes what is shared.")
            say(*notice)
            self._notice = notice

    def on_cohort(self, cohort: Cohort) -> None:
        if not self._met:
            say(f"This farm's key is {cohort.me.fingerprint}.")
            self._met.add(cohort.me.key)
        if others := [peer for peer in cohort.roster.peers if peer.key not in self._met]:
            named = ", ".join(f"{peer.name} ({peer.fingerprint})" for peer in others)
            say(f"{'Taking part with' if len(self._met) == 1 else 'Now also with'}: {named}.")
            self._met |= {peer.key for peer in others}

    def on_model(self, plan: Plan, model: Model, split: Split) -> None:
        self.on_notice(self._task.describe_run(model.card, plan))
        if line := self._task.describe_left_out(split, plan):
            self.on_notice(line)

    def on_step(self, line: str) -> None:
        say(line)

    def on_notice(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            say(line)

    def on_round(self, number: int, rounds: int) -> None:
        title = f"Round {number} of {rounds}"
        if title in self._said:
            return
        self._said.add(title)
        self._first_round = self._first_round or (number, time.monotonic())
        first, since = self._first_round
        if number > first:
            pace = (time.monotonic() - since) / (number - first)
            title += f", about {duration(pace * (rounds - number + 1))} of rounds left"
        say(f"{title}.")

    def on_drift(self, notice: str) -> None:
        self.on_notice(f"This farm's photos have drifted: {notice} This run will learn from them.")

    def on_gain(self, gain: Gain) -> None:
        self._gain = gain

    def on_finish(self, model: Model, verdict: str, own: Model | None) -> None:
        self.model_file = save_model(model, self._out)
        self.on_notice(f"The run is finished: {verdict}")
        if own:
            own_file = save_model(own, self.model_file.parent / OWN_FOLDER)
            self.on_notice(f"The same model with this farm's own batch norm is in {own_file.parent}.")
        if self._gain and self._gain.examples:
            self.on_notice(f"On this farm: {self._gain.describe(self._plan.noun)}")
        if self._consent.accountant and (statement := self._consent.accountant.statement()):
            self.on_notice(statement)
        self.is_done = True

    def on_dismissal(self, reason: str) -> None:
        self.dismissal = reason
