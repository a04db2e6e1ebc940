"""Each command's short and full help."""

import re
import subprocess
import sys
from importlib import import_module

import pytest

from farmfed.cli.parsing import OPTION_KEYS
from farmfed.common.config.plan import EVERYDAY, Plan, Topic

MODULES = {"farmfed": "farmfed.cli.farmfed", "farm-server": "farmfed.cli.server", "farm-client": "farmfed.cli.client"}
SCREEN_LINES = 24
SCREEN_COLUMNS = 80


@pytest.fixture
def help_of(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(SCREEN_COLUMNS))

    def page(command, option="--help"):
        words = command.split()
        monkeypatch.setattr(sys, "argv", [*words, option])
        with pytest.raises(SystemExit) as ended:
            import_module(MODULES[words[0]]).main()
        assert ended.value.code == 0
        return capsys.readouterr().out

    return page


def with_subcommands(command, help_of):
    yield command
    listed = help_of(command).partition("\ncommands:\n")[2]
    for name in re.findall(r"^  ([a-z]+)", listed, re.MULTILINE):
        yield from with_subcommands(f"{command} {name}", help_of)


def options_in(page):
    return re.findall(r"^  (--[a-z0-9-]+)", page, re.MULTILINE)


def option_for(key):
    return "--" + key.replace("_", "-")


def test_every_help_fits_on_a_screen_and_says_when_it_hides_options(help_of):
    commands = [command for program in MODULES for command in with_subcommands(program, help_of)]
    assert {"farmfed simulate", "farmfed vertical join", "farm-server invite"} <= set(commands)
    for command in commands:
        short, full = help_of(command), help_of(command, "--help-all")
        assert len(short.splitlines()) <= SCREEN_LINES, command
        assert max(map(len, (short + full).splitlines())) <= SCREEN_COLUMNS, command
        assert set(options_in(short)) <= set(options_in(full)), command
        hidden = set(options_in(full)) - set(options_in(short)) - {"--help-all", "--version"}
        assert ("--help-all" in short) == bool(hidden), command


@pytest.mark.parametrize("command", ["farm-server", "farmfed simulate", "farmfed study"])
def test_the_plans_fields_say_where_their_options_are_shown(help_of, command):
    short = options_in(help_of(command))
    sections = {section.partition(":\n")[0]: section for section in help_of(command, "--help-all").split("\n\n")}
    for key, field in OPTION_KEYS.items():
        (topic,) = [note for note in field.metadata if isinstance(note, Topic)]
        assert option_for(key) in options_in(sections[topic.value])
        assert (option_for(key) in short) == (EVERYDAY in field.metadata)


def test_a_farms_help_starts_with_what_it_must_give(help_of):
    short = help_of("farm-client")
    assert short.startswith("usage: farm-client --data PATH --server HOST:PORT [options]\n")
    assert options_in(short)[:3] == ["--data", "--server", "--invite"]


def test_options_that_the_short_help_hides_still_work(machine):
    assert EVERYDAY not in Plan.model_fields["quorum"].metadata
    machine().start("farm-server", "--quorum", 9).fails("A quorum of 9 is more than the 3 farms")
    machine().start("farm-server", "--qorum", 9).fails("did you mean --quorum?")


@pytest.mark.parametrize("command", ["farm-server --help", "farm-client --help-all", "farmfed simulate --help-all"])
def test_help_loads_no_heavy_library(command):
    program, *arguments = command.split()
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", MODULES[program], *arguments], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert ran.stdout.startswith(f"usage: {program}")
    assert "argparse" in loaded
    assert not {"numpy", "torch", "flwr"} & loaded
