"""The `farm-client` command, with which a farm takes part in runs."""

import math
import os
from argparse import Namespace
from pathlib import Path

from .parsing import DATA, add_layout_option, add_verbose_option, command_parser, positive, run_command


def main() -> None:
    """Run `farm-client` with the process's arguments."""
    parser = command_parser(
        "farm-client", "Take part in training with this farm's photos or records, which never leave it."
    )
    parser.add_argument("--data", type=Path, required=True, metavar="PATH", help=DATA)
    add_layout_option(parser)
    parser.add_argument(
        "--out", type=Path, default=Path("farm-model"), metavar="DIR", help="For the model (default: farm-model)"
    )
    add_verbose_option(parser)

    add = parser.add_argument_group("the server").add_argument
    add("--server", required=True, metavar="HOST:PORT", help="The cooperative's server")
    add("--invite", metavar="CODE", help="The invitation, needed once (or set FARM_INVITE)")
    add("--name", help="This farm's name, if it runs on the server's account and so has no invitation")
    add("--wait", type=positive, default=86400, metavar="SECONDS", help="For an absent server (default: a day)")
    add("--service", action="store_true", help="Stay, and take part in every run")

    add = parser.add_argument_group("privacy").add_argument
    add("--trust-server", action="store_true", help="Agree to unmasked plans, and to sums over one or two farms")
    add("--max-epsilon", type=ceiling, metavar="N", help="The most privacy to spend over all runs; it is remembered")
    names = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME"}
    add("--allow-columns", **names, help="Approve these columns of a table; it is remembered")
    add("--withhold-columns", **names, help="Keep these columns on the farm; it is remembered")

    parser.show_in_short_help(
        "--data", "--server", "--invite", "--out", "--service", "--trust-server", "--max-epsilon", "--verbose"
    )
    parser.set_defaults(run=_take_part)
    run_command(parser, if_stopped="Finished work is saved, and the same command rejoins the run.")


def ceiling(text: str) -> float:
    """Parse a limit on epsilon: a positive number, or `none` for no limit."""
    return math.inf if text.lower() == "none" else positive(text)


def _take_part(arguments: Namespace) -> None:
    from ..client.app import FarmApp, Settings
    from ..common.protocol.link import parse_address

    app = FarmApp(
        Settings(
            data=arguments.data,
            layout=arguments.layout,
            server=parse_address(arguments.server),
            out=arguments.out,
            name=arguments.name,
            invite=arguments.invite or os.environ.get("FARM_INVITE"),
            trust_server=arguments.trust_server,
            max_epsilon=arguments.max_epsilon,
            allow_columns=arguments.allow_columns,
            withhold_columns=arguments.withhold_columns,
            wait=arguments.wait,
            may_ask=not arguments.service,
        )
    )
    for model_file in app.every_run() if arguments.service else [app.one_run()]:
        print(model_file, flush=True)


if __name__ == "__main__":
    main()
