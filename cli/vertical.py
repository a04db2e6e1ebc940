"""The subcommands of vertical federated learning: `farmfed vertical train`, `predict` and `join`."""

import json
import os
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.config.plan import Plan
from ..common.config.plan_file import load_plan
from ..common.errors import UserError
from . import tables
from .parsing import Commands, positive

if TYPE_CHECKING:
    from ..vertical.lead import Partners

TABLE = "A CSV, TSV or Excel file"
DAY = 86400


def add_commands(commands: Commands) -> None:
    """Add this module's subcommands to `farmfed`."""
    steps = commands.family("vertical", "Learn with parties that hold other columns for the same keys")
    train = steps.add(_train, "As the farm, which has the target: fit a model with the partners")
    predict = steps.add(_predict, "As the farm: predict rows with the same partners")
    join = steps.add(_join, "As a weather bureau or soil lab: take part in one training or prediction")
    for party in (train, join):
        party.add_argument("--data", type=Path, required=True, metavar="FILE", help=TABLE)
        party.add_argument(
            "--keys", nargs="+", required=True, metavar="NAME", help="The key's columns, in one order for all"
        )
        columns = party.add_argument_group("columns")
        for key in ("columns", "exclude", "categories"):
            columns.add_argument(
                f"--{key}", nargs="+", default=(), metavar="NAME", help=Plan.model_fields[key].description
            )
        columns.add_argument(
            "--disclose",
            nargs="+",
            default=(),
            metavar="NAME",
            help="A partner's columns that the farm may work out, or `all` (default: none)",
        )
    train.add_argument("--target", required=True, metavar="NAME", help="The column to predict")
    train.add_argument("--task", choices=["auto", "number", "class"], default="auto", help="What the target is")
    train.add_argument("--penalty", type=positive, default=0, help="On the squared weights (default: the best found)")
    train.add_argument("--test", type=Path, metavar="FILE", help="Other rows of the farm's, to score on")
    train.add_argument("--out", type=Path, metavar="RUN", help="For the farm's part of the model (default: runs/run-N)")

    predict.add_argument("model", type=Path, metavar="RUN", help="The folder of the training")
    predict.add_argument("path", type=Path, metavar="FILE", help=TABLE)
    predict.add_argument("--csv", type=Path, metavar="FILE.csv", help="Write the answers to a spreadsheet")
    for lead in (train, predict):
        lead.add_argument("--json", action="store_true", help="Print JSON")
        partners = lead.add_argument_group("the partners")
        real_or_simulated = partners.add_mutually_exclusive_group(required=lead is train)
        real_or_simulated.add_argument(
            "--with",
            dest="files",
            type=Path,
            nargs="+",
            metavar="FILE",
            help="Simulate the partners, from their tables",
        )
        if lead is train:
            real_or_simulated.add_argument(
                "--partners", nargs="+", metavar="NAME", help="Wait for these, as they were invited"
            )
        partners.add_argument(
            "--listen", default="[::]:8080", metavar="HOST:PORT", help="Where to listen (default: port 8080)"
        )

    join.add_argument("--server", required=True, metavar="HOST:PORT", help="Where the farm listens")
    join.add_argument("--invite", metavar="CODE", help="From the farm's `farm-server invite`, needed once")
    join.add_argument("--name", help="This party's name, if it runs on the farm's account and so has no invitation")
    join.add_argument(
        "--out",
        type=Path,
        default=Path("partner-models"),
        metavar="DIR",
        help="For its parts of models (default: partner-models)",
    )
    for party in (train, predict, join):
        party.add_argument(
            "--wait", type=positive, default=DAY, metavar="SECONDS", help="For the others (default: a day)"
        )
    # The usage that argparse makes has a line of over 80 columns.
    train.usage = (
        "%(prog)s --data FILE --keys NAME... --target NAME\n       (--partners NAME... | --with FILE...) [options]"
    )
    train.show_in_short_help("--data", "--keys", "--target", "--partners", "--with", "--test", "--out", "--listen")
    join.show_in_short_help("--data", "--keys", "--server", "--invite", "--exclude", "--out")


def _train(arguments: Namespace) -> None:
    _require_extra()
    from ..server.runs import next_run_folder
    from ..vertical.lead import train

    if arguments.disclose and not arguments.files:
        raise UserError("Only a partner can disclose its columns. It gives --disclose to `farmfed vertical join`.")
    out = arguments.out or next_run_folder()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} is not empty, and a run is never overwritten. Choose another --out.")
    plan = _plan(arguments, "target", "task", "penalty")
    partners = _partners(arguments, arguments.partners, arguments.keys, plan, out, arguments.disclose)
    summary = train(arguments.data, arguments.keys, plan, partners, out, arguments.test)
    print(json.dumps(summary, indent=1) if arguments.json else out)


def _predict(arguments: Namespace) -> None:
    _require_extra()
    from ..vertical.disclosure import ALL_COLUMNS
    from ..vertical.lead import predict
    from ..vertical.parts import LeadPart, load_part

    tables.require_csv(arguments.path, arguments.csv)
    tables.refuse_overwriting(arguments.csv)
    part = load_part(LeadPart, arguments.model)
    # Whoever gives a partner's file has its cells already.
    partners = _partners(arguments, part.partners, part.keys, Plan(), arguments.model, [ALL_COLUMNS])
    answers = predict(arguments.model, arguments.path, partners)
    tables.show_predictions(answers, arguments)
    if all("error" in answer for answer in answers):
        raise UserError("The partners have none of these rows' keys.")


def _join(arguments: Namespace) -> None:
    _require_extra()
    from ..common.protocol.link import parse_address
    from ..vertical.links import serve_partner
    from ..vertical.partner import Partner

    server = parse_address(arguments.server)
    invite = arguments.invite or os.environ.get("FARM_INVITE")
    partner = Partner(arguments.data, arguments.keys, _plan(arguments), arguments.out, arguments.disclose)
    serve_partner(partner, arguments.data, server, arguments.name, invite, arguments.wait)


def _plan(arguments: Namespace, *more_keys: str) -> Plan:
    """Return a plan with the options that choose columns, and with the options named in `more_keys`."""
    keys = {key: getattr(arguments, key) for key in ("columns", "exclude", "categories", *more_keys)}
    return load_plan(None, keys, defaults={"target": "none here"})


def _partners(
    arguments: Namespace, names: Sequence[str], keys: Sequence[str], plan: Plan, run: Path, disclosed: Sequence[str]
) -> Partners:
    """Return what reaches the partners: simulated from the files of `--with`, or else awaited on the network."""
    from ..common.io.files import file_name
    from ..common.protocol.link import parse_address
    from ..vertical.links import remote_links, simulated_links
    from ..vertical.partner import Partner

    if not arguments.files:
        return partial(remote_links, list(dict.fromkeys(names)), parse_address(arguments.listen), arguments.wait)
    # Next season's files have other names, and stand for the same partners in the same order.
    names = names if len(names or ()) == len(arguments.files) else [file.stem for file in arguments.files]
    if len(set(names)) < len(names):
        raise UserError("The partners' files need different names.")
    files = zip(names, arguments.files, strict=True)
    return partial(
        simulated_links,
        {name: Partner(file, keys, plan, run / "partners" / file_name(name), disclosed) for name, file in files},
    )


def _require_extra() -> None:
    """Raise a UserError unless the `vertical` extra is installed."""
    if not find_spec("tenseal"):
        raise UserError('This needs the library TenSEAL. In farmfed\'s folder: pip install ".[vertical]".')
