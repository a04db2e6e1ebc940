"""Simulated training for use from Python."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from ..common.class_names import Layout
from ..common.config.plan import VIRTUAL_FARMS
from ..common.config.plan_file import load_plan
from ..common.errors import UserError

AnyPath = str | PathLike[str]


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, and the content of its `summary.json`. It can stand wherever a path can."""

    folder: Path
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.folder)


def simulate(
    data: AnyPath,
    *,
    test: AnyPath | None = None,
    out: AnyPath | None = None,
    alpha: float = 1,
    by: str | None = None,
    layout: Layout | None = None,
    plan: AnyPath | None = None,
    **keys: object,
) -> Run:
    """Share the data among virtual farms, train, and return the finished run, as `farmfed simulate` does.

    Args:
        data: A folder of photos, a manifest, or a table of records.
        test: Examples to score on, in place of the farms' held-out ones.
        out: The run's folder. The default is `runs/run-N`.
        alpha: The concentration of the Dirichlet partition. Lower makes the farms less alike.
        by: A column with one value for each farm, in place of that partition.
        layout: What the folders of photos name, where that is not evident.
        plan: A plan's TOML file.
        keys: The plan's keys, which win over the file's. Unknown ones are refused.
    """
    from ..server.runs import read_summary  # A program that only predicts does without Flower.
    from ..simulation.data.source import Source
    from ..simulation.simulate import run_simulation

    if not alpha > 0:
        raise UserError(f"alpha must be a positive number, and is {alpha}.")
    full_plan = load_plan(_optional_path(plan), keys, defaults={"farms": VIRTUAL_FARMS})
    folder = run_simulation(Source(Path(data), _optional_path(test), alpha, by, layout), full_plan, _optional_path(out))
    return Run(folder, read_summary(folder))


def _optional_path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)
