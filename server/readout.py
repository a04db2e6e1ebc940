"""The solve: ridge regression on standardised features, from sums over a fixed set of farms."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ..common.arrays import Arrays
from ..common.console import progress
from ..common.errors import UserError
from ..common.messages import Moments, Product, Rows
from ..common.model.file import Model
from ..common.model.reading import scale_of
from .ridge import Solution, from_scratch, solve_ridge
from .run import Run
from .season import by_new_class

CAUTION = 8


@dataclass(frozen=True)
class Problem:
    """One set of rows, whose mean, scale and class shares are in the model `version`."""

    run: Run
    farms: list[str]
    rows: Rows
    version: str
    anchor: np.ndarray | None = None
    """The weights that the penalty pulls towards, in place of zero."""

    def solve(self, tolerance: float, start: Solution | None = None, *, for_rounds: bool = False) -> Solution:
        """The rounds do best from a cautious fit, which has no magnitudes and has not yet learnt any wrong labels."""
        model = self.run.model(self.version)
        terms = len(model.weights["readout.mean"]) * (1 if for_rounds else 2)
        start = start or from_scratch(len(model.card.classes), terms)
        with progress("Solving") as report:
            return solve_ridge(
                lambda directions: self._product(directions, gradient=False),
                lambda weights: self._product(weights, gradient=True),
                start if self.anchor is None else replace(start, weights=self.anchor),
                self.run.plan.penalty * (CAUTION if for_rounds else 1),
                tolerance,
                report,
                anchored=self.anchor is not None,
            )

    def unheld(self) -> tuple[str, ...]:
        model = self.run.model(self.version)
        return tuple(compress(model.card.classes, model.weights["readout.bias"] == 0))

    def fitted(self, solution: Solution) -> str:
        """The version of the model that has this read-out."""
        return self.run.patched(self.version, _float32({"readout.weight": solution.weights}))

    def _product(self, directions: np.ndarray, *, gradient: bool) -> np.ndarray:
        ask = Product(plan=self.run.plan, model=self.version, rows=self.rows, gradient=gradient)
        asks, shapes = dict.fromkeys(self.farms, ask), {"product": directions.shape}
        return self.run.federation.sum(asks, shapes, {"directions": directions}).value["product"]


def standardise(run: Run, version: str, farms: list[str], rows: Rows) -> Problem:
    """The first of these after the network has changed is the slow one: every photo passes through it."""
    model = run.model(version)
    features = model.weights["readout.mean"].shape
    shapes = {"counts": (len(model.card.classes),), "sum": features, "squares": features}
    asks = dict.fromkeys(farms, Moments(plan=run.plan, model=version, rows=rows))
    with progress("Passing photos through the model") as report:
        total = run.federation.sum(asks, shapes, report=report).value
    count = total["counts"].sum()
    if not count:
        raise UserError("The farms have too few photos to train on. Add some, and run the same command again.")
    mean = total["sum"] / count
    scale = scale_of(total["squares"] / count - mean**2)
    found = {"readout.mean": mean, "readout.scale": scale, "readout.bias": total["counts"] / count}
    return Problem(run, farms, rows, run.patched(version, _float32(found)))


def anchored(problem: Problem, last: Model) -> Problem:
    """Changes last season's read-out no more than the rows call for, so what they say nothing about is kept."""
    card = problem.run.model(problem.version).card
    kept = {name: last.weights[name] for name in ("readout.mean", "readout.scale")}
    version = problem.run.patched(problem.version, kept | {"readout.bias": by_new_class(last, card, "readout.bias")})
    return replace(problem, version=version, anchor=by_new_class(last, card, "readout.weight"))


def _float32(arrays: Arrays) -> Arrays:
    return {name: array.astype(np.float32) for name, array in arrays.items()}
