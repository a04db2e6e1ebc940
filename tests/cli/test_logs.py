"""The logs of the server and the farms, and `--verbose`."""

import json
import logging
import os
import pty
import re
import resource
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest
from processes import free_address, until
from records import harvests, saved

from farmfed.common.io import logs
from farmfed.common.io.console import log_to, say
from farmfed.common.io.credentials import Invitation
from farmfed.common.io.logs import command_logging, open_log

STAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} (DEBUG|INFO|WARNING|ERROR) *")
FIRST_LINE = f"farmfed {version('farmfed')},"
TABLE_RUN = ["--target", "harvest", "--farms", 1]
COMMAND = """
import logging, sys, threading
from pathlib import Path
from farmfed.cli.parsing import add_verbose_option, command_parser, run_command
from farmfed.common.io.console import progress, say
from farmfed.common.io.logs import open_log

debug = logging.getLogger("farmfed.server.example").debug

def run(arguments):
    open_log(Path("test.log"))
    {body}

parser = command_parser("example", "")
add_verbose_option(parser)
parser.set_defaults(run=run)
run_command(parser)
"""


def messages(text):
    """Return a log's lines without their stamps, which every line must have."""
    stamps = [STAMP.match(line) for line in text.splitlines()]
    assert all(stamps), text
    return [stamp.string[stamp.end() :] for stamp in stamps]


def command_that_does(*statements):
    return [sys.executable, "-c", COMMAND.format(body="\n    ".join(statements))]


def farm_log(account):
    (path,) = (account.folder / "home" / "data" / "farms").glob("*/farm.log")
    return path


def test_a_server_and_an_invited_farm_keep_logs_without_secrets(machine, tmp_path):
    coop, farm, address = machine(), machine("farm"), free_address()
    code = coop.invite("hill")
    data = saved(harvests(), tmp_path / "records.csv")
    stopped = coop.server(address, *TABLE_RUN).says("Listening")
    until(lambda: "Listening" in (coop.folder / "run" / "server.log").read_text())
    stopped.terminate()
    assert stopped.says("Stopped.").wait(30) == -signal.SIGTERM
    server = coop.server(address, *TABLE_RUN, "--verbose")
    client = farm.client(data, address, "--invite", code, "--trust-server", "--verbose")
    server.succeeds()
    client.succeeds()

    paths = [coop.folder / "run" / "server.log", farm_log(farm)]
    server_lines, farm_lines = (messages(path.read_text()) for path in paths)
    assert not STAMP.search(stopped.log)
    assert sum(line.startswith("Listening") for line in server_lines) == 2
    assert stopped.log.splitlines()[-1] in server_lines
    assert sum(line.startswith(FIRST_LINE) for line in server_lines) == 2
    for path, lines, process in zip(paths, (server_lines, farm_lines), (server, client), strict=True):
        assert path.stat().st_mode & 0o777 == 0o600
        assert lines[0].startswith(FIRST_LINE)
        assert set(messages(process.log)) <= set(lines)
    assert f"Connected to {address}." in farm_lines
    for start in ("Starting the stage handshake", "Sending gram to hill", "hill answered gram", "Saved a checkpoint"):
        assert any(line.startswith(start) for line in server_lines), start
    assert any(line.startswith("Answered gram") for line in farm_lines)
    assert client.log.count(str(paths[1])) == 1

    home = coop.folder / "home" / "data" / "server"
    secrets = [
        *code.split("-"),
        Invitation.from_code(code).secret,
        json.loads((home / "local-key.json").read_text())["invitation"]["secret"],
        json.loads((home / "identity.json").read_text())["key"].splitlines()[2],
    ]
    for text in (server.log, client.log, *(path.read_text() for path in paths)):
        assert not [secret for secret in secrets if secret in text]


def test_a_farms_log_ends_with_the_error_that_stopped_it(machine, tmp_path):
    farm = machine("farm")
    client = farm.client(saved(harvests(), tmp_path / "records.csv"), free_address(), "--wait", 0.1)
    client.fails("Check the address")
    assert messages(farm_log(farm).read_text())[-1] == client.log.splitlines()[-1]


def test_a_simulation_is_stamped_under_verbose(machine, tmp_path):
    data = saved(harvests(), tmp_path / "records.csv")
    simulation = machine().start("farmfed", "simulate", "--data", data, "--by", "site", *TABLE_RUN[:2], "--verbose")
    assert messages(simulation.succeeds().log)


@pytest.mark.parametrize("verbose", [False, True])
def test_debug_lines_reach_the_terminal_only_under_verbose(tmp_path, capsys, verbose):
    with command_logging(verbose=verbose):
        say("Early: 100%", "", "[bold]as it is")
        open_log(tmp_path / "test.log")
        logging.getLogger("farmfed.server.example").debug("Asked %s", "hill")
    first, *lines = messages((tmp_path / "test.log").read_text())
    assert first.startswith(FIRST_LINE)
    assert lines == ["Early: 100%", "", "[bold]as it is", "Asked hill"]
    shown = capsys.readouterr().err
    assert messages(shown) == lines if verbose else shown == "Early: 100%\n\n[bold]as it is\n"


def test_names_stay_text_and_misplaced_codes_are_hidden(tmp_path, capsys):
    name = "hill\n2030-01-01 00:00:00,000 INFO  forged\x1b[2J\u2028"
    code = Invitation(pin="ab" * 20, secret="cd" * 16).code()
    with command_logging(verbose=True):
        open_log(tmp_path / "test.log")
        say(name, f"Cannot reach {code}.")
        logging.getLogger("farmfed.client.example").debug("%s", name)
    escaped = r"hill\n2030-01-01 00:00:00,000 INFO  forged\x1b[2J\u2028"
    expected = [escaped, "Cannot reach [invitation code].", escaped]
    assert messages((tmp_path / "test.log").read_text())[1:] == messages(capsys.readouterr().err) == expected


def test_the_log_is_bounded_and_its_older_parts_are_private_too(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_LOG_BYTES", 1000)
    with command_logging(verbose=False):
        open_log(tmp_path / "test.log")
        for number in range(300):
            say(f"Line {number}")
    parts = sorted(tmp_path.glob("test.log*"))
    assert len(parts) == 1 + logs.OLDER_LOGS_KEPT
    assert messages(parts[0].read_text())[-1] == "Line 299"
    for part in parts:
        assert part.stat().st_size <= 1000
        assert part.stat().st_mode & 0o777 == 0o600
        assert messages(part.read_text())[0].startswith(FIRST_LINE)


def test_unexpected_exceptions_are_logged_and_shown_once(tmp_path):
    command = command_that_does(
        "(thread := threading.Thread(target=lambda: 1 / 0)).start()", "thread.join()", "raise KeyError('bug')"
    )
    ran = subprocess.run([*command, "--verbose"], capture_output=True, text=True)
    lines = messages((tmp_path / "test.log").read_text())
    assert ran.returncode == 1
    assert ran.stderr.count("Traceback") == lines.count("Traceback (most recent call last):") == 2
    assert "ZeroDivisionError: division by zero" in lines
    assert lines[-1] == "KeyError: 'bug'"


@pytest.mark.parametrize("obstacle", ["full disk", "cannot be opened"])
def test_a_log_that_cannot_be_written_disturbs_nothing(tmp_path, obstacle):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    if obstacle == "cannot be opened":
        (tmp_path / "test.log").mkdir()
    command = command_that_does("for number in range(2000): debug('Line %d', number)", "say('Done.')")
    ran = subprocess.run(command, capture_output=True, text=True, preexec_fn=little_room)
    assert (ran.returncode, ran.stderr) == (0, "Done.\n")


def test_a_line_does_not_tear_a_progress_bar():
    command = command_that_does("with progress('Working') as show: show(0.5); debug('Asked hill')")
    screen, terminal = pty.openpty()
    subprocess.run([*command, "--verbose"], stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(screen, 2**16).decode()
    os.close(screen)
    os.close(terminal)
    assert re.search(rf"Working.*\r\x1b\[2K{STAMP.pattern}Asked hill\r\nWorking", shown), (
        "the bar is erased and redrawn"
    )


@pytest.mark.parametrize(
    "setup",
    [
        "logging.basicConfig(level=logging.DEBUG)",
        "logging.config.dictConfig({'version': 1, 'root': {'level': 'ERROR'}})",
    ],
)
def test_a_program_with_its_own_logging_sees_each_message_once(setup):
    script = f"""
import logging.config
import farmfed.api
from farmfed.common.io.console import say
{setup}
say("Round 1.")
logging.getLogger("farmfed.server.example").debug("Asked hill")
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == "Round 1.\n"


def test_messages_can_be_diverted(tmp_path, capsys):
    with log_to(tmp_path / "log.txt"):
        say("Kept.")
        with log_to(None):
            say("Dropped.")
    say("Shown.")
    assert (tmp_path / "log.txt").read_text() == "Kept.\n"
    assert capsys.readouterr().err == "Shown.\n"
