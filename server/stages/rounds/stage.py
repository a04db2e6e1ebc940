"""The rounds: farms train, the strategy weighs them, and their weighed updates are summed."""

import math
import time
from functools import partial
from statistics import median

import numpy as np
from flwr.common import FitRes

from ....common.arrays import Arrays, add_prefix, is_statistic, select_prefix, split_statistics
from ....common.class_names import unaliased, unknown_classes
from ....common.config.plan import Plan
from ....common.errors import BadMessageError, reason
from ....common.io.console import OnProgress, progress, say
from ....common.model.model import CONTROL
from ....common.model.trainable import trainable_arrays
from ....common.protocol.compression import quantize_with_feedback
from ....common.protocol.messages import Train
from ....strategies import FedAvgStrategy, strategy_of
from ....strategies.adaclass import per_class_f1
from ....strategies.fedavg import data_weights
from ...aggregation.federation import BadSumError
from ...run import RunContext
from ...state import Round
from .schedule import is_wrecked, learning_rate, reason_to_stop
from .updates import Combined, combined_update

SHORTEST_PATIENCE = 60
# What the server sends is rounded this much finer than what it receives, since farms download faster than they upload.
FINER = 4
FARMS_SHOWN = 12
KEPT = "strategy."


def rounds(run: RunContext) -> None:
    plan, state = run.plan, run.state
    # Without classes AdaClass has nothing to weigh by.
    strategy = strategy_of(plan) if state.classes or plan.strategy != "adaclass" else FedAvgStrategy()
    first = len(state.rounds)
    with progress("Rounds") as show:

        def on_progress(part_of_round: float) -> None:
            show((len(state.rounds) - first + part_of_round) / (plan.rounds - first))

        while not (ending := reason_to_stop(plan, state.rounds)):
            run.membership.retry_on_dropout(lambda farms: _one_round(run, strategy, farms, on_progress))
            run.save()
            say(*_described(state.rounds[-1], plan))
    if plan.batch_norm == "re-estimated" and any(map(is_statistic, trainable_arrays(run.model(), plan.layers))):
        state.model = run.membership.retry_on_dropout(lambda farms: _with_fresh_statistics(run, farms))
    if control := {name: np.empty(0, np.float32) for name in run.model().weights if name.startswith(CONTROL)}:
        state.model = run.patched(state.model, control)
    state.carry = {}
    if len(state.rounds) < plan.rounds:
        say(f"Stopping early: {ending}.")


def _one_round(run: RunContext, strategy: FedAvgStrategy, farms: list[str], on_progress: OnProgress) -> None:
    """Changes the run's state only once nothing more can fail."""
    plan, state, started = run.plan, run.state, time.monotonic()
    number, patience, traffic = len(state.rounds) + 1, _patience(run), _traffic(run)
    # Those whose clocks run out first are a sample weighed by the clocks' rates.
    clocks = np.random.default_rng([plan.seed, number]).exponential(size=len(farms))
    drawn = np.argsort(clocks / [state.favour.get(farm, 1) for farm in farms])
    sample = [farms[place] for place in drawn[: max(run.federation.fewest(farms), round(plan.fraction * len(farms)))]]
    need = min(len(sample), math.ceil(plan.fraction * run.membership.quorum))

    rate = learning_rate(plan, number, sum(member.holdings.examples for member in state.members.values()))
    asks = _asks(run, sample, number, rate)
    trained = run.federation.collect(
        asks.__getitem__, sample, partial(_checked, run), need=need, patience=patience, on_progress=on_progress
    )
    results = {farm: reply for farm, reply in trained.value.items() if reply.num_examples}
    strategy.memory = dict(state.strategy_memory)
    weighing = strategy.weigh(number, results)

    outcome = Round(round=number, hard_classes=sorted(weighing.hard_classes))
    try:
        if len(results) < run.federation.fewest(results) and not trained.failed:
            raise BadSumError("too few farms have examples to train on")
        updates = combined_update(run, asks, weighing.weights, need - (len(trained.farms) - len(results)), patience)
        sent, carry = _stepped(run, strategy, updates)
        candidate = run.patched(state.model, {}, add=sent)
        scores, _ = run.score(candidate, run.membership.here(farms), hasty=True, patience=patience)
    except BadSumError as error:
        say(f"Round {number} has no sound sum: {error}.")
        failed = trained.failed
    else:
        variances = (values for name, values in run.model(candidate).weights.items() if name.endswith(".running_var"))
        outcome.kept = all(values.min() > -1e-6 for values in variances) and not is_wrecked(state.scores, scores)
        outcome.weights, failed = updates.weights, trained.failed | updates.failed
        outcome = outcome.model_copy(update=scores.model_dump(include={"accuracy", "macro_f1", "rmse"}))
        if outcome.kept:
            state.model, state.carry, state.scores = candidate, carry, scores
            state.strategy_memory = strategy.memory
            for farm in updates.weights:
                state.members[farm].last_kept = number
    outcome.left_out = {farm: reason(error) for farm, error in failed.items()}
    outcome.seconds = round(time.monotonic() - started, 1)
    outcome.bytes_up, outcome.bytes_down = (_traffic(run) - traffic).tolist()
    state.rounds.append(outcome)


def _asks(run: RunContext, farms: list[str], number: int, rate: float) -> dict[str, Train]:
    about = {"plan": run.plan, "model": run.state.model, "round": number, "learning_rate": rate}
    return {farm: Train(**about, last_kept=run.state.members[farm].last_kept) for farm in farms}


def _checked(run: RunContext, farm: str, reply: FitRes) -> FitRes:
    holdings, named = run.state.members[farm].holdings, list(per_class_f1(reply))
    if not 0 <= reply.num_examples <= holdings.examples:
        raise BadMessageError(f"it claims {reply.num_examples} training examples of {holdings.examples}")
    if not set(named) <= set(run.state.classes) or unknown_classes(
        named, unaliased(holdings.classes, run.plan.aliases)
    ):
        raise BadMessageError("it reports F1 for a class that it does not hold")
    return reply


def _stepped(run: RunContext, strategy: FedAvgStrategy, updates: Combined) -> tuple[Arrays, Arrays]:
    """What is added to the model, and what the server carries into the next round."""
    state = run.state
    statistics, mean = split_statistics(updates.change)
    change, kept = strategy.step(mean, select_prefix(KEPT, state.carry), len(updates.weights) / len(state.members))
    sent, owed = quantize_with_feedback(statistics | change, state.carry, run.plan.rounding / FINER)
    return sent, owed | add_prefix(KEPT, kept)


def _with_fresh_statistics(run: RunContext, farms: list[str]) -> str:
    """The farms' statistics were measured under their own weights, and are now measured under the shared ones."""
    asks = _asks(run, farms, len(run.state.rounds) + 1, 0)
    with progress("Measuring batch norm") as on_progress:
        measured = run.federation.collect(
            asks.__getitem__, farms, partial(_checked, run), on_progress=on_progress
        ).value
    weights = data_weights({farm: reply for farm, reply in measured.items() if reply.num_examples})
    change = combined_update(run, asks, weights, len(weights), run.plan.patience).change
    return run.patched(run.state.model, {}, add={name: values.astype(np.float32) for name, values in change.items()})


def _traffic(run: RunContext) -> np.ndarray:
    return np.sum([(member.bytes_up, member.bytes_down) for member in run.state.members.values()], axis=0)


def _patience(run: RunContext) -> float:
    """A silent farm gets about as long as a round takes. One that reports progress gets all the time it needs."""
    usual = median(one.seconds for one in run.state.rounds) if run.state.rounds else 0
    return min(run.plan.patience, max(SHORTEST_PATIENCE, usual))


def _described(done: Round, plan: Plan) -> list[str]:
    score = "" if done.accuracy is None else f", held-out accuracy {done.accuracy:.1%}"
    score += "" if done.rmse is None else f", held-out RMSE {done.rmse:.4g}"
    heaviest = sorted(done.weights, key=lambda farm: -done.weights[farm])[:FARMS_SHOWN]
    weights = ", ".join(f"{farm} {done.weights[farm]:.3f}" for farm in sorted(heaviest))
    more = f", and {len(done.weights) - FARMS_SHOWN} lighter farms" if len(done.weights) > FARMS_SHOWN else ""
    return [
        f"Round {done.round} of {plan.rounds}: {done.seconds:.0f} s{score}.",
        *([f"  Hard classes: {', '.join(done.hard_classes)}"] if done.hard_classes else []),
        *([f"  Weights: {weights}{more}"] if weights else []),
        *([] if done.kept else ["  This round would wreck the model, so the run goes back to the last good one."]),
    ]
