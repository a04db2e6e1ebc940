"""What a farm's technician sees during a run, and the model file that it leaves."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import compress
from pathlib import Path

from ..common.class_names import distinct_classes
from ..common.config.plan import Plan
from ..common.io.console import OnProgress, counted, duration, no_progress, progress, say
from ..common.limits import MIN_GROUP_SIZE
from ..common.metrics.gain import Gain
from ..common.model.model import Model
from ..common.model.store import save_model
from ..common.protocol import messages
from ..common.protocol.link import LARGEST_PIECE
from .consent import Consent
from .task import Split, Task

SECONDS_TO_HALFWAY = 600
OWN_FOLDER = "own"


class ConsoleReporter:
    def __init__(self, task: Task, out: Path, to_server: OnProgress, consent: Consent) -> None:
        self.is_done = False
        self.dismissal: str | None = None
        self._task = task
        self._out = out
        self._to_server = to_server
        self._consent = consent
        self._alone_in: set[str] = set()
        self._noun = "photo"
        self._gain: Gain | None = None
        self._notice: list[str] = []
        self._hides_progress = False
        self._said: set[str] = set()
        self._first_round: tuple[int, float] | None = None
        self._download = ExitStack()
        self._download_report: OnProgress = no_progress

    @contextmanager
    def working(self, title: str) -> Iterator[OnProgress]:
        started = time.monotonic()
        with progress(title) as show:

            def on_progress(fraction: float) -> None:
                # True fractions would give the number of photos away.
                elapsed = time.monotonic() - started
                self._to_server(elapsed / (elapsed + SECONDS_TO_HALFWAY) if self._hides_progress else fraction)
                show(fraction)

            yield on_progress

    def receiving(self, received: int, size: int) -> None:
        if received >= size:
            self._download.close()
            self._download_report = no_progress
        elif size > LARGEST_PIECE and self._download_report is no_progress:
            self._download_report = self._download.enter_context(progress(f"Receiving {size / 1e6:.0f} MB"))
        self._download_report(received / size)

    def invited(self, plan: Plan) -> None:
        self._noun = plan.noun
        self._hides_progress = bool(plan.epsilon)
        if (notice := self._consent.notice(plan)) != self._notice:
            say(*["This run's plan changes what is shared."] * bool(self._notice), *notice)
            self._notice = notice

    def alone_in(self, classes: Sequence[str]) -> None:
        if untold := [name for name in classes if name not in self._alone_in]:
            self._alone_in.update(untold)
            say(
                f"No other farm has {self._noun}s of {', '.join(untold)}. "
                "The sums for such a class come from this farm alone, and masks cannot hide that."
            )

    def asked(self, ask: messages.AboutModel, model: Model, split: Split) -> None:
        if isinstance(ask, messages.Compare):
            return  # Its model is last season's.
        table = model.card.table
        if table:
            self._say_once(
                f"Taking part in learning {table.target.name} from: {', '.join(one.name for one in table.inputs)}."
            )
        else:
            self._say_once(f"Taking part in a {ask.plan.recipe} run on: {', '.join(model.card.classes)}.")
        if left_out := int((split.labels < 0).sum()):
            names = ", ".join(distinct_classes(compress(self._task.labels, split.labels < 0)))
            why = f" A class needs {MIN_GROUP_SIZE} {self._noun}s among the farms that start the run."
            self._say_once(
                f"Leaving out {counted(left_out, self._noun)} of classes that this run lacks: {names}."
                + why * (ask.plan.is_masked and not ask.plan.classes)
            )
        if isinstance(ask, messages.Product) and ask.gradient:
            more = ask.rows == "all"
            say("Adding the held-out photos to it." if more else "Solving the read-out together, in short exchanges.")
        if isinstance(ask, messages.Release):
            self._say_once("Solving the read-out with noise, in some forty short exchanges.")
        if isinstance(ask, messages.Train) and not ask.only_measures:
            self._announce(ask)

    def _announce(self, ask: messages.Train) -> None:
        if (title := f"Round {ask.round} of {ask.plan.rounds}") not in self._said:
            self._said.add(title)
            first, since = self._first_round = self._first_round or (ask.round, time.monotonic())
            pace = (time.monotonic() - since) / max(ask.round - first, 1)
            left = f", about {duration(pace * (ask.plan.rounds - ask.round + 1))} of rounds left"
            say(f"{title}{left if ask.round > first else ''}.")

    def compared(self, gain: Gain) -> None:
        self._gain = gain

    def finished(self, model: Model, verdict: str, own: Model | None) -> None:
        save_model(model, self._out)
        self._say_once(f"The run is finished: {verdict}")
        if own:
            save_model(own, self._out / OWN_FOLDER)
            self._say_once(f"The same model with this farm's own batch norm is in {self._out / OWN_FOLDER}.")
        if self._gain and self._gain.examples:
            self._say_once(f"On this farm: {self._gain.describe(self._noun)}")
        for line in self._consent.ledger.statement() if self._consent.ledger else []:
            self._say_once(line)
        self.is_done = True

    def drifted(self, notice: str) -> None:
        self._say_once(f"This farm's photos have drifted: {notice} This run will learn from them.")

    def dismissed(self, reason: str) -> None:
        self.dismissal = reason

    def _say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            say(line)
