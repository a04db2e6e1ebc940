"""The solve: ridge regression on standardised features, from sums over a fixed set of farms."""

from dataclasses import dataclass

import numpy as np

from ..common.arrays import Arrays
from ..common.console import progress
from ..common.errors import UserError
from ..common.messages import Moments, Product, Rows
from .ridge import Solution, from_scratch, solve_ridge
from .run import Run

# Keeps a feature that hardly varies from being blown up.
VARIANCE_FLOOR = 1e-5
CAUTION = 8


@dataclass(frozen=True)
class Problem:
    """One set of rows, whose mean, scale and class shares are in the model `version`."""

    run: Run
    farms: list[str]
    rows: Rows
    version: str

    def solve(self, tolerance: float, start: Solution | None = None, *, for_rounds: bool = False) -> Solution:
        """The rounds do best from a cautious fit, which has no magnitudes and has not yet learnt any wrong labels."""
        model = self.run.model(self.version)
        terms = len(model.weights["readout.mean"]) * (1 if for_rounds else 2)
        with progress("Solving") as report:
            return solve_ridge(
                lambda directions: self._product(directions, gradient=False),
                lambda weights: self._product(weights, gradient=True),
                start or from_scratch(len(model.card.classes), terms),
                self.run.plan.penalty * (CAUTION if for_rounds else 1),
                tolerance,
                report,
            )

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
    scale = np.sqrt(np.maximum(total["squares"] / count - mean**2, 0) + VARIANCE_FLOOR)
    found = {"readout.mean": mean, "readout.scale": scale, "readout.bias": total["counts"] / count}
    return Problem(run, farms, rows, run.patched(version, _float32(found)))


def _float32(arrays: Arrays) -> Arrays:
    return {name: array.astype(np.float32) for name, array in arrays.items()}
