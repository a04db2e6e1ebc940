"""Messages and progress, on standard error."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

OnProgress = Callable[[float], None]
"""Takes the fraction of a job that is done."""

SECONDS_BETWEEN_LOG_LINES = 10
_plain_console = partial(Console, markup=False, highlight=False, emoji=False, soft_wrap=True)
_console = _plain_console(stderr=True)


def no_progress(fraction: float) -> None:
    """For jobs that nobody watches."""


def printable(text: str) -> str:
    """Names come from files and from other machines, and must not steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(*lines: str) -> None:
    if lines:
        _console.print("\n".join(map(printable, lines)))


@contextmanager
def log_to(path: Path | None) -> Iterator[None]:
    """Messages go to the end of that file for a while, or nowhere."""
    global _console
    with path.open("a", encoding="utf-8") if path else io.StringIO() as file:
        shown, _console = _console, _plain_console(file=file)
        try:
            yield
        finally:
            _console = shown


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


@contextmanager
def progress(title: str) -> Iterator[OnProgress]:
    """A bar with the time left on a terminal, and an occasional line in a log."""
    bar = Progress(
        TextColumn(title),
        BarColumn(),
        TextColumn("{task.description}"),
        console=_console,
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("", total=1)
    started = logged = time.monotonic()

    def on_progress(fraction: float) -> None:
        nonlocal logged
        if not 0 < fraction < 1:
            return
        now = time.monotonic()
        state = f"{fraction:.0%}, about {duration((now - started) * (1 - fraction) / fraction)} left"
        bar.update(task, completed=fraction, description=state)
        if not _console.is_terminal and now - logged > SECONDS_BETWEEN_LOG_LINES:
            logged = now
            say(f"{title}: {state}")

    if _console.is_terminal:
        with bar:
            yield on_progress
    else:
        yield on_progress
