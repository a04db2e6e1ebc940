"""The stages that fit, score and calibrate a photo model's read-out."""

from functools import partial
from typing import Any

from ....common.io.console import say
from ....common.io.files import write_atomically
from ....common.metrics.review import reviewed
from ....common.metrics.scores import Scores
from ....common.model.file import EARLY_MODEL_FILE
from ....common.model.readout import SHARPNESS
from ....common.protocol.requests.readout import ProductRequest
from ....common.protocol.requests.scoring import ReviewRequest
from ...aggregation.dispatch import TooFewFarmsError
from ...run import RunContext, Stage
from ...state import RunState, StageState
from .ridge_fit import EXACT, FAIR, RidgeProblem, is_dropout
from .season import SeasonState, carried_classes, last_readout


class CoverageState(StageState):
    """The classes that the finished model has seen no photo of in this run."""

    key = "coverage"

    unheld: tuple[str, ...] = ()
    carried: tuple[str, ...] = ()
    """Those of them that it still knows from last season."""


class FirstSolve(Stage):
    """Fits a usable read-out, for the rounds to start from."""

    name = "first solve"

    def is_wanted(self, run: RunContext) -> bool:
        return run.plan.solve and run.plan.rounds > 0 and not run.state.of(SeasonState).skips_rounds

    def run(self, run: RunContext) -> None:
        def solve(farms: list[str]) -> str:
            problem = RidgeProblem.standardised(run, run.state.model, farms, "training")
            return _scored(run, problem.fitted(problem.solve(FAIR, for_rounds=True)), farms, review=False)

        run.state.model = run.membership.retry_on_dropout(solve)
        run.state.first_scores = run.state.scores
        write_atomically(run.folder.path / EARLY_MODEL_FILE, run.model().to_bytes())
        say(f"First model, on held-out photos: {run.state.scores}. It is in {run.folder.path / EARLY_MODEL_FILE}.")


class LastSolve(Stage):
    """Fits, scores and calibrates the read-out without the held-out photos, and then lets it learn from those too."""

    name = "last solve"

    def is_wanted(self, run: RunContext) -> bool:
        return run.plan.solve and run.privacy.allows(ProductRequest)

    def run(self, run: RunContext) -> None:
        run.state.model = run.membership.retry_on_dropout(partial(_last_solve, run))

    def summary(self, state: RunState) -> dict[str, Any]:
        coverage = state.of(CoverageState)
        return {"classes_without_photos": coverage.unheld, "classes_carried_over": coverage.carried}

    def caveats(self, state: RunState) -> list[str]:
        coverage = state.of(CoverageState)
        lost = [name for name in coverage.unheld if name not in coverage.carried]
        outcomes = ((coverage.carried, "kept from last season, unscored"), (lost, "it will not be found"))
        return [
            f"The farms had too few photos of {', '.join(names)}, or none: {outcome}."
            for names, outcome in outcomes
            if names
        ]


class HeadCalibration(Stage):
    """Scores and calibrates a model that has no read-out. Its detector needs standardised features all the same."""

    name = "calibration"

    def is_wanted(self, run: RunContext) -> bool:
        return not run.plan.solve

    def run(self, run: RunContext) -> None:
        def calibrate(farms: list[str]) -> str:
            training = RidgeProblem.standardised(run, run.state.model, farms, "training")
            run.state.of(CoverageState).unheld = training.unheld()
            return _scored(run, training.version, farms)

        run.state.model = run.membership.retry_on_dropout(calibrate)


def _last_solve(run: RunContext, farms: list[str]) -> str:
    coverage = run.state.of(CoverageState)

    def note_coverage(problem: RidgeProblem) -> None:
        coverage.unheld = problem.unheld()
        coverage.carried = carried_classes(run, coverage.unheld)

    training = RidgeProblem.standardised(run, run.state.model, farms, "training")
    solution = training.solve(FAIR)
    scored = _scored(run, training.fitted(solution), farms)
    note_coverage(training)
    try:
        everything = training.with_held_out(scored)
        note_coverage(everything)
        if coverage.carried:
            everything = everything.anchored(last_readout(run))
        return everything.fitted(everything.solve(EXACT, solution))
    except TooFewFarmsError as error:
        # The scored read-out does not know the carried classes.
        if not is_dropout(error) or coverage.carried:
            raise
        say("Keeping the read-out as it was scored, which has not learnt from the held-out photos.")
        return scored


def _scored(run: RunContext, version: str, farms: list[str], *, review: bool = True) -> str:
    """Make a model's scores the run's, with ROC curves and the gain if `review`, and return it calibrated."""
    state = run.state
    scores, temperature = run.task.evaluate(run, version, farms)
    temperature = temperature or (1 / SHARPNESS if run.plan.solve else 1)
    if review and isinstance(scores, Scores) and scores.scored_examples:
        request = ReviewRequest(
            plan=run.plan, model=version, temperature=temperature, initial_model=state.initial_model
        )
        total = run.federation.sum(dict.fromkeys(run.membership.here(farms), request), need=1).value
        scores.roc, state.gain = reviewed(total, state.classes)
    state.scores = scores
    return run.calibrated(version, temperature)
