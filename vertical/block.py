"""One party's columns for the joined rows, made safe to take products of."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..common.data.tables.schema import MAX_LEVELS, MAX_TERMS, Input, InputKind
from ..common.data.tables.table import Table
from ..common.data.tables.terms import levels_of, terms_of
from ..common.errors import UserError
from ..common.limits import MIN_GROUP_SIZE
from .sealed import step_for

FEWEST_KEYS, SPARE_KEYS = 20, 5
MOST_LEVERAGE = 0.95


@dataclass(frozen=True)
class Block:
    inputs: tuple[Input, ...]
    levels: np.ndarray
    """A row for each row: a one, the terms and any targets, as whole numbers of `step`."""
    step: float
    key_of_row: np.ndarray

    @classmethod
    def of(
        cls, table: Table, kinds: Mapping[str, InputKind], key_of_row: np.ndarray, targets: np.ndarray | None = None
    ) -> Self:
        """Categories are pooled one by one, until the products can single out no key."""
        keys, step = int(key_of_row.max()) + 1, step_for(len(table))
        require_keys(keys, 0)
        inputs = [one for name, kind in kinds.items() if (one := _input(table, name, kind, key_of_row))]
        while True:
            inputs = [one for one in inputs if one.width]
            columns = np.column_stack(
                [np.ones(len(table)), terms_of(table, inputs), *([] if targets is None else [targets])]
            )
            block = cls(tuple(inputs), np.rint(columns / step).astype(np.int64), step, key_of_row)
            sums, has_room = block.sums(), block.width <= min(keys - SPARE_KEYS, MAX_TERMS)
            leverage, key, blame = _most_exposed(sums)
            if has_room and leverage < MOST_LEVERAGE:
                return block
            terms = [(place, level) for place, one in enumerate(inputs) for level in one.levels or [None] * one.width]
            if not (poolable := [at for at, (_, level) in enumerate(terms) if level]):
                require_keys(keys, block.width)
                raise UserError(
                    f"Row {table.rows[key_of_row == key][0]} of {table.path} has a value unlike any other "
                    "key's, so the "
                    "products could give that key's cells away. Mend or remove it, "
                    "or leave its column out with --exclude."
                )
            blame = blame if has_room else -np.count_nonzero(sums, axis=0)
            place, level = terms[max(poolable, key=lambda at: blame[1 + at])]
            inputs[place] = inputs[place].model_copy(
                update={"levels": tuple(one for one in inputs[place].levels if one != level)}
            )

    @property
    def width(self) -> int:
        return self.levels.shape[1]

    def sums(self) -> np.ndarray:
        """Over each key's rows."""
        total = np.zeros((self.key_of_row.max() + 1, self.width), np.int64)
        np.add.at(total, self.key_of_row, self.levels)
        return total

    def gram(self) -> np.ndarray:
        values = self.levels * self.step
        return values.T @ values


def require_keys(keys: int, width: int) -> None:
    """With as many columns as keys, the products could be solved for the other party's cells."""
    if keys < (needed := max(FEWEST_KEYS, width + SPARE_KEYS)):
        raise UserError(
            f"The parties share {keys:,} keys, and with fewer than {needed} the fit would give rows away. "
            "Check the keys' spelling, or bring more rows or fewer columns."
        )


def _input(table: Table, name: str, kind: InputKind, key_of_row: np.ndarray) -> Input | None:
    if kind == "category":
        names, places = levels_of(table, name)
        keys = np.bincount(np.unique(key_of_row * len(names) + places) % len(names), minlength=len(names))
        common = [
            names[place] for place in np.argsort(-keys, kind="stable") if names[place] and keys[place] >= MIN_GROUP_SIZE
        ]
        return Input(name=name, kind=kind, levels=tuple(sorted(common[:MAX_LEVELS])))
    values = table.numbers(name, kind)
    if (missing := np.isnan(values)).all() or np.nanmin(values) == np.nanmax(values):
        return None
    return Input(
        name=name,
        kind=kind,
        mean=float(np.nanmean(values)),
        scale=np.nanstd(values) * np.sqrt(1 - missing.mean()),
        marks_missing=len(np.unique(key_of_row[missing])) >= MIN_GROUP_SIZE,
        seen=(np.nanmin(values), np.nanmax(values)),
    )


def _most_exposed(sums: np.ndarray) -> tuple[float, int, np.ndarray]:
    """The highest leverage, its key, and how far it would fall without each column.

    At 1, some mix of the columns is zero for every key but that one.
    """
    columns = sums / np.maximum(np.linalg.norm(sums.astype(float), axis=0), 1)
    inverse = np.linalg.pinv(columns.T @ columns, rcond=1e-12, hermitian=True)
    mixes = columns @ inverse
    leverage = (mixes * columns).sum(axis=1)
    key = int(leverage.argmax())
    return float(leverage[key]), key, mixes[key] ** 2 / np.maximum(inverse.diagonal(), 1e-30)
