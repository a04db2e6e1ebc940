"""Training from Python."""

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
    """As `farmfed simulate`. `keys` are the plan's, and win over the `plan` file. Unknown ones are refused."""
    from ..server.summary import read_summary  # A program that only predicts does without Flower.
    from ..simulation.simulate import run_simulation
    from ..simulation.source import Source

    if not alpha > 0:
        raise UserError(f"alpha must be a positive number, and is {alpha}.")
    chosen = load_plan(_path(plan), keys, defaults={"farms": VIRTUAL_FARMS})
    folder = run_simulation(Source(Path(data), _path(test), alpha, by, layout), chosen, _path(out))
    return Run(folder, read_summary(folder))


def _path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)
