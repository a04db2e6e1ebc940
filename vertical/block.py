"""Prepare one party's columns for the joined rows, so that their products can be revealed safely."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..common.data.tables.schema import MAX_LEVELS, MAX_TERMS, Input, InputKind, rounding_noise
from ..common.data.tables.table import Table
from ..common.data.tables.terms import levels_of, terms_of
from ..common.errors import UserError
from ..common.limits import MIN_GROUP_SIZE

MIN_KEYS = 20
SPARE_KEYS = 5
KEYS_PER_PARTNER_TERM = 2
"""A partner sees the farm's columns along one direction for each of its terms, so it may have half as many as keys."""
MAX_LEVERAGE = 0.95


@dataclass(frozen=True)
class ColumnBlock:
    """One party's columns for the joined rows."""

    inputs: tuple[Input, ...]
    columns: np.ndarray
    """For each joined row: a one, the terms and any targets."""
    key_of_row: np.ndarray

    @classmethod
    def of(
        cls, table: Table, kinds: Mapping[str, InputKind], key_of_row: np.ndarray, targets: np.ndarray | None = None
    ) -> Self:
        """Build a party's block, pooling categories one by one until the products can single out no key.

        Args:
            table: The party's joined rows.
            kinds: The kind of each input, by its heading.
            key_of_row: For each row, the number of its key, counted from zero.
            targets: The farm's target columns. A partner has none.

        Raises:
            UserError: There are too few keys, or one key stands out however the categories are pooled.
        """
        key_count = int(key_of_row.max()) + 1
        require_keys(key_count)
        inputs = [column for name, kind in kinds.items() if (column := describe_input(table, name, kind, key_of_row))]
        while True:
            inputs = [column for column in inputs if column.width]
            columns = np.column_stack([np.ones(len(table)), terms_of(table, inputs)])
            if targets is not None:
                columns = np.column_stack([columns, targets])
            block = cls(tuple(inputs), columns, key_of_row)
            sums = block.sums_by_key(columns)
            needed = KEYS_PER_PARTNER_TERM * (block.width - 1) if targets is None else block.width + SPARE_KEYS
            has_room = needed <= key_count and block.width <= MAX_TERMS
            leverage, key, blame = _most_exposed(sums)
            if has_room and leverage < MAX_LEVERAGE:
                return block
            terms = [
                (place, level)
                for place, column in enumerate(inputs)
                for level in column.levels or [None] * column.width
            ]
            if not (poolable := [term for term, (_, level) in enumerate(terms) if level]):
                require_keys(key_count, needed)
                row = table.row_name(int(np.argmax(key_of_row == key)))
                raise UserError(
                    f"Row {row} of {table.path} has a value unlike any other "
                    "key's, so the products could give that key's cells away. Mend or remove it, "
                    "or leave its column out with --exclude."
                )
            if not has_room:
                # With too many columns, the category that the fewest keys have is pooled first.
                blame = -np.count_nonzero(sums, axis=0)
            place, level = terms[max(poolable, key=lambda term: blame[1 + term])]
            inputs[place] = inputs[place].model_copy(
                update={"levels": tuple(kept for kept in inputs[place].levels if kept != level)}
            )

    @property
    def width(self) -> int:
        """The number of columns, with the ones and the targets."""
        return self.columns.shape[1]

    def sums_by_key(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, which have a row for each joined row, into a row for each key."""
        return np.column_stack([np.bincount(self.key_of_row, column) for column in values.T])


def require_keys(keys: int, needed: int = 0) -> None:
    """Raise `UserError` unless there are enough common keys to hide a party's rows.

    With as many columns as keys, the products could be solved for the other party's cells.

    Args:
        keys: The number of common keys.
        needed: How many the columns call for, if that is known yet.
    """
    if keys < (needed := max(MIN_KEYS, needed)):
        raise UserError(
            f"The parties share {keys:,} keys, and with fewer than {needed} the fit would give rows away. "
            "Check the keys' spelling, or bring more rows or fewer columns."
        )


def describe_input(table: Table, name: str, kind: InputKind, key_of_row: np.ndarray) -> Input | None:
    """Describe how a column becomes terms, or return None for numbers that do not vary."""
    if kind == "category":
        names, places = levels_of(table, name)
        keys_per_level = np.bincount(np.unique(key_of_row * len(names) + places) % len(names), minlength=len(names))
        common = [
            names[place]
            for place in np.argsort(-keys_per_level, kind="stable")
            if names[place] and keys_per_level[place] >= MIN_GROUP_SIZE
        ]
        return Input(name=name, kind=kind, levels=tuple(sorted(common[:MAX_LEVELS])))
    values = table.numbers(name, kind)
    if (missing := np.isnan(values)).all() or np.nanstd(values) <= rounding_noise(float(np.nanmean(values))):
        return None
    return Input(
        percent_is_fraction=True,
        name=name,
        kind=kind,
        mean=float(np.nanmean(values)),
        scale=np.nanstd(values) * np.sqrt(1 - missing.mean()),
        marks_missing=len(np.unique(key_of_row[missing])) >= MIN_GROUP_SIZE,
        seen=(np.nanmin(values), np.nanmax(values)),
    )


def _most_exposed(sums: np.ndarray) -> tuple[float, int, np.ndarray]:
    """Return the highest leverage of any key, that key, and how far the leverage would fall without each column.

    At a leverage of 1, some linear combination of the columns is zero for every key but that one.
    """
    columns = sums / np.maximum(np.linalg.norm(sums, axis=0), 1)
    inverse = np.linalg.pinv(columns.T @ columns, rcond=1e-12, hermitian=True)
    combinations = columns @ inverse
    leverage = (combinations * columns).sum(axis=1)
    key = int(leverage.argmax())
    return float(leverage[key]), key, combinations[key] ** 2 / np.maximum(inverse.diagonal(), 1e-30)
