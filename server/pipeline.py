"""The course of a run: census, solve, rounds, solve, and the model to every farm."""

from collections.abc import Callable
from functools import partial

from ..common.io.console import duration, say
from ..common.io.files import write_atomically
from ..common.metrics.scores import Scores
from ..common.model.model import SHARPNESS
from ..common.model.store import save_model
from ..common.report.run import REPORT_FILE
from ..common.testset import TestSet
from .aggregation.dispatch import TooFewFarmsError
from .run import RunContext
from .stages.delivery import deliver
from .stages.photos.dp_solve import private_solve
from .stages.photos.initial_model import census
from .stages.photos.ood import find_home
from .stages.photos.ridge_fit import EXACT, FAIR, anchored, is_loss, standardise
from .stages.photos.season import anchor, tell_of_drift
from .stages.rounds.stage import rounds
from .stages.tables import fit
from .stages.tables import initial_model as tables
from .summary import write_summary

EARLY_MODEL_FILE = "model-so-far.safetensors"

Stages = dict[str, tuple[Callable[[RunContext], None], Callable[[], object]]]
"""Each stage, and whether it is wanted once the run has come to it."""


def run_pipeline(run: RunContext, test: TestSet | None = None) -> None:
    """Does whatever is left of the run."""
    state = run.state
    if state.finished:
        deliver(run)
        return
    stages = _stages_for_tables(run) if run.plan.target else _stages_for_photos(run)
    stages["contributions"] = partial(_contributions, test=test), lambda: run.plan.contributions
    for name, (stage, wanted) in stages.items():
        if name not in state.stages_done and wanted():
            state.stage = name
            stage(run)
            state.stages_done.append(name)
            run.save()
    _publish(run, test)
    deliver(run)
    write_summary(run.folder.path, state)  # Now with the bytes of the delivery.


def _stages_for_photos(run: RunContext) -> Stages:
    plan, state = run.plan, run.state
    return {
        "census": (census, lambda: True),
        "drift": (tell_of_drift, lambda: state.last_season),
        "first solve": (_first_solve, lambda: plan.solve and plan.rounds and not state.frozen),
        "rounds": (_rounds, lambda: plan.rounds and not state.frozen),
        "last solve": (private_solve if plan.epsilon else _last_solve, lambda: plan.solve),
        "calibration": (_calibrate, lambda: not plan.solve),
        "home": (find_home, lambda: not plan.epsilon),
    }


def _stages_for_tables(run: RunContext) -> Stages:
    return {
        "census": (tables.census, lambda: True),
        "solve": (fit.solve, lambda: True),
        "rounds": (_rounds, lambda: run.plan.network),
        "scoring": (fit.score_network, lambda: run.plan.network),
    }


def _first_solve(run: RunContext) -> None:
    """Leaves a usable model, for the rounds to start from."""

    def solve(farms: list[str]) -> str:
        problem = standardise(run, run.state.model, farms, "training")
        return _calibrated(run, problem.fitted(problem.solve(FAIR, for_rounds=True)), farms, review=False)

    run.state.model = run.membership.retry_on_dropout(solve)
    run.state.first_scores = run.state.scores
    write_atomically(run.folder.path / EARLY_MODEL_FILE, run.model().to_bytes())
    say(f"First model, on held-out photos: {run.state.scores}. It is in {run.folder.path / EARLY_MODEL_FILE}.")


def _rounds(run: RunContext) -> None:
    first, goal = run.state.scores, run.plan.stop_at
    if goal and isinstance(first, Scores) and not run.state.rounds and (first.accuracy or 0) >= goal:
        say(f"Stopping early: the first model has reached {goal:.1%}, so there are no rounds.")
    else:
        rounds(run)
        run.state.after_rounds = run.state.model


def _last_solve(run: RunContext) -> None:
    """Score and calibrate without the held-out examples, and then let the read-out learn from those too."""

    def solve(farms: list[str]) -> str:
        training = standardise(run, run.state.model, farms, "training")
        solution = training.solve(FAIR)
        scored = _calibrated(run, training.fitted(solution), farms)
        run.state.unheld = training.unheld()
        try:
            everything = standardise(run, scored, farms, "all")
            run.state.unheld = everything.unheld()
            if last := anchor(run, run.state.unheld):
                everything = anchored(everything, last)
            return everything.fitted(everything.solve(EXACT, solution))
        except TooFewFarmsError as error:
            if not is_loss(error) or anchor(run, run.state.unheld):
                raise
            say("Keeping the read-out as it was scored, which has not learnt from the held-out photos.")
            return scored

    run.state.model = run.membership.retry_on_dropout(solve)


def _calibrate(run: RunContext) -> None:
    """For a model with no read-out. Its home needs standardised features all the same."""

    def calibrate(farms: list[str]) -> str:
        everything = standardise(run, run.state.model, farms, "all")
        run.state.unheld = everything.unheld()
        return _calibrated(run, everything.version, farms)

    run.state.model = run.membership.retry_on_dropout(calibrate)


def _calibrated(run: RunContext, version: str, farms: list[str], *, review: bool = True) -> str:
    scores, temperature = run.score(version, farms)
    temperature = temperature or (1 / SHARPNESS if run.plan.solve else 1)
    if review and isinstance(scores, Scores) and scores.scored_examples:
        scores.roc, run.state.gain = run.review(version, run.membership.here(farms), temperature)
    run.state.scores = scores
    return run.calibrated(version, temperature)


def _contributions(run: RunContext, test: TestSet | None) -> None:
    from .contributions.stage import contributions  # Importing SciPy would double the time of a small table's run.

    contributions(run, test)


def _publish(run: RunContext, test: TestSet | None) -> None:
    state, noun = run.state, run.plan.noun
    save_model(run.model(), run.folder.path)
    (run.folder.path / EARLY_MODEL_FILE).unlink(missing_ok=True)
    state.test_scores = test.scores(run.model()) if test else None
    if test and state.after_rounds and run.plan.solve and not run.plan.target:
        state.test_scores_after_rounds = test.scores(run.model(state.after_rounds))
    state.finished = True
    write_summary(run.folder.path, state)
    run.save()
    say(
        f"Finished in {duration(state.seconds)}. On held-out {noun}s: {(state.scores or Scores()).describe(noun)}.",
        *state.caveats(),
    )
    if state.test_scores:
        say(f"On the test {noun}s: {state.test_scores.describe(noun)}.")
    say(f"The report is {run.folder.path / REPORT_FILE}.")
