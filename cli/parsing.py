"""What the three commands share."""

import argparse
import difflib
import errno
import gc
import io
import math
import signal
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn, get_args

from ..common.class_names import Layout
from ..common.config.plan import FILE_KEYS, Plan
from ..common.config.plan_file import load_plan
from ..common.errors import UserError

PHOTOS = "A folder with one folder of photos for each disease, or a CSV or Excel manifest"
DATA = f"{PHOTOS}; or a table of records"
MODEL = "A run's folder or a model file"
OPTION_KEYS = {key: field for key, field in Plan.model_fields.items() if key != "troubles"}


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:  # noqa: ANN401
        super().__init__(allow_abbrev=False, **settings)
        self._given: Sequence[str] = []

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:  # noqa: ANN401  # pyright: ignore
        self._given = sys.argv[1:] if args is None else args
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unexpected argument {unknown[0]}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        known = self._option_string_actions
        for option in (word.partition("=")[0] for word in self._given if word.startswith("--")):
            alike = difflib.get_close_matches(option, known, n=1, cutoff=0.7)
            # After a misspelt command, its options are unknown too.
            if option not in known and (alike or "invalid choice" not in message):
                message = f"there is no option {option}" + (f"; did you mean {alike[0]}?" if alike else "")
                break
        self.exit(2, f"{self.prog}: {message}\nSee {self.prog} --help\n")


def command_parser(name: str, description: str) -> Parser:
    parser = Parser(prog=name, description=description)
    parser.add_argument("--version", action="version", version=f"farmfed {version('farmfed')}")
    return parser


class Commands:
    def __init__(self, parser: Parser) -> None:
        self._commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def family(self, name: str, purpose: str) -> "Commands":
        return Commands(self._commands.add_parser(name, help=purpose, description=purpose))

    def add(self, run: Callable[[argparse.Namespace], None], purpose: str) -> Parser:
        """The command is named after its function."""
        added = self._commands.add_parser(run.__name__.lstrip("_"), help=purpose, description=purpose)
        added.set_defaults(run=run)
        return added


def add_layout_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--layout", choices=get_args(Layout), help="What the folders name, where that is not evident")


def alias(text: str) -> tuple[str, str]:
    other, _, name = text.partition("=")
    if not (other and name):
        raise argparse.ArgumentTypeError(f"write '{text}' as ALIAS=CLASS")
    return other, name


def positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return number


def add_plan_options(parser: argparse.ArgumentParser, **defaults: object) -> None:
    """One option for each of the plan's keys. The plan does the checking."""
    group = parser.add_argument_group("plan", "Options win over the plan file, and both over the recipe.")
    group.add_argument("--plan", type=Path, metavar="FILE", help="A TOML file with any of the keys below")
    for key, field in OPTION_KEYS.items():
        choices = field.examples or [choice for choice in get_args(field.annotation) if isinstance(choice, str)]
        default = defaults.get(key, field.default)
        shown = "" if default in (None, (), {}) else f" (default: {str(default).lower()})"
        settings: dict[str, Any] = {"metavar": "|".join(choices) or "N"}
        if field.annotation is bool:
            settings["metavar"] = "true|false"
        elif key in FILE_KEYS:
            settings["metavar"] = "PATH"
        elif key == "aliases":
            settings |= {"metavar": "ALIAS=CLASS", "nargs": "+", "type": alias}
        elif key in ("backbone", "target"):
            settings["metavar"] = "NAME"
        elif field.default == ():
            settings |= {"metavar": "NAME", "nargs": "+"}
        group.add_argument("--" + key.replace("_", "-"), help=f"{field.description}{shown}", **settings)
    parser.set_defaults(plan_defaults=defaults)


def plan_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {key: value for key in OPTION_KEYS if (value := getattr(arguments, key)) is not None}
    if "aliases" in options:
        options["aliases"] = dict(options["aliases"])
    return options


def plan_from(arguments: argparse.Namespace) -> Plan:
    return load_plan(arguments.plan, plan_options(arguments), defaults=arguments.plan_defaults)


def run_command(parser: argparse.ArgumentParser, if_stopped: str = "") -> None:
    """A user's mistake ends in one message and no traceback."""
    arguments = parser.parse_args()
    command: Callable[[argparse.Namespace], None] = arguments.run
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    from ..common.io.console import say
    from ..common.parallel import reuse_memory

    reuse_memory()
    try:
        command(arguments)
    except UserError as error:
        say(str(error))
        sys.exit(1)
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        remedy = f" Free some space. {if_stopped}" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else ""
        say(f"{error.filename or 'Cannot go on'}: {error.strerror or error}.{remedy}")
        sys.exit(1)
    except KeyboardInterrupt:
        say(f"Stopped. {if_stopped}")
        sys.exit(130)
    finally:
        gc.freeze()  # Else Python searches PyTorch's objects once more as it exits.
