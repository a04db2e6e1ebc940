"""Turn the farms' values into amounts of money, a spreadsheet, and a statement for each farm."""

from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

from filelock import FileLock

from ...common.data.tables.cells import csv_bytes
from ...common.errors import UserError
from ...common.io.console import say
from ...common.io.files import file_name, write_atomically
from ...common.io.hashing import short_hash
from ...common.report.pages import page
from ..runs import read_summary
from .findings import Contributions
from .record import RECORD_FILE, RewardsRecord, SeasonRewards, load_record

REWARDS_FILE = "rewards.csv"
STATEMENTS_FOLDER = "statements"


def split_budget(cents: int, values: Mapping[str, float], base: Fraction) -> dict[str, int]:
    """Split a budget among the farms, and return each farm's cents. Odd cents go to the largest remainders.

    Args:
        cents: The budget.
        values: Each farm's value. A negative one counts as zero, and if none is positive all farms get the same.
        base: The fraction of the budget that goes to all alike. The rest goes by value.
    """
    merits = {farm: Fraction(max(value, 0)) for farm, value in values.items()}
    total = sum(merits.values())
    equal = Fraction(1, len(merits))
    exact = {
        farm: cents * (base * equal + (1 - base) * (merit / total if total else equal))
        for farm, merit in merits.items()
    }
    paid = {farm: int(amount) for farm, amount in exact.items()}
    for farm in sorted(exact, key=lambda farm: (paid[farm] - exact[farm], farm))[: cents - sum(paid.values())]:
        paid[farm] += 1
    return paid


def reward(run: Path, cents: int, base: Fraction, record_file: Path | None) -> dict[str, Decimal]:
    """Share a budget by a run's contributions, write the spreadsheet and statements, and return each farm's amount.

    Args:
        run: The folder of a finished run that valued its farms. The files are written there.
        cents: The budget.
        base: The fraction of the budget that goes to all alike.
        record_file: The record of all seasons, which gains this one. By default it is beside the run's folder.
    """
    summary = read_summary(run)
    if not summary.get("contributions"):
        raise UserError(
            f"{run} has not valued its farms. "
            'That needs a finished run with contributions = true and privacy = "trusted-server".'
        )
    contributions = Contributions.model_validate(summary["contributions"])
    record_file = record_file or run.resolve().parent / RECORD_FILE
    if any(record_file.resolve().is_relative_to((run / name).resolve()) for name in (REWARDS_FILE, STATEMENTS_FOLDER)):
        raise UserError(f"{record_file} is where the amounts or the statements go. Choose another --record.")
    values = {farm: contribution.value for farm, contribution in contributions.farms.items()}
    if max(values.values()) <= 0:
        say("No farm made the model better, so all get the same.")
    paid = split_budget(cents, values, base)
    with FileLock(record_file.with_name(f".{record_file.name}.lock")):
        record = load_record(record_file) if record_file.exists() else RewardsRecord()
        key = short_hash(contributions.model_dump_json().encode())
        day = record.seasons[key].day if key in record.seasons else date.today()
        record.seasons[key] = SeasonRewards(run=run.resolve().name, day=day, values=values, cents=paid)
        record.save(record_file)

    amounts = {farm: _money(amount) for farm, amount in paid.items()}
    statements = {farm: f"{STATEMENTS_FOLDER}/{file_name(farm)}.html" for farm in paid}
    for farm, contribution in contributions.farms.items():
        statement = page(
            "statement.html",
            farm=farm,
            own=contribution,
            run=run.resolve().name,
            noun="row" if summary["plan"]["target"] else "photo",
            about=contributions.model_dump(exclude={"farms"}),
            amount=amounts[farm],
            budget=_money(cents),
            base=float(base),
            history=[
                (season.day, season.run, season.values[farm], _money(season.cents[farm]))
                for season in record.seasons.values()
                if farm in season.cents
            ],
        )
        write_atomically(run / statements[farm], statement)
    rows = [
        (farm, amounts[farm], contribution.value, contribution.error, contribution.distinct_examples, statements[farm])
        for farm, contribution in contributions.farms.items()
    ]
    write_atomically(
        run / REWARDS_FILE, csv_bytes([("farm", "amount", "value", "error", "examples", "statement"), *rows])
    )
    say(
        f"The amounts are in {run / REWARDS_FILE}, and each farm's statement in {run / STATEMENTS_FOLDER}. "
        f"The record is {record_file}."
    )
    return amounts


def _money(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)
