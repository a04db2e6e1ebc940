"""How fast the rounds learn, when they end, and which of them are undone."""

import math

import numpy as np

from ....common.config.plan import Plan
from ....common.metrics.scores import RegressionScores, Scores
from .state import Round

FULL_RATE_EXAMPLES = 1000
WRECKED_BELOW = 0.7


def learning_rate(plan: Plan, server_round: int, examples: int) -> float:
    """Return a round's learning rate, by the plan's schedule and the number of examples among all farms."""
    if plan.schedule == "step":
        return plan.learning_rate * (0.5 if server_round == 1 else 0.5 ** ((server_round - 1) // 6))
    # More examples mean more steps, and at the full rate those memorise wrong labels.
    peak = plan.learning_rate * min(1, math.sqrt(FULL_RATE_EXAMPLES / examples))
    return peak * (1 + math.cos(math.pi * (server_round - 1) / plan.rounds)) / 2


def reason_to_stop(plan: Plan, done: list[Round]) -> str | None:
    """Say why no more rounds should follow those that are done, if none should."""
    # For a number, a lower error counts as a higher accuracy.
    accuracies = [(1 / past.rmse if past.rmse else past.accuracy or 0) if past.kept else 0 for past in done]
    if len(done) >= plan.rounds:
        return "every round is done"
    if plan.stop_at and done and not done[-1].rmse and accuracies[-1] >= plan.stop_at:
        return f"the held-out accuracy has reached {plan.stop_at:.1%}"
    if plan.plateau and any(accuracies) and len(done) - 1 - np.argmax(accuracies) >= plan.plateau:
        return "the held-out accuracy has reached a plateau"
    return None


def is_wrecked(last_good: Scores | RegressionScores | None, after: Scores | RegressionScores) -> bool:
    """Tell whether a round has doubled the error, or lowered the accuracy both deeply and by four standard errors."""
    match last_good, after:
        case RegressionScores(rmse=float(before)), RegressionScores(rmse=float(now)):
            return now > 2 * before > 0
        case Scores(accuracy=float(before)), Scores(accuracy=float(now)):
            return now < WRECKED_BELOW * before and before - now > 2 / math.sqrt(after.scored_examples)
    return False
