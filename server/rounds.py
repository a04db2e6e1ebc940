"""The rounds: farms train, the strategy weighs them, and their weighed updates are summed."""

import math
import time
from dataclasses import replace
from statistics import median

import numpy as np
from flwr.common import FitRes

from ..common.arrays import round_with_carry
from ..common.classes import unaliased, unknown_classes
from ..common.console import Report, progress, say
from ..common.errors import BadMessageError, reason
from ..common.masks.circle import HEAVIEST
from ..common.messages import Train
from ..common.metrics import Scores
from ..common.plan import Plan
from ..strategies import STRATEGIES, FedAvgStrategy
from ..strategies.adaclass import per_class_f1
from ..strategies.fedavg import capped
from .checkpoint import Round
from .federation import BadSumError
from .run import Run
from .updates import combined_update

SHORTEST_PATIENCE = 60
# What the server sends is rounded this much finer than what it receives, since farms download faster than they upload.
FINER = 4
FULL_RATE_EXAMPLES = 1000
WRECKED_BELOW = 0.7
FARMS_SHOWN = 12


def rounds(run: Run) -> None:
    plan, state = run.plan, run.state
    strategy = STRATEGIES[plan.strategy]()
    first = len(state.rounds)
    with progress("Rounds") as show:

        def report(part_of_round: float) -> None:
            show((len(state.rounds) - first + part_of_round) / (plan.rounds - first))

        while not (ending := reason_to_stop(plan, state.rounds)):
            run.membership.persevere(lambda farms: _one_round(run, strategy, farms, report))
            run.save()
            say(*_described(state.rounds[-1], plan))
    state.carry = {}
    if len(state.rounds) < plan.rounds:
        say(f"Stopping early: {ending}.")


def learning_rate(plan: Plan, server_round: int, examples: int) -> float:
    if plan.schedule == "step":
        return plan.learning_rate * (0.5 if server_round == 1 else 0.5 ** ((server_round - 1) // 6))
    # More examples mean more steps, and at the full rate those memorise wrong labels.
    peak = plan.learning_rate * min(1, math.sqrt(FULL_RATE_EXAMPLES / examples))
    return peak * (1 + math.cos(math.pi * (server_round - 1) / plan.rounds)) / 2


def reason_to_stop(plan: Plan, done: list[Round]) -> str | None:
    accuracies = [one.accuracy if one.kept and one.accuracy else 0 for one in done]
    if len(done) >= plan.rounds:
        return "every round is done"
    if plan.stop_at and done and accuracies[-1] >= plan.stop_at:
        return f"the held-out accuracy has reached {plan.stop_at:.1%}"
    if plan.plateau and any(accuracies) and len(done) - 1 - np.argmax(accuracies) >= plan.plateau:
        return "the held-out accuracy has reached a plateau"
    return None


def is_wrecked(last_good: Scores | None, after: Scores) -> bool:
    """A fall that is both deep and, at over four standard errors, no accident of a small sample."""
    if last_good is None or (before := last_good.accuracy) is None or after.accuracy is None:
        return False
    return after.accuracy < WRECKED_BELOW * before and before - after.accuracy > 2 / math.sqrt(after.scored_examples)


def _one_round(run: Run, strategy: FedAvgStrategy, farms: list[str], report: Report) -> None:
    """Changes the run's state only once nothing more can fail."""
    plan, state, started = run.plan, run.state, time.monotonic()
    number, classes, patience = len(state.rounds) + 1, run.model().card.classes, _patience(run)
    drawn = np.random.default_rng([plan.seed, number]).permutation(len(farms))
    sample = [farms[place] for place in drawn[: max(run.federation.fewest(farms), round(plan.fraction * len(farms)))]]
    need = min(len(sample), math.ceil(plan.fraction * run.membership.quorum))

    def checked(farm: str, reply: FitRes) -> FitRes:
        holdings = state.members[farm].holdings
        if not 0 <= reply.num_examples <= holdings.examples:
            raise BadMessageError(f"it claims {reply.num_examples} training examples of {holdings.examples}")
        named = list(per_class_f1(reply))
        if not set(named) <= set(classes) or unknown_classes(named, unaliased(holdings.classes, plan.aliases)):
            raise BadMessageError("it reports F1 for a class that it does not hold")
        return reply

    rate = learning_rate(plan, number, sum(member.holdings.examples for member in state.members.values()))
    train = Train(plan=plan, model=state.model, round=number, learning_rate=rate)
    trained = run.federation.collect(train, sample, checked, need=need, patience=patience, report=report)
    results = {farm: reply for farm, reply in trained.value.items() if reply.num_examples}
    strategy.memory = dict(state.strategy_memory)
    weighing = strategy.weigh(number, results)

    if weighing.weights and plan.is_masked:
        weighing = replace(weighing, weights=capped(weighing.weights, HEAVIEST))
    outcome = Round(round=number, hard_classes=sorted(weighing.hard_classes))
    try:
        if len(results) < run.federation.fewest(results) and not trained.failed:
            raise BadSumError("too few farms have photos to train on")
        updates = combined_update(run, train, weighing.weights, need - (len(trained.farms) - len(results)), patience)
        sent, carry = round_with_carry(updates.change, state.carry, plan.rounding / FINER)
        candidate = run.patched(state.model, {}, add=sent)
        scores, _ = run.score(candidate, [f for f in farms if not state.members[f].away], hasty=True, patience=patience)
    except BadSumError as error:
        say(f"Round {number} has no sound sum: {error}.")
        failed = trained.failed
    else:
        variances = (values for name, values in run.model(candidate).weights.items() if name.endswith(".running_var"))
        outcome.kept = all(values.min() > -1e-6 for values in variances) and not is_wrecked(state.scores, scores)
        outcome.weights, outcome.accuracy, failed = updates.weights, scores.accuracy, trained.failed | updates.failed
        if outcome.kept:
            state.model, state.carry, state.scores = candidate, carry, scores
            state.strategy_memory = strategy.memory
            for farm in updates.weights:
                state.members[farm].last_kept = number
    outcome.left_out = {farm: reason(error) for farm, error in failed.items()}
    outcome.seconds = round(time.monotonic() - started, 1)
    state.rounds.append(outcome)


def _patience(run: Run) -> float:
    """A silent farm gets about as long as a round takes. One that reports progress gets all the time it needs."""
    usual = median(one.seconds for one in run.state.rounds) if run.state.rounds else 0
    return min(run.plan.patience, max(SHORTEST_PATIENCE, usual))


def _described(done: Round, plan: Plan) -> list[str]:
    score = "" if done.accuracy is None else f", held-out accuracy {done.accuracy:.1%}"
    heaviest = sorted(done.weights, key=lambda farm: -done.weights[farm])[:FARMS_SHOWN]
    weights = ", ".join(f"{farm} {done.weights[farm]:.3f}" for farm in sorted(heaviest))
    more = f", and {len(done.weights) - FARMS_SHOWN} lighter farms" if len(done.weights) > FARMS_SHOWN else ""
    return [
        f"Round {done.round} of {plan.rounds}: {done.seconds:.0f} s{score}.",
        *([f"  Hard classes: {', '.join(done.hard_classes)}"] if done.hard_classes else []),
        *([f"  Weights: {weights}{more}"] if weights else []),
        *([] if done.kept else ["  This round would wreck the model, so the run goes back to the last good one."]),
    ]
