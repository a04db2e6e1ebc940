"""Read a study file, which says which rows are compared, on what data and over which seeds."""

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

ReferenceKind = Literal["alone", "pooled"]

MAX_RUNS = 10_000
REFERENCE_NAMES = {"alone": "each farm alone", "pooled": "all data pooled"}


class _StudyFile(BaseModel):
    """The keys of a study file, as it is written."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    title: str = ""
    data: Path | None = None
    test: Path | None = None
    by: str | None = None
    layout: Layout | None = None
    seeds: list[NonNegativeInt] = Field(default=[0, 7, 42], min_length=1)
    target: float = Field(default=0.9, gt=0, le=1)
    references: list[ReferenceKind] = []
    plan: dict[str, Any] = {}
    grid: dict[str, list[Any]] = {}
    rows: list[dict[str, Any]] = []


@dataclass(frozen=True)
class StudyRow:
    """One configuration in a study, which is run with every seed and makes one row of the results."""

    name: str
    plan: Plan
    alpha: float
    group: str
    """Rows are compared with the first of their group."""
    reference: ReferenceKind | None = None
    """Set if the row is a baseline without federation: each farm alone, or all data pooled."""


@dataclass(frozen=True)
class Study:
    """A study with its grid expanded into rows, ready to run."""

    name: str
    title: str
    data: Path
    test: Path | None
    by: str | None
    layout: Layout | None
    seeds: list[int]
    target: float
    """The accuracy for which the study counts the rounds needed."""
    rows: list[StudyRow]


def load_study(
    file: Path, study_keys: Mapping[str, object], plan_file: Path | None, options: Mapping[str, Any]
) -> Study:
    """Read and check a study file.

    Args:
        file: The study, in TOML. Its paths are relative to its own folder.
        study_keys: Keys such as `data` and `seeds`, which win over the file's own.
        plan_file: A plan whose keys win over the study's `plan`.
        options: Keys of the plan that win over both. A row's or the grid's own keys win over all of these.
    """
    keys = read_toml(file)
    keys |= {key: file.parent / keys[key] for key in ("data", "test") if isinstance(keys.get(key), str)}
    try:
        declared = _StudyFile.model_validate(keys | dict(study_keys))
    except ValidationError as error:
        raise UserError(f"{file} cannot be used as a study. {reason(error)}.") from None
    if not declared.data:
        raise UserError(f"{file} names no data. Give --data, and --test to score on.")
    if "alone" in declared.references and not declared.test:
        raise UserError("A farm alone can be compared with the others only on a common test set. Give --test.")
    if not 0 < prod(map(len, declared.grid.values())) * len(declared.rows or [{}]) * len(declared.seeds) <= MAX_RUNS:
        raise UserError(f"A study has 1 to {MAX_RUNS:,} runs. Check the lists in the grid of {file}.")
    overrides = keys_in(plan_file) | dict(options)
    rows = _rows(declared, {"farms": VIRTUAL_FARMS} | with_paths(declared.plan, file.parent) | overrides, file.parent)
    if len({(row.group, row.name) for row in rows}) < len(rows):
        raise UserError(f"Two rows of {file} have the same name.")
    seeds = list(dict.fromkeys(declared.seeds))
    return Study(
        file.stem,
        declared.title or file.stem,
        declared.data,
        declared.test,
        declared.by,
        declared.layout,
        seeds,
        declared.target,
        rows,
    )


def _rows(declared: _StudyFile, base: dict[str, Any], folder: Path) -> list[StudyRow]:
    """Expand the file's rows, grid and references into the study's rows, ordered by group.

    With both rows and a grid, each of the file's rows is a setting within which the grid is compared.
    """
    cells = [dict(zip(declared.grid, values, strict=True)) for values in product(*declared.grid.values())]
    rows: list[StudyRow] = []
    for listed in declared.rows or [{}]:
        title = str(listed.get("name", _row_name(listed)))
        for cell in cells:
            keys = base | with_paths({key: value for key, value in listed.items() if key != "name"} | cell, folder)
            alpha = keys.pop("alpha", 1)
            if "seed" in keys or not (isinstance(alpha, int | float) and alpha > 0):
                raise UserError("A study takes its seeds from `seeds`, and its alpha must be a positive number.")
            if cell:
                name = _row_name(cell)
                group = title
            else:
                name = title or "the plan"
                group = ""
            rows.append(StudyRow(name, load_plan(None, keys), alpha, group))
    firsts = {row.group: row for row in reversed(rows)}
    rows += [_reference_row(first, kind) for first in firsts.values() for kind in dict.fromkeys(declared.references)]
    groups = list(dict.fromkeys(row.group for row in rows))
    return sorted(rows, key=lambda row: groups.index(row.group))


def _reference_row(first: StudyRow, kind: ReferenceKind) -> StudyRow:
    """Return a baseline for the group whose first row is `first`, with a plan that a single farm can run."""
    single_farm = {
        "strategy": "fedavg",
        "privacy": "trusted-server",
        "epsilon": None,
        "quorum": None,
        "combine": "mean",
    }
    return replace(first, name=REFERENCE_NAMES[kind], plan=first.plan.model_copy(update=single_farm), reference=kind)


def _row_name(keys: Mapping[str, Any]) -> str:
    return ", ".join(
        value if isinstance(value, str) else f"{key} = {str(value).lower()}" for key, value in keys.items()
    )
