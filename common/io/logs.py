"""The timestamped log of a server or a farm, in a file and, with `--verbose`, on the terminal.

A command runs inside `command_logging`, and calls `open_log` once it knows its folder. The log then gets all that `say`
shows, and all that modules give to `logging.getLogger(__name__).debug`. Never log a secret, or the command line, which
may hold an invitation code.
"""

import logging
import os
import platform
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path
from traceback import format_exception

from .console import LOGGER, TERMINAL, message_lines, message_record, printable

MAX_LOG_BYTES = 5_000_000
OLDER_LOGS_KEPT = 3
MAX_EARLY_RECORDS = 200
# A code that was pasted in the wrong place, such as after --server, would come back in a message.
INVITATION_CODE = re.compile(r"([a-z2-7]{8}-){7}[a-z2-7]{8}", re.IGNORECASE)


@contextmanager
def command_logging(*, verbose: bool) -> Iterator[None]:
    """Set up logging for one command, and log the traceback of any unexpected exception, in any thread.

    Args:
        verbose: Whether the terminal also shows debug lines, and the time of every line.
    """
    level = LOGGER.level
    terminal_level = TERMINAL.level
    terminal_formatter = TERMINAL.formatter
    thread_hook = threading.excepthook

    def on_thread_error(failure: threading.ExceptHookArgs) -> None:
        _log_traceback(failure.exc_value)
        thread_hook(failure)

    if verbose:
        LOGGER.setLevel(logging.DEBUG)
        TERMINAL.setLevel(logging.DEBUG)
        TERMINAL.setFormatter(_TimestampFormatter())
    LOGGER.addHandler(_log)
    _log.handle(_version_record())
    threading.excepthook = on_thread_error
    try:
        yield
    except Exception as error:
        _log_traceback(error)
        raise
    finally:
        threading.excepthook = thread_hook
        LOGGER.removeHandler(_log)
        _log.close()
        LOGGER.setLevel(level)
        TERMINAL.setLevel(terminal_level)
        TERMINAL.setFormatter(terminal_formatter)


def open_log(path: Path) -> None:
    """Append the command's log to `path`, from its first line until it ends. Outside a command, do nothing."""
    if _log in LOGGER.handlers:
        _log.write_to(path)
        LOGGER.setLevel(logging.DEBUG)


class _TimestampFormatter(logging.Formatter):
    """Starts every line with the time and the level, so that no text within a message can pass for a line."""

    def format(self, record: logging.LogRecord) -> str:
        lines = message_lines(record)
        if record.exc_info:
            lines += map(printable, self.formatException(record.exc_info).split("\n"))
        stamp = f"{self.formatTime(record)} {record.levelname:5}"
        return INVITATION_CODE.sub("[invitation code]", "\n".join(f"{stamp} {line}".rstrip() for line in lines))


class _PrivateRotatingFile(RotatingFileHandler):
    """A log file of bounded size that only its owner may read, and that drops lines while it cannot be written."""

    def __init__(self, path: Path) -> None:
        # With the delay, a failure to open the file is handled like a failure to write to it.
        super().__init__(path, maxBytes=MAX_LOG_BYTES, backupCount=OLDER_LOGS_KEPT, delay=True)
        self.setFormatter(_TimestampFormatter())

    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600))

    def doRollover(self) -> None:
        super().doRollover()
        logging.FileHandler.emit(self, _version_record())

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):  # A full disk is the run's to report.
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


class _CommandLog(logging.Handler):
    """Holds a command's first records until its log file is known, and then passes all records on to that file."""

    def __init__(self) -> None:
        super().__init__()
        self._early: list[logging.LogRecord] = []
        self._file: _PrivateRotatingFile | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if self._file:
            self._file.handle(record)
        elif len(self._early) < MAX_EARLY_RECORDS:
            self._early.append(record)

    def write_to(self, path: Path) -> None:
        self.acquire()  # Else another thread's record could come before the version.
        try:
            self._file = _PrivateRotatingFile(path)
            for record in self._early:
                self._file.handle(record)
        finally:
            self.release()

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
        self._early.clear()


_log = _CommandLog()


def _version_record() -> logging.LogRecord:
    system = f"{platform.system()} {platform.machine()}"
    return message_record([f"farmfed {version('farmfed')}, Python {platform.python_version()}, {system}"])


def _log_traceback(error: BaseException | None) -> None:
    """Write a traceback to the file alone, since Python itself shows it on the terminal."""
    lines = "".join(format_exception(error)).rstrip().split("\n")
    _log.handle(message_record(lines, logging.ERROR))
