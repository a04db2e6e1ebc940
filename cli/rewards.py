"""The `farmfed rewards` subcommand, which shares a budget among a run's farms."""

import json
import re
from argparse import ArgumentTypeError, Namespace
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

from .parsing import Commands


def add_commands(commands: Commands) -> None:
    """Add this module's subcommand to `farmfed`."""
    rewards = commands.add(_rewards, "Share a budget among a run's farms, by what each contributed")
    rewards.add_argument("folder", type=Path, metavar="RUN", help="A run with contributions = true")
    rewards.add_argument("--budget", type=cents, required=True, metavar="AMOUNT", help="Such as 1500 or 1500.50")
    rewards.add_argument(
        "--base", type=share, default=Fraction(0), metavar="SHARE", help="Goes to all alike, such as 0.2 or 20%%"
    )
    rewards.add_argument(
        "--record", type=Path, metavar="FILE", help="Of all seasons (default: rewards-record.json beside RUN)"
    )
    rewards.add_argument("--json", action="store_true", help="Print JSON")


def cents(text: str) -> int:
    """Parse an amount of money, with a point or a comma before its decimals, into whole cents."""
    if not re.fullmatch(r"[0-9]{1,13}([.,][0-9]{1,2})?", text.strip()):
        raise ArgumentTypeError(
            f"write '{text}' as digits with at most two decimals and no other marks, such as 1500.50"
        )
    return int(Decimal(text.replace(",", ".")) * 100)


def share(text: str) -> Fraction:
    """Parse a share between 0 and 1, such as `0.2`, `1/5` or `20%`, exactly."""
    unreadable = ArgumentTypeError(f"write '{text}' as a share between 0 and 1, such as 0.2, 1/5 or 20%")
    # An exact fraction works out all of its digits, so those and the exponent must be few.
    if not (written := re.fullmatch(r"([+-]?[0-9.,/]{1,40}(?:[eE][+-]?[0-9]{1,2})?)\s*(%?)", text.strip())):
        raise unreadable
    try:
        fraction = Fraction(written[1].replace(",", ".")) / (100 if written[2] else 1)
    except ValueError, ZeroDivisionError:
        raise unreadable from None
    if not 0 <= fraction <= 1:
        raise ArgumentTypeError(f"{text} is not between 0 and 1. Write a fifth as 0.2 or 20%")
    return fraction


def _rewards(arguments: Namespace) -> None:
    from ..common.io.console import printable
    from ..server.contributions.rewards import reward

    amounts = reward(arguments.folder, arguments.budget, arguments.base, arguments.record)
    if arguments.json:
        print(json.dumps([{"farm": farm, "amount": float(amount)} for farm, amount in amounts.items()], indent=1))
    else:
        width = len(f"{max(amounts.values()):,}")
        print(*(printable(f"{amount:{width},}  {farm}") for farm, amount in amounts.items()), sep="\n")
