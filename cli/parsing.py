"""The parser, the options and the error handling that the three commands share."""

import argparse
import difflib
import errno
import gc
import io
import math
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn, get_args

from pydantic.fields import FieldInfo

from ..common.class_names import Layout
from ..common.config.plan import EVERYDAY, FILE_KEYS, Plan, Topic
from ..common.config.plan_file import load_plan
from ..common.errors import UserError
from .help import HelpParser

PHOTOS = "A folder with one folder of photos for each disease, or a CSV or Excel manifest"
DATA = f"{PHOTOS}; or a table of records"
MODEL = "A run's folder or a model file"
OPTION_KEYS = {key: field for key, field in Plan.model_fields.items() if key != "troubles"}


class Parser(HelpParser):
    """A command's parser, which refuses abbreviated options and suggests the right one for a misspelt one."""

    def __init__(self, **settings: Any) -> None:  # noqa: ANN401
        super().__init__(allow_abbrev=False, **settings)
        self._given: Sequence[str] = []

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:  # noqa: ANN401  # pyright: ignore
        """Parse the arguments and refuse unknown ones, so that a subcommand reports its own mistakes."""
        self._given = sys.argv[1:] if args is None else args
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unexpected argument {unknown[0]}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        """Report a mistake in two lines and exit. A misspelt option is named in place of what it led to."""
        known = self._option_string_actions
        for option in (word.partition("=")[0] for word in self._given if word.startswith("--")):
            similar = difflib.get_close_matches(option, known, n=1, cutoff=0.7)
            # After a misspelt command, its options are unknown too.
            if option not in known and (similar or "invalid choice" not in message):
                message = f"there is no option {option}" + (f"; did you mean {similar[0]}?" if similar else "")
                break
        self.exit(2, f"{self.prog}: {message}\nSee {self.prog} --help\n")


def command_parser(name: str, description: str) -> Parser:
    """Return the parser of one of the installed commands, with `--version`."""
    parser = Parser(prog=name, description=description)
    parser.about.add_argument("--version", action="version", version=f"farmfed {version('farmfed')}")
    return parser


class Commands:
    """The subcommands of one parser."""

    def __init__(self, parser: Parser) -> None:
        self._commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def family(self, name: str, purpose: str) -> Commands:
        """Add a subcommand that has subcommands of its own, and return those."""
        return Commands(self._commands.add_parser(name, help=purpose, description=purpose))

    def add(self, run: Callable[[argparse.Namespace], None], purpose: str) -> Parser:
        """Add a subcommand, and return its parser.

        Args:
            run: The function that does its work. The subcommand has its name, without the underscore.
            purpose: One line for the help.
        """
        parser = self._commands.add_parser(run.__name__.lstrip("_"), help=purpose, description=purpose)
        parser.set_defaults(run=run)
        return parser


def add_layout_option(parser: argparse.ArgumentParser) -> None:
    """Add `--layout`, for a command that reads folders of photos."""
    layouts = get_args(Layout)
    explanation = f"What the folders name, where that is not evident: {', '.join(layouts)}"
    parser.add_argument("--layout", choices=layouts, metavar="LAYOUT", help=explanation)


def add_verbose_option(parser: argparse.ArgumentParser) -> None:
    """Add `--verbose`, which `run_command` acts on."""
    parser.add_argument("--verbose", action="store_true", help="Also show each request and reply, with the time")


def alias(text: str) -> tuple[str, str]:
    """Parse `ALIAS=CLASS` into its two names."""
    other_name, _, class_name = text.partition("=")
    if not (other_name and class_name):
        raise argparse.ArgumentTypeError(f"write '{text}' as ALIAS=CLASS")
    return other_name, class_name


def positive(text: str) -> float:
    """Parse a finite number above zero."""
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return number


def add_plan_options(parser: Parser, **defaults: object) -> None:
    """Add `--plan`, and an option for each of the plan's keys under its topic. The plan does the checking.

    Args:
        parser: The command's parser. Its short help gains the everyday keys, and `--plan`.
        defaults: The command's own defaults, in place of the plan's.
    """
    general = parser.add_argument_group("the plan", "Options win over the plan file, and both over the recipe.")
    general.add_argument("--plan", type=Path, metavar="FILE", help="A TOML file with any of the plan's keys")
    groups = {topic: parser.add_argument_group(topic.value) for topic in Topic}
    for key, field in OPTION_KEYS.items():
        option = "--" + key.replace("_", "-")
        default = defaults.get(key, field.default)
        default_note = "" if default in (None, (), {}) else f" (default: {str(default).lower()})"
        group = next((groups[topic] for topic in Topic if topic in field.metadata), general)
        group.add_argument(option, help=f"{field.description}{default_note}", **_value_settings(key, field))
        if EVERYDAY in field.metadata:
            parser.show_in_short_help(option)
    parser.show_in_short_help("--plan")
    parser.set_defaults(plan_defaults=defaults)


def _value_settings(key: str, field: FieldInfo) -> dict[str, Any]:
    """Return the arguments of `add_argument` that say what value a plan's key takes."""
    if field.annotation is bool:
        return {"metavar": "true|false"}
    if key in FILE_KEYS:
        return {"metavar": "PATH"}
    if key == "aliases":
        return {"metavar": "ALIAS=CLASS", "nargs": "+", "type": alias}
    if key in ("backbone", "target"):
        return {"metavar": "NAME"}
    if field.default == ():
        return {"metavar": "NAME", "nargs": "+"}
    choices = field.examples or [choice for choice in get_args(field.annotation) if isinstance(choice, str)]
    return {"metavar": "|".join(choices) or "N"}


def plan_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the plan's keys that were given as options."""
    options = {key: value for key in OPTION_KEYS if (value := getattr(arguments, key)) is not None}
    if "aliases" in options:
        options["aliases"] = dict(options["aliases"])
    return options


def plan_from(arguments: argparse.Namespace) -> Plan:
    """Return the plan that the options and the `--plan` file give."""
    return load_plan(arguments.plan, plan_options(arguments), defaults=arguments.plan_defaults)


def run_command(parser: argparse.ArgumentParser, if_stopped: str = "") -> None:
    """Parse the command line and run the command, so that a user's mistake ends in one message and no traceback.

    Args:
        parser: A parser whose result has the command's function as `run`.
        if_stopped: A sentence on what is saved and how to go on, for after Ctrl-C or a full disk.
    """
    arguments = parser.parse_args()
    command: Callable[[argparse.Namespace], None] = arguments.run
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    from ..common.io.console import say
    from ..common.io.logs import command_logging
    from ..common.parallel import reuse_memory

    reuse_memory()
    with _stopping_on_sigterm(), command_logging(verbose=getattr(arguments, "verbose", False)):
        try:
            command(arguments)
        except UserError as error:
            say(str(error))
            sys.exit(1)
        except BrokenPipeError:
            sys.exit(1)
        except OSError as error:
            is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            remedy = f" Free some space. {if_stopped}" if is_disk_full else ""
            say(f"{error.filename or 'Cannot go on'}: {error.strerror or error}.{remedy}")
            sys.exit(1)
        except KeyboardInterrupt:
            say(f"Stopped. {if_stopped}")
            sys.exit(130)
        finally:
            gc.freeze()  # Else Python searches PyTorch's objects once more as it exits.


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C within the block, and then let that signal end the process.

    systemd counts this as a clean stop, and any exit status but 0 as a failure.
    """
    is_terminated = False

    def interrupt(*_: object) -> NoReturn:
        nonlocal is_terminated
        is_terminated = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        if is_terminated:
            with suppress(OSError):
                sys.stdout.flush()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
