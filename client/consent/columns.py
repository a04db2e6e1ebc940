"""Which columns of its table a farm lets a run use."""

import shlex
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np

from ...common.config.plan import Plan
from ...common.data.tables.column import Column
from ...common.data.tables.examples import fingerprints_of, require_usable
from ...common.data.tables.headings import heading_key
from ...common.data.tables.personal import why_sensitive, why_withheld
from ...common.data.tables.table import Table, read_tables
from ...common.errors import UserError
from ...common.io.console import say
from .approval import Approval, load_approval, own_approval
from .terminal import Ask

ROWS_TO_RECOGNISE = 4096
QUESTION = "Press Enter to agree, or type the columns to move from one list to the other, with commas between them."


def read_and_approve(
    path: Path, farm: str, allow: Sequence[str], withhold: Sequence[str], ask: Ask
) -> tuple[list[Table], Approval]:
    """Read a farm's file, settle which of its columns may be used, show that, and remember it.

    The first run approves all but the sensitive ones. A column that appears later is not approved.

    Args:
        path: The file.
        farm: The farm's id.
        allow: The headings that the farm approves now.
        withhold: Those that it keeps back now.
        ask: Lets the farm change the choice, if the file has a column that it has not been shown.
    """
    known = (own_approval(farm) or Approval()).columns
    tables = read_tables(path, [*known, *allow, *withhold])
    approval = load_approval(farm, [key for table in tables for key in _row_keys(table)])
    columns = {key: column for table in tables for key, column in table.columns.items()}
    never_used = {key: why for key, column in columns.items() if (why := why_withheld(column))}
    usable = {key: column for key, column in columns.items() if key not in never_used}

    chosen = dict.fromkeys(map(heading_key, allow), True) | dict.fromkeys(map(heading_key, withhold), False)
    _check_options(path, allow, withhold, {*columns, *approval.columns}, never_used)
    is_first = not approval.columns
    fresh = usable.keys() - approval.columns.keys() - chosen.keys()
    approval.columns |= {key: is_first and not why_sensitive(usable[key].heading) for key in sorted(fresh)} | chosen

    say(*(f"The column {columns[key].heading} is not used, and stays here: {why}." for key, why in never_used.items()))
    say(*_choice_lines(usable, approval.columns))
    while fresh and (answer := ask(QUESTION)):
        names = [answer] if heading_key(answer) in usable else list(filter(str.strip, answer.split(",")))
        if unknown := [name.strip() for name in names if heading_key(name) not in usable]:
            say(f"Neither list has '{unknown[0]}', so nothing is changed.")
        else:
            approval.columns |= {key: not approval.columns[key] for key in map(heading_key, names)}
            say(*_choice_lines(usable, approval.columns))
    approval.store()
    return tables, approval


def approved_part(table: Table, plan: Plan, is_approved: Callable[[str], bool]) -> Table:
    """Return the table with only its approved columns, and refuse a plan that cannot do without another."""
    require_usable(table, plan)
    for heading in (plan.target or "", *plan.hold_out_by):
        if not is_approved(own := table.column(heading).heading):
            raise UserError(
                f"The plan needs the column {own}, which this farm has not approved. "
                f"To approve it, give --allow-columns {shlex.quote(own)}."
            )
    return table.only(column.heading for column in table.columns.values() if is_approved(column.heading))


def _row_keys(table: Table) -> list[str]:
    """Return the lowest hashes of a table's rows, which stay when the file is sorted or saved in another format."""
    kinds = {column.heading: column.kind for column in table.columns.values() if not column.bad_cell}
    return [f"{key:016x}" for key in np.sort(fingerprints_of(table, kinds))[:ROWS_TO_RECOGNISE].tolist()]


def _check_options(
    path: Path, allow: Sequence[str], withhold: Sequence[str], known: Collection[str], never_used: dict[str, str]
) -> None:
    """Refuse options that cannot be honoured. A misspelt heading would else leave its column in use."""
    for name in (*allow, *withhold):
        if heading_key(name) not in known:
            raise UserError(f"{path} has no column '{name}', so nothing was sent. `farmfed check` lists its columns.")
    for name in allow:
        if why := never_used.get(heading_key(name)):
            raise UserError(f"The column {name} is never used, since {why}. If that is wrong, give it another heading.")
        if heading_key(name) in map(heading_key, withhold):
            raise UserError(f"The column {name} is both allowed and withheld. Take it out of one option.")


def _choice_lines(columns: dict[str, Column], approved: dict[str, bool]) -> list[str]:
    """Say which columns may be used and which stay, and how to change that."""
    used = [column.heading for key, column in columns.items() if approved[key]]
    lines = [f"A run may use these columns: {', '.join(used) or 'none'}. To keep one back, give --withhold-columns."]
    if kept := [column.heading for key, column in columns.items() if not approved[key]]:
        explained = (f"{heading} ({why})" if (why := why_sensitive(heading)) else heading for heading in kept)
        lines.append(f"These stay on the farm: {', '.join(explained)}. To approve one, give --allow-columns.")
    return lines
