"""Messages and progress bars on standard error. Messages go through the `farmfed` logger, so a log gets them too."""

import io
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

OnProgress = Callable[[float], None]
"""A callback that takes the fraction of a job that is done."""

SECONDS_BETWEEN_LOG_LINES = 10
_plain_console = partial(Console, markup=False, highlight=False, emoji=False, soft_wrap=True)
_console = _plain_console(stderr=True)


class _TerminalHandler(logging.Handler):
    """Prints through the console that draws the progress bars, so that a message never tears a bar."""

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record) if self.formatter else "\n".join(message_lines(record))
        with suppress(OSError):  # Standard error may be a file on a full disk.
            _console.print(text)


TERMINAL = _TerminalHandler(logging.INFO)
LOGGER = logging.getLogger("farmfed")
"""The parent of every module's logger."""
LOGGER.setLevel(logging.INFO)
LOGGER.addHandler(TERMINAL)
LOGGER.propagate = False  # A program with a root handler would otherwise see each message twice.


def no_progress(fraction: float) -> None:
    """Ignore the progress of a job that nobody watches."""


def printable(text: str) -> str:
    """Return the text with its control characters escaped.

    Names come from files and from other machines, and must not steer the terminal.
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(*lines: str) -> None:
    """Show these lines to the user, and log them at the INFO level."""
    if lines:
        # Unlike LOGGER.info, this survives a program's dictConfig, which disables the loggers that it does not name.
        LOGGER.callHandlers(message_record(lines))


def message_record(lines: Sequence[str], level: int = logging.INFO) -> logging.LogRecord:
    """Return one log record for a message of several lines, so that they stay together."""
    text = "\n".join(map(printable, lines))
    return LOGGER.makeRecord(LOGGER.name, level, "", 0, text, (), None, extra={"lines": lines})


def message_lines(record: logging.LogRecord) -> list[str]:
    """Return a record's message as printable lines. Only a record from `message_record` can have more than one."""
    return [printable(line) for line in getattr(record, "lines", None) or [record.getMessage()]]


@contextmanager
def log_to(path: Path | None) -> Iterator[None]:
    """Divert the terminal's messages for the length of the block.

    Args:
        path: The file to append them to, or None to drop them.
    """
    global _console
    with path.open("a", encoding="utf-8") if path else io.StringIO() as file:
        previous = _console
        _console = _plain_console(file=file)
        try:
            yield
        finally:
            _console = previous


def duration(seconds: float) -> str:
    """Return a length of time in words, such as "12 s", "3 min" or "1.5 h"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 class" or "1,200 photos"."""
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


@contextmanager
def progress(title: str) -> Iterator[OnProgress]:
    """Show a job's progress, and yield the callback that reports it.

    A terminal gets a bar with the time left. Any other stream gets an occasional line.
    """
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
