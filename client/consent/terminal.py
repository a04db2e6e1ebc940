"""Putting a question to a farm's technician, in a way that never holds up an unattended command."""

import os
import select
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from ...common.io.console import duration, say

Ask = Callable[[str], str]
"""Takes a question, and returns the answer. That is empty where nobody answers, and so must mean the safe default."""

SECONDS_TO_ANSWER = 120


def ask_nobody(question: str) -> str:
    """Return no answer."""
    return ""


def ask_at_terminal(question: str) -> str:
    """Return the line that is typed in answer, if there is a terminal and someone answers in time."""
    if not _has_terminal():
        return ""
    say(question, f"With no answer in {duration(SECONDS_TO_ANSWER)}, nothing is changed.")
    return sys.stdin.readline().strip() if _answer_comes() else ""


def _has_terminal() -> bool:
    with suppress(OSError):
        if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
            # A shell stops a background job that reads from its terminal.
            return sys.platform == "win32" or os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False


def _answer_comes() -> bool:
    if sys.platform != "win32":
        return bool(select.select([sys.stdin], [], [], SECONDS_TO_ANSWER)[0])
    import msvcrt

    deadline = time.monotonic() + SECONDS_TO_ANSWER
    while not msvcrt.kbhit() and time.monotonic() < deadline:
        time.sleep(0.1)
    return bool(msvcrt.kbhit())
