"""A study file: which rows are compared, on what data, over which seeds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from ...common.class_names import Layout
from ...common.config.plan import VIRTUAL_FARMS, Plan
from ...common.config.plan_file import keys_in, load_plan, read_toml, with_paths
from ...common.errors import UserError, reason

Reference = Literal["alone", "pooled"]

MOST_RUNS = 10_000
REFERENCE_NAMES = {"alone": "each farm alone", "pooled": "all data pooled"}


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    title: str = ""
    data: Path | None = None
    test: Path | None = None
    by: str | None = None
    layout: Layout | None = None
    seeds: list[NonNegativeInt] = Field(default=[0, 7, 42], min_length=1)
    target: float = Field(default=0.9, gt=0, le=1)
    references: list[Reference] = []
    plan: dict[str, Any] = {}
    grid: dict[str, list[Any]] = {}
    rows: list[dict[str, Any]] = []


@dataclass(frozen=True)
class Row:
    name: str
    plan: Plan
    alpha: float
    group: str
    """Rows are compared with the first of their group."""
    reference: Reference | None = None


@dataclass(frozen=True)
class Study:
    name: str
    title: str
    data: Path
    test: Path | None
    by: str | None
    layout: Layout | None
    seeds: list[int]
    target: float
    rows: list[Row]


def load_study(file: Path, chosen: Mapping[str, object], plan_file: Path | None, options: Mapping[str, Any]) -> Study:
    """`chosen` wins over the file's own keys, and the plan file and `options` over its plan."""
    keys = read_toml(file)
    keys |= {key: file.parent / keys[key] for key in ("data", "test") if isinstance(keys.get(key), str)}
    try:
        read = _File.model_validate(keys | dict(chosen))
    except ValidationError as error:
        raise UserError(f"{file} cannot be used as a study. {reason(error)}.") from None
    if not read.data:
        raise UserError(f"{file} names no data. Give --data, and --test to score on.")
    if "alone" in read.references and not read.test:
        raise UserError("A farm alone can be compared with the others only on a common test set. Give --test.")
    if not 0 < prod(map(len, read.grid.values())) * len(read.rows or [{}]) * len(read.seeds) <= MOST_RUNS:
        raise UserError(f"A study has 1 to {MOST_RUNS:,} runs. Check the lists in the grid of {file}.")
    overrides = keys_in(plan_file) | dict(options)
    rows = _rows(read, {"farms": VIRTUAL_FARMS} | with_paths(read.plan, file.parent) | overrides, file.parent)
    if len({(row.group, row.name) for row in rows}) < len(rows):
        raise UserError(f"Two rows of {file} have the same name.")
    seeds = list(dict.fromkeys(read.seeds))
    return Study(
        file.stem, read.title or file.stem, read.data, read.test, read.by, read.layout, seeds, read.target, rows
    )


def _rows(read: _File, base: dict[str, Any], folder: Path) -> list[Row]:
    """With both rows and a grid, each row is a setting within which the grid is compared."""
    cells = [dict(zip(read.grid, values, strict=True)) for values in product(*read.grid.values())]
    rows: list[Row] = []
    for listed in read.rows or [{}]:
        title = str(listed.get("name", _named(listed)))
        for cell in cells:
            keys = base | with_paths({key: value for key, value in listed.items() if key != "name"} | cell, folder)
            alpha = keys.pop("alpha", 1)
            if "seed" in keys or not (isinstance(alpha, int | float) and alpha > 0):
                raise UserError("A study takes its seeds from `seeds`, and its alpha must be a positive number.")
            name, group = (_named(cell), title) if cell else (title or "the plan", "")
            rows.append(Row(name, load_plan(None, keys), alpha, group))
    firsts = {row.group: row for row in reversed(rows)}
    rows += [_reference(first, kind) for first in firsts.values() for kind in dict.fromkeys(read.references)]
    groups = list(dict.fromkeys(row.group for row in rows))
    return sorted(rows, key=lambda row: groups.index(row.group))


def _reference(first: Row, kind: Reference) -> Row:
    lone = {"strategy": "fedavg", "privacy": "trusted-server", "epsilon": None, "quorum": None, "combine": "mean"}
    return replace(first, name=REFERENCE_NAMES[kind], plan=first.plan.model_copy(update=lone), reference=kind)


def _named(keys: Mapping[str, Any]) -> str:
    return ", ".join(
        value if isinstance(value, str) else f"{key} = {str(value).lower()}" for key, value in keys.items()
    )
