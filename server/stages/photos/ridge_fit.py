"""The solve: ridge regression on standardised features, from sums over a fixed set of farms."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ....common.arrays import Arrays
from ....common.errors import UserError
from ....common.io.console import OnProgress, progress, say
from ....common.model.model import Model
from ....common.model.readout import scale_of
from ....common.protocol.messages import Moments, Product, Rows
from ....common.secagg.quantization import ArraySpec
from ...aggregation.dispatch import TooFewFarmsError
from ...run import RunContext
from ...transport.client_manager import FarmLostError
from ..classes import too_rare
from .conjugate_gradients import Solution, from_scratch, ridge_steps
from .season import by_new_class

# Bounds on a solve's relative error. They are loose by some six times, and each step costs every farm a message.
FAIR, EXACT = 0.5, 0.02
ROUNDING_SHARE = 0.1
"""Of a solve's tolerance, what the rounding of one product may add to its error."""
HEADROOM = 2
CAUTION = 8
# For each example, and well above what photos give. A sum that exceeds its bound is taken again.
FEATURE_BOUND, GRADIENT_BOUND, PRODUCT_BOUND = 1000, 8, 256


@dataclass(frozen=True)
class Problem:
    """One set of rows, whose mean, scale and class shares are in the model `version`."""

    run: RunContext
    farms: list[str]
    rows: Rows
    without: tuple[int, ...]
    version: str
    anchor: np.ndarray | None = None
    """The weights that the penalty pulls towards, in place of zero."""

    def solve(self, tolerance: float, start: Solution | None = None, *, for_rounds: bool = False) -> Solution:
        """The rounds do best from a cautious fit, which has no magnitudes and has not yet learnt any wrong labels."""
        model = self.run.model(self.version)
        terms = len(model.weights["readout.mean"]) * (1 if for_rounds else 2)
        start = start or from_scratch(len(model.card.classes), terms)
        examples, products = self.run.examples(self.farms), deque[np.ndarray](maxlen=2)

        def gram_times(directions: np.ndarray, error: float) -> np.ndarray:
            term = _fine(directions.shape, PRODUCT_BOUND * examples)
            if products:
                term = _like(products, term, ROUNDING_SHARE * tolerance / error, len(self.farms))
            products.append(self._product(directions, term, gradient=False))
            return products[-1]

        with progress("Solving") as on_progress:
            steps = ridge_steps(
                gram_times,
                lambda weights: self._product(weights, _fine(weights.shape, GRADIENT_BOUND * examples), gradient=True),
                start if self.anchor is None else replace(start, weights=self.anchor),
                self.run.plan.penalty * (CAUTION if for_rounds else 1),
                anchored=self.anchor is not None,
            )
            return _followed(steps, tolerance, on_progress)

    def unheld(self) -> tuple[str, ...]:
        model = self.run.model(self.version)
        return tuple(compress(model.card.classes, model.weights["readout.bias"] == 0))

    def fitted(self, solution: Solution) -> str:
        """The version of the model that has this read-out."""
        return self.run.patched(self.version, _float32({"readout.weight": solution.weights}))

    def _product(self, directions: np.ndarray, term: ArraySpec, *, gradient: bool) -> np.ndarray:
        ask = Product(plan=self.run.plan, model=self.version, rows=self.rows, without=self.without, gradient=gradient)
        total = self.run.federation.sum(dict.fromkeys(self.farms, ask), {"product": term}, {"directions": directions})
        return total.value["product"]


def _fine(shape: tuple[int, ...], bound: float) -> ArraySpec:
    return ArraySpec(shape, bound, bound / 2**30)


def _like(products: Sequence[np.ndarray], fine: ArraySpec, precision: float, farms: int) -> ArraySpec:
    """Each product is about as large as the last two, and then most fit in two bytes a number."""
    bound = HEADROOM * max(float(np.abs(product).max()) for product in products)
    # Each farm's rounding adds a twelfth of a squared step to the total's variance.
    step = precision * float(products[-1].std()) * math.sqrt(12 / farms)
    return ArraySpec(fine.shape, bound, min(step, bound / 2**8)) if step > fine.step else fine


def standardise(run: RunContext, version: str, farms: list[str], rows: Rows) -> Problem:
    """The first of these after the network has changed is the slow one: every photo passes through it."""
    model = run.model(version)
    features = model.weights["readout.mean"].shape
    examples, without = run.examples(farms), too_rare(run, farms)
    terms = {
        "counts": ArraySpec.of_counts((len(model.card.classes),), examples),
        "sum": ArraySpec(features, FEATURE_BOUND * examples, step=1e-9),
        "squares": ArraySpec(features, FEATURE_BOUND**2 * examples, step=1e-9),
    }
    asks = dict.fromkeys(farms, Moments(plan=run.plan, model=version, rows=rows, without=without))
    with progress("Passing photos through the model") as on_progress:
        total = run.federation.sum(asks, terms, on_progress=on_progress).value
    count = total["counts"].sum()
    if not count:
        raise UserError("The farms have too few photos to train on. Add some, and run the same command again.")
    mean = total["sum"] / count
    scale = scale_of(total["squares"] / count - mean**2)
    found = {"readout.mean": mean, "readout.scale": scale, "readout.bias": total["counts"] / count}
    return Problem(run, farms, rows, without, run.patched(version, _float32(found)))


def anchored(problem: Problem, last: Model) -> Problem:
    """Changes last season's read-out no more than the rows call for, so what they say nothing about is kept."""
    card = problem.run.model(problem.version).card
    kept = {name: last.weights[name] for name in ("readout.mean", "readout.scale")}
    version = problem.run.patched(problem.version, kept | {"readout.bias": by_new_class(last, card, "readout.bias")})
    return replace(problem, version=version, anchor=by_new_class(last, card, "readout.weight"))


def _followed(steps: Iterator[Solution], tolerance: float, on_progress: OnProgress) -> Solution:
    """If a farm is lost, a solution that is close enough is kept, since starting over would tell on that farm."""
    solution, first_error = next(steps), 0.0
    try:
        while solution.error > tolerance and (better := next(steps, None)):
            solution, gap = better, math.log(max(better.error / tolerance, 1))
            first_error = max(first_error, gap)
            on_progress(1 - gap / (first_error or 1))
    except TooFewFarmsError as error:
        if solution.error > FAIR or not is_loss(error):
            raise
        say("The solve is close enough to end without that farm.")
    return solution


def is_loss(error: TooFewFarmsError) -> bool:
    """As opposed to a farm that needs a new start, or whose earlier replies are now in doubt."""
    return all(type(cause) is FarmLostError for cause in error.failed.values())


def _float32(arrays: Arrays) -> Arrays:
    return {name: array.astype(np.float32) for name, array in arrays.items()}
