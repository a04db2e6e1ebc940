"""Turning a table into examples to learn from: which rows and columns count, and each row's fold."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ...class_names import MAX_CLASSES, distinct_classes
from ...config.plan import Plan
from ...errors import UserError
from ...io.console import counted
from .headings import LONGEST_HEADING, heading_key
from .personal import may_leave, why_withheld
from .schema import FOLDS, InputKind
from .table import Table, read_table
from .terms import levels_of


@dataclass(frozen=True, eq=False)
class Examples:
    """A farm's table as one plan reads it: its labelled rows, its inputs and its target."""

    table: Table
    """The rows that have a target."""
    plan: Plan
    inputs: dict[str, InputKind]
    """The kind of each column that a model may read, by heading."""
    target_kind: InputKind
    labels: Sequence[str]
    """Each row's class, or empty text where the target cannot be a class."""
    notes: list[str]

    @cached_property
    def input_table(self) -> Table:
        """The table with the inputs alone, so that a withheld column counts as missing whatever the server requests."""
        return self.table.only(self.inputs)

    @property
    def _kinds(self) -> dict[str, str]:
        """The kind of each input and of the target, by heading."""
        return self.inputs | {self.plan.target or "": self.target_kind}

    @cached_property
    def content_key(self) -> str:
        """A hash of the rows, with their folds and with every digit of their numbers, which a fingerprint rounds."""
        digest = hashlib.sha256(self.fingerprints.tobytes() + self.folds.tobytes())
        for heading, kind in sorted(self._kinds.items()):
            if kind != "category":
                digest.update(self.table.numbers(heading, kind).tobytes())
        return digest.hexdigest()

    @cached_property
    def fingerprints(self) -> np.ndarray:
        """A 64-bit hash of each row, which does not depend on the columns' order or the cells' spelling."""
        return fingerprints_of(self.table, self._kinds)

    @cached_property
    def _repeats(self) -> np.ndarray:
        """For each row, how many equal ones came before it."""
        order = np.argsort(self.fingerprints, kind="stable")
        ordered = self.fingerprints[order]
        repeats = np.empty(len(order), np.uint64)
        repeats[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        return repeats

    @cached_property
    def keys(self) -> np.ndarray:
        """A 64-bit hash of each row that also tells equal rows apart."""
        return mix_bits(self.fingerprints + self._repeats)

    @cached_property
    def folds(self) -> np.ndarray:
        """Each row's cross-validation fold. A row's or a group's fold does not depend on which farm has it."""
        if not self.plan.hold_out_by:
            # Equal rows take the folds in turn, or a table of few values would have few folds.
            return ((mix_bits(self.fingerprints) % np.uint64(FOLDS) + self._repeats) % np.uint64(FOLDS)).astype(int)
        levels = [levels_of(self.table, self.table.column(heading).heading) for heading in self.plan.hold_out_by]
        return (
            np.sum([np.array([_fold_offset(name) for name in names])[codes] for names, codes in levels], axis=0) % FOLDS
        )


def hash64(text: str) -> int:
    """Hash text to 64 bits, the same in every process."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8])


def fingerprints_of(table: Table, kinds: Mapping[str, str]) -> np.ndarray:
    """Hash each row to 64 bits, from the columns whose kinds are given by heading."""
    total = np.zeros(len(table), np.uint64)
    for heading, kind in kinds.items():
        if kind == "category":
            names, codes = levels_of(table, heading)
            bits = np.array([hash64(name) for name in names], np.uint64)[codes]
        else:
            bits = (table.numbers(heading, kind) + 0.0).astype(np.float32).view(np.uint32).astype(np.uint64)
        total += mix_bits(bits + np.uint64(hash64(heading_key(heading))))
    return total


def read_table_for(plan: Plan, path: Path) -> Table:
    """Read a table, finding its header by the plan's target and columns."""
    return read_table(path, [plan.target or "", *plan.columns])


def examples_in(table: Table, plan: Plan) -> Examples:
    """Select the rows and the columns of a table that a plan learns from."""
    require_usable(table, plan)
    target = table.column(plan.target or "")
    notes = list(table.notes)
    is_class = plan.task == "class" or (plan.task == "auto" and target.kind == "category")
    rows = rows_with(table, target.heading, as_class=is_class)
    if len(lacking := np.delete(np.arange(len(table)), rows)):
        first = table.row_name(lacking[0])
        notes.append(f"Skipping {counted(len(lacking), 'row')} with no {target.heading}, such as row {first}.")
    table = table.take(rows)
    inputs, withheld = inputs_in(table, plan, without=[target.heading])
    may_be_class = is_class or (plan.task == "auto" and np.isin(table.numbers(target.heading), (0, 1)).all())
    labels = _labels(table, target.heading) if may_be_class else [""] * len(table)
    return Examples(table, plan, inputs, "category" if is_class else "number", labels, notes + withheld)


def require_usable(table: Table, plan: Plan) -> None:
    """Refuse a plan whose target or `hold_out_by` the table lacks, or is a column that is never used."""
    for heading in (plan.target or "", *plan.hold_out_by):
        column = table.column(heading)
        if why := why_withheld(column):
            raise UserError(
                f"The column {column.heading} of {table.path} cannot be a target or hold rows out, since {why}. "
                "If that is wrong, give it another heading."
            )


def rows_with(table: Table, target: str, *, as_class: bool) -> np.ndarray:
    """Return the indices of the rows that have a target, and refuse a table that has none.

    Args:
        table: The table to search.
        target: The target's heading.
        as_class: Read the target as a class, and not as a number.
    """
    if as_class:
        names, codes = table.column(target).levels
        rows = np.flatnonzero(np.array(list(map(bool, names)))[codes])
    else:
        rows = np.flatnonzero(~np.isnan(table.numbers(target)))
    if not len(rows):
        raise UserError(f"{table.path} has no row with a {target}.")
    return rows


def inputs_in(table: Table, plan: Plan, without: Sequence[str]) -> tuple[dict[str, InputKind], list[str]]:
    """Choose the columns that a model may read.

    Args:
        table: The farm's table.
        plan: Says which columns to use, to exclude, and to read as categories.
        without: Further headings to leave out, such as the target's.

    Returns:
        Each input's kind by its heading, and a note for each column that the plan allows but that is withheld.
    """
    chosen = set(map(heading_key, plan.columns))
    unwanted = set(map(heading_key, [*plan.exclude, *without]))
    as_categories = set(map(heading_key, plan.categories))
    inputs: dict[str, InputKind] = {}
    notes = []
    for key, column in sorted(table.columns.items()):
        if key in unwanted or (chosen and key not in chosen) or column.kind == "empty":
            continue
        if why := why_withheld(column):
            notes.append(f"The column {column.heading} is not used, and stays here: {why}.")
        elif key in as_categories or column.kind == "category":
            inputs[column.heading[:LONGEST_HEADING]] = "category"
        else:
            table.numbers(column.heading, column.kind)  # Raises if a cell cannot be read.
            inputs[column.heading[:LONGEST_HEADING]] = column.kind
    return inputs, notes


def _labels(table: Table, heading: str) -> list[str]:
    """Return each row's class, and refuse a column that seems to hold names, identifiers or free text."""
    column = table.column(heading)
    names, codes = column.levels
    if len(distinct_classes(names)) > MAX_CLASSES or not all(map(may_leave, names)):
        raise UserError(
            f"The column {column.heading} of {table.path} holds names, identifiers or free text, and not classes."
        )
    return np.array(names, object)[codes].tolist()


def _fold_offset(name: str) -> int:
    """Return a number that, modulo `FOLDS`, is a group's fold.

    Years and numbered groups take the folds in turn, so that even a few fill them evenly.
    """
    return hash64(re.sub(r"\d+", "", name)) % FOLDS + sum(int(number[-9:]) for number in re.findall(r"\d+", name))


def mix_bits(bits: np.ndarray) -> np.ndarray:
    """Mix the bits of 64-bit integers, as the last step of a hash does."""
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(29))
