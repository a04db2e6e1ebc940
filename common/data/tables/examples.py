"""A table as examples to learn from: which rows and columns count, and each row's fold."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ...class_names import MAX_CLASSES, distinct_classes
from ...config.plan import Plan
from ...errors import UserError
from ...io.console import counted
from .cells import heading_key
from .personal import may_leave, why_withheld
from .schema import FOLDS, InputKind
from .table import Table, read_table
from .terms import levels_of


@dataclass(frozen=True, eq=False)
class Examples:
    table: Table
    """The rows that have a target."""
    plan: Plan
    inputs: dict[str, InputKind]
    """By heading."""
    target_kind: InputKind
    labels: Sequence[str]
    """Empty text where the target cannot be a class."""
    notes: list[str]

    @cached_property
    def offered(self) -> Table:
        """The inputs alone. So a withheld column counts as missing, whatever the server asks for."""
        return self.table.only(self.inputs)

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """Equal for equal rows, whatever the order of the columns or the spelling of the cells."""
        total = np.zeros(len(self.table), np.uint64)
        for heading, kind in (self.inputs | {self.plan.target or "": self.target_kind}).items():
            if kind == "category":
                names, places = levels_of(self.table, heading)
                bits = np.array([hashed(name) for name in names], np.uint64)[places]
            else:
                bits = (self.table.numbers(heading, kind) + 0.0).astype(np.float32).view(np.uint32).astype(np.uint64)
            total += _stirred(bits + np.uint64(hashed(heading_key(heading))))
        return total

    @cached_property
    def folds(self) -> np.ndarray:
        """A row's or a group's fold does not depend on which farm has it."""
        if not self.plan.hold_out_by:
            # Equal rows are told apart by how many came before, or a table of few values would have few folds.
            order = np.argsort(self.fingerprints, kind="stable")
            ordered, repeats = self.fingerprints[order], np.empty(len(order), np.uint64)
            repeats[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
            return ((_stirred(self.fingerprints) % np.uint64(FOLDS) + repeats) % np.uint64(FOLDS)).astype(int)
        levels = [levels_of(self.table, self.table.column(heading).heading) for heading in self.plan.hold_out_by]
        return np.sum([np.array([_turn(name) for name in names])[places] for names, places in levels], axis=0) % FOLDS


def hashed(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8])


def read_for(plan: Plan, path: Path) -> Table:
    return read_table(path, [plan.target or "", *plan.columns])


def examples_in(table: Table, plan: Plan) -> Examples:
    target, notes = table.column(plan.target or ""), list(table.notes)
    is_class = plan.task == "class" or (plan.task == "auto" and target.kind == "category")
    rows = rows_with(table, target.heading, as_class=is_class)
    if len(lacking := np.delete(table.rows, rows)):
        notes.append(f"Skipping {counted(len(lacking), 'row')} with no {target.heading}, such as row {lacking[0]}.")
    table = table.take(rows)
    inputs, withheld = inputs_in(table, plan, without=[target.heading])
    for heading in plan.hold_out_by:
        table.column(heading)
    may_be_class = is_class or (plan.task == "auto" and np.isin(table.numbers(target.heading), (0, 1)).all())
    labels = _labels(table, target.heading) if may_be_class else [""] * len(table)
    return Examples(table, plan, inputs, "category" if is_class else "number", labels, notes + withheld)


def rows_with(table: Table, target: str, *, as_class: bool) -> np.ndarray:
    if as_class:
        names, places = table.column(target).levels
        rows = np.flatnonzero(np.array(list(map(bool, names)))[places])
    else:
        rows = np.flatnonzero(~np.isnan(table.numbers(target)))
    if not len(rows):
        raise UserError(f"{table.path} has no row with a {target}.")
    return rows


def inputs_in(table: Table, plan: Plan, without: Sequence[str]) -> tuple[dict[str, InputKind], list[str]]:
    """The columns that a model may read, and why each other that the plan allows is withheld."""
    chosen, unwanted, as_categories = (
        set(map(heading_key, some)) for some in (plan.columns, [*plan.exclude, *without], plan.categories)
    )
    inputs: dict[str, InputKind] = {}
    notes = []
    for key, column in sorted(table.columns.items()):
        if key in unwanted or (chosen and key not in chosen) or column.kind == "empty":
            continue
        if why := why_withheld(column):
            notes.append(f"The column {column.heading} is not used, and stays here: {why}.")
        elif key in as_categories or column.kind == "category":
            inputs[column.heading[:255]] = "category"
        else:
            table.numbers(column.heading, column.kind)
            inputs[column.heading[:255]] = column.kind
    return inputs, notes


def _labels(table: Table, heading: str) -> list[str]:
    names, places = (column := table.column(heading)).levels
    if len(distinct_classes(names)) > MAX_CLASSES or why_withheld(column) or not all(map(may_leave, names)):
        raise UserError(
            f"The column {column.heading} of {table.path} holds names, identifiers or free text, and not classes."
        )
    return np.array(names, object)[places].tolist()


def _turn(name: str) -> int:
    """Years and numbered groups take the folds in turn, so that even a few fill them evenly."""
    return hashed(re.sub(r"\d+", "", name)) % FOLDS + sum(int(number[-9:]) for number in re.findall(r"\d+", name))


def _stirred(bits: np.ndarray) -> np.ndarray:
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(29))
