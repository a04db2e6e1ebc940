"""The ridge fit of the read-out, from sums over a fixed set of farms."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from ....common.arrays import Arrays
from ....common.errors import UserError
from ....common.io.console import OnProgress, progress, say
from ....common.model.readout import ReadOut
from ....common.protocol.compression import root_mean_square
from ....common.protocol.requests.readout import (
    WEIGHT_BOUND,
    BasisChangeRequest,
    BasisKeyRequest,
    MomentsRequest,
    ProductRequest,
    Subset,
)
from ...aggregation.dispatch import TooFewFarmsError
from ...run import RunContext
from ...transport.client_manager import FarmLostError
from ..classes import too_rare
from .conjugate_gradients import Solution, ridge_steps, zero_solution

# Bounds on a solve's relative error. They are loose by some six times, and each step costs every farm a message.
FAIR = 0.5
EXACT = 0.02
ROUNDING_SHARE = 0.1
"""The share of a solve's tolerance that the quantization of one product may add to its error."""
HEADROOM = 2
LARGEST_WEIGHT = 32
"""In root mean squares of the weights."""
CAUTION = 8
"""The first solve's penalty is this many times the plan's."""


@dataclass(frozen=True)
class RidgeProblem:
    """The read-out's fit to one set of photos, whose mean, scale and class shares are in the model `version`."""

    run: RunContext
    farms: list[str]
    subset: Subset
    without: tuple[int, ...]
    """The classes that are too rare among these farms."""
    version: str
    sealed_key: tuple[int, ...]
    """To the secret basis of its vectors. A trusted server has none, and solves in the true basis."""
    anchor: np.ndarray | None = None
    """The weights that the penalty pulls towards, in place of zero."""

    @classmethod
    def standardised(cls, run: RunContext, version: str, farms: list[str], subset: Subset) -> Self:
        """Measure the mean and scale of a model's features over these farms' photos, and pose the fit to them.

        The first call after the network has changed is the slow one, since every photo passes through the network.
        """
        without = too_rare(run, farms)
        request = MomentsRequest(plan=run.plan, model=version, subset=subset, without=without)
        with progress("Passing photos through the model") as on_progress:
            total = run.federation.sum(dict.fromkeys(farms, request), on_progress=on_progress).value
        if not (count := total["counts"].sum()):
            raise UserError("The farms have too few photos to train on. Add some, and run the same command again.")
        mean = total["sum"] / count
        readout = ReadOut.from_moments(mean, total["squares"] / count - mean**2, bias=total["counts"] / count)
        key = []
        if run.privacy.allows(BasisKeyRequest):
            key = run.federation.sum(dict.fromkeys(farms, BasisKeyRequest(plan=run.plan))).value["key"]
        return cls(run, farms, subset, without, run.patched(version, _float32(readout.named())), tuple(map(int, key)))

    def with_held_out(self, scored: str) -> Self:
        """Pose the fit to the held-out photos too, from the model that the run has just `scored` on them."""
        scores = self.run.state.scores
        # The moments with and without so few photos would differ by little more than one.
        if scores and 0 < scores.scored_examples < self.run.privacy.min_class_examples:
            return replace(self, subset="all", version=scored)
        return self.standardised(self.run, scored, self.farms, "all")

    def anchored(self, last: ReadOut) -> Self:
        """Pose the fit that changes the `last` read-out least, so that what the photos say nothing about is kept."""
        version = self.run.patched(self.version, last.named("mean", "scale", "bias"))
        return replace(self, version=version, anchor=self._turned(last.weight, inwards=True))

    def solve(self, tolerance: float, start: Solution | None = None, *, for_rounds: bool = False) -> Solution:
        """Find the weights, to a relative error within `tolerance`.

        Args:
            tolerance: `FAIR` or `EXACT`.
            start: The solution of a similar problem, which saves steps.
            for_rounds: Make a cautious fit, with no magnitudes and a higher penalty. The rounds do best from one that
                has not yet learnt any wrong labels.
        """
        model = self.run.model(self.version)
        start = start or zero_solution(len(model.card.classes), model.readout.width * (1 if for_rounds else 2))
        recent = deque[np.ndarray](maxlen=2)

        def gram_times(directions: np.ndarray, error: float) -> np.ndarray:
            bound, step = _quantization_like(recent, ROUNDING_SHARE * tolerance / error, len(self.farms))
            recent.append(self._product(directions, gradient=False, bound=bound, step=step))
            return recent[-1]

        with progress("Solving") as on_progress:
            steps = ridge_steps(
                gram_times,
                lambda weights: self._product(weights, gradient=True),
                start if self.anchor is None else replace(start, weights=self.anchor),
                self.run.plan.penalty * (CAUTION if for_rounds else 1),
                anchored=self.anchor is not None,
            )
            return _converged(steps, tolerance, on_progress)

    def unheld(self) -> tuple[str, ...]:
        """Return the model's classes that none of these photos has."""
        model = self.run.model(self.version)
        return tuple(compress(model.card.classes, model.readout.bias == 0))

    def fitted(self, solution: Solution) -> str:
        """Return the version of the model that has the solution's weights."""
        readout = replace(self.run.model(self.version).readout, weight=self._turned(solution.weights, inwards=False))
        return self.run.patched(self.version, _float32(readout.named("weight")))

    def _product(self, directions: np.ndarray, *, gradient: bool, bound: float = 0, step: float = 0) -> np.ndarray:
        request = ProductRequest(**self._about(), gradient=gradient, bound=bound, step=step)
        return self.run.federation.sum(dict.fromkeys(self.farms, request), {"directions": directions}).value["product"]

    def _turned(self, weights: np.ndarray, *, inwards: bool) -> np.ndarray:
        """Have the farms that are left turn weights into their secret basis, or out of it."""
        if not self.sealed_key:
            return weights
        unit = root_mean_square(weights) * LARGEST_WEIGHT / WEIGHT_BOUND or 1
        requests = dict.fromkeys(
            self.run.membership.here(self.farms), BasisChangeRequest(**self._about(), inwards=inwards)
        )
        return unit * self.run.federation.sum(requests, _float32({"weights": weights / unit}), need=1).value["weights"]

    def _about(self) -> dict[str, Any]:
        """Return the fields that all this problem's requests have."""
        return {
            "plan": self.run.plan,
            "model": self.version,
            "subset": self.subset,
            "without": self.without,
            "sealed_key": self.sealed_key,
            "sealed_by": self.run.federation.seating.roster_of(self.farms).digest,
        }


def is_dropout(error: TooFewFarmsError) -> bool:
    """Tell whether farms were simply lost, and neither need a new start nor cast doubt on their earlier replies."""
    return all(type(cause) is FarmLostError for cause in error.failed.values())


def _quantization_like(products: Sequence[np.ndarray], precision: float, farms: int) -> tuple[float, float]:
    """Return a bound and a step for the next product, which is about as large as these. Most then fit in two bytes."""
    if not products:
        return 0, 0
    bound = HEADROOM * max(float(np.abs(product).max()) for product in products)
    # Each farm's rounding adds a twelfth of a squared step to the total's variance.
    return bound, precision * float(products[-1].std()) * math.sqrt(12 / farms)


def _converged(steps: Iterator[Solution], tolerance: float, on_progress: OnProgress) -> Solution:
    """Follow the solver's steps until the error is within `tolerance`.

    If a farm drops out, a solution that is close enough is kept, since starting over would tell on that farm.
    """
    solution = next(steps)
    widest_gap = 0.0
    try:
        while solution.error > tolerance and (better := next(steps, None)):
            solution = better
            gap = math.log(max(solution.error / tolerance, 1))
            widest_gap = max(widest_gap, gap)
            on_progress(1 - gap / (widest_gap or 1))
    except TooFewFarmsError as error:
        if solution.error > FAIR or not is_dropout(error):
            raise
        say("The solve is close enough to end without that farm.")
    return solution


def _float32(arrays: Arrays) -> Arrays:
    return {name: array.astype(np.float32) for name, array in arrays.items()}
