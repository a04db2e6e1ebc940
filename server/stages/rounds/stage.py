"""The rounds: farms train, the strategy weighs them, and their weighed updates are summed."""

import math
import time
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from flwr.common import Code, FitRes, Parameters, Status

from ....common.arrays import Arrays, add_prefix, is_statistic, select_prefix, split_statistics
from ....common.class_names import resolve_aliases, unknown_classes
from ....common.config.plan import Plan
from ....common.errors import BadMessageError, reason
from ....common.io.console import OnProgress, progress, say
from ....common.metrics.scores import Scores
from ....common.model.model import CONTROL
from ....common.model.trainable import trainable_arrays
from ....common.protocol.compression import quantize_with_feedback
from ....common.protocol.requests.rounds import TrainReply, TrainRequest
from ....strategies import FedAvgStrategy, strategy_of
from ....strategies.fedavg import data_weights
from ...aggregation.federation import BadSumError
from ...run import RunContext, Stage
from ...state import RunState
from .assessment import assessed
from .schedule import is_wrecked, learning_rate, reason_to_stop
from .state import Round, RoundsState
from .updates import CombinedUpdate, combined_update

SHORTEST_PATIENCE = 60
# Downloads are quantized this much finer than uploads, since farms download faster than they upload.
FINER = 4
FARMS_SHOWN = 12
STRATEGY = "strategy."
"""How the names begin of those of the stage's arrays that the strategy keeps. The others are error feedback."""


class Rounds(Stage):
    """Trains the model until the plan's rounds are done or one of its reasons to stop holds."""

    name = "rounds"

    def is_wanted(self, run: RunContext) -> bool:
        return run.plan.rounds > 0

    def run(self, run: RunContext) -> None:
        plan = run.plan
        state = run.state
        rounds = state.of(RoundsState)
        first_accuracy = state.scores.accuracy if isinstance(state.scores, Scores) and not rounds.history else None
        if plan.stop_at and (first_accuracy or 0) >= plan.stop_at:
            say(f"Stopping early: the first model has reached {plan.stop_at:.1%}, so there are no rounds.")
            return
        ending = _train(run)
        if plan.batch_norm == "re-estimated" and any(map(is_statistic, trainable_arrays(run.model(), plan.layers))):
            state.model = run.membership.retry_on_dropout(partial(_with_fresh_statistics, run))
        if control := {name: np.empty(0, np.float32) for name in run.model().weights if name.startswith(CONTROL)}:
            state.model = run.patched(state.model, control)
        rounds.model = state.model
        rounds.arrays = {}
        if len(rounds.history) < plan.rounds:
            say(f"Stopping early: {ending}.")

    def summary(self, state: RunState) -> dict[str, Any]:
        rounds = state.of(RoundsState)
        return {"rounds": rounds.history, "before_last_solve": rounds.test_scores}


def _train(run: RunContext) -> str:
    """Do rounds, with a checkpoint after each, and return the reason to stop."""
    plan = run.plan
    history = run.state.of(RoundsState).history
    # Without classes AdaClass has nothing to weigh by.
    strategy = strategy_of(plan) if run.state.classes or plan.strategy != "adaclass" else FedAvgStrategy()
    first = len(history)

    def name_the_next_round() -> None:
        run.state.activity = f"round {min(len(history) + 1, plan.rounds)} of {plan.rounds}"

    with progress("Rounds") as show:

        def on_progress(part_of_round: float) -> None:
            show((len(history) - first + part_of_round) / (plan.rounds - first))

        name_the_next_round()
        while not (ending := reason_to_stop(plan, history)):
            history.append(run.membership.retry_on_dropout(lambda farms: _one_round(run, strategy, farms, on_progress)))
            name_the_next_round()
            run.save()
            say(*_described(history[-1], plan))
    return ending


def _one_round(run: RunContext, strategy: FedAvgStrategy, farms: list[str], on_progress: OnProgress) -> Round:
    """Do the next round with a sample of these farms. The model changes only once nothing more can fail."""
    state = run.state
    rounds = state.of(RoundsState)
    started = time.monotonic()
    traffic = _traffic(run)
    number = len(rounds.history) + 1
    patience = _patience(run)
    sample = _sample(run, farms, number)
    need = min(len(sample), math.ceil(run.plan.fraction * run.membership.quorum))

    requests = _train_requests(run, sample, number, learning_rate(run.plan, number, run.examples(state.members)))
    trained = run.federation.collect(
        requests, partial(_check, run), need=need, patience=patience, on_progress=on_progress
    )
    results = _as_flower_results(trained.value)
    need -= len(trained.farms) - len(results)
    strategy.memory = dict(rounds.strategy_memory)

    outcome = Round(round=number, hard_classes=[])
    failed = trained.failed
    try:
        if len(results) < run.federation.min_farms(results) and not trained.failed:
            raise BadSumError("too few farms have examples to train on")
        assessment = assessed(run, strategy, requests, results, need, patience)
        failed = failed | assessment.failed
        weighing = strategy.weigh(number, assessment.value)
        outcome.hard_classes = sorted(weighing.hard_classes)
        update = combined_update(run, requests, weighing.weights, need, patience)
        change, arrays = _server_step(run, strategy, update)
        candidate = run.patched(state.model, {}, add=change)
        scores, _ = run.task.evaluate(run, candidate, run.membership.here(farms), approximate=True, patience=patience)
    except BadSumError as error:
        say(f"Round {number} has no sound sum: {error}.")
    else:
        variances = (values for name, values in run.model(candidate).weights.items() if name.endswith(".running_var"))
        outcome.kept = all(values.min() > -1e-6 for values in variances) and not is_wrecked(state.scores, scores)
        outcome.weights = update.weights
        outcome = outcome.model_copy(update=scores.model_dump(include={"accuracy", "macro_f1", "rmse"}))
        failed = failed | update.failed
        if outcome.kept:
            state.model = candidate
            state.scores = scores
            rounds.arrays = arrays
            rounds.strategy_memory = strategy.memory
            rounds.last_kept |= dict.fromkeys(update.weights, number)
    outcome.left_out = {farm: reason(error) for farm, error in failed.items()}
    outcome.seconds = round(time.monotonic() - started, 1)
    outcome.bytes_up, outcome.bytes_down = (_traffic(run) - traffic).tolist()
    return outcome


def _sample(run: RunContext, farms: list[str], number: int) -> list[str]:
    """Draw the plan's `fraction` of the farms for a round, the favoured ones more often."""
    favour = run.state.favour
    # The farms whose exponential clocks run out first are a sample weighed by the clocks' rates.
    clocks = np.random.default_rng([run.plan.seed, number]).exponential(size=len(farms))
    order = np.argsort(clocks / [favour.get(farm, 1) for farm in farms])
    size = max(run.federation.min_farms(farms), round(run.plan.fraction * len(farms)))
    return [farms[place] for place in order[:size]]


def _train_requests(run: RunContext, farms: list[str], number: int, rate: float) -> dict[str, TrainRequest]:
    last_kept = run.state.of(RoundsState).last_kept
    cohort = run.federation.seating.roster_of(run.membership.here()).digest
    request = partial(
        TrainRequest, plan=run.plan, model=run.state.model, round=number, learning_rate=rate, round_cohort=cohort
    )
    return {farm: request(last_kept=last_kept.get(farm, 0)) for farm in farms}


def _check(run: RunContext, farm: str, reply: TrainReply) -> None:
    """Raise `BadMessageError` if a farm's reply goes beyond what it said at its handshake."""
    dataset = run.state.members[farm].dataset
    if reply.training_examples > dataset.examples:
        raise BadMessageError(f"it claims {reply.training_examples} training examples of {dataset.examples}")
    named = list(reply.per_class_f1)
    if not set(named) <= set(run.state.classes) or unknown_classes(
        named, resolve_aliases(dataset.classes, run.plan.aliases)
    ):
        raise BadMessageError("it reports F1 for a class that it does not hold")


def _as_flower_results(replies: dict[str, TrainReply]) -> dict[str, FitRes]:
    """Return the replies of the farms that had anything to train on, as strategies take them."""
    return {
        farm: FitRes(Status(Code.OK, ""), Parameters([], ""), reply.training_examples, reply.to_metrics())
        for farm, reply in replies.items()
        if reply.training_examples
    }


def _server_step(run: RunContext, strategy: FedAvgStrategy, update: CombinedUpdate) -> tuple[Arrays, Arrays]:
    """Return the quantized change to the model, and the stage's arrays for the next round."""
    arrays = run.state.of(RoundsState).arrays
    statistics, mean = split_statistics(update.change)
    turnout = len(update.weights) / len(run.state.members)
    change, kept = strategy.step(mean, select_prefix(STRATEGY, arrays), turnout)
    sent, residual = quantize_with_feedback(statistics | change, arrays, run.plan.rounding / FINER)
    return sent, residual | add_prefix(STRATEGY, kept)


def _with_fresh_statistics(run: RunContext, farms: list[str]) -> str:
    """Measure the batch-norm statistics under the shared weights. The farms took theirs under their own."""
    requests = _train_requests(run, farms, len(run.state.of(RoundsState).history) + 1, 0)
    with progress("Measuring batch norm") as on_progress:
        measured = run.federation.collect(requests, partial(_check, run), on_progress=on_progress).value
    weights = data_weights(_as_flower_results(measured))
    change = combined_update(run, requests, weights, len(weights), run.plan.patience).change
    return run.patched(run.state.model, {}, add={name: values.astype(np.float32) for name, values in change.items()})


def _traffic(run: RunContext) -> np.ndarray:
    return np.sum([(member.bytes_up, member.bytes_down) for member in run.state.members.values()], axis=0)


def _patience(run: RunContext) -> float:
    """Give a silent farm about as long as a round takes. One that reports progress gets all the time that it needs."""
    history = run.state.of(RoundsState).history
    usual = median(done.seconds for done in history) if history else 0
    return min(run.plan.patience, max(SHORTEST_PATIENCE, usual))


def _described(done: Round, plan: Plan) -> list[str]:
    score = "" if done.accuracy is None else f", held-out accuracy {done.accuracy:.1%}"
    score += "" if done.rmse is None else f", held-out RMSE {done.rmse:.4g}"
    lines = [f"Round {done.round} of {plan.rounds}: {done.seconds:.0f} s{score}."]
    if done.hard_classes:
        lines.append(f"  Hard classes: {', '.join(done.hard_classes)}")
    if heaviest := sorted(done.weights, key=lambda farm: -done.weights[farm])[:FARMS_SHOWN]:
        weights = ", ".join(f"{farm} {done.weights[farm]:.3f}" for farm in sorted(heaviest))
        more = f", and {len(done.weights) - FARMS_SHOWN} lighter farms" if len(done.weights) > FARMS_SHOWN else ""
        lines.append(f"  Weights: {weights}{more}")
    if not done.kept:
        lines.append("  This round would wreck the model, so the run goes back to the last good one.")
    return lines
