"""Scoring a classifier on the farms' held-out examples."""

from collections.abc import Sequence

from ...common.metrics.calibration import best_temperature
from ...common.metrics.scores import scores_from
from ...common.protocol.requests.scoring import ScoreRequest
from ..run import Evaluation, RunContext


def evaluate_classifier(
    run: RunContext, version: str, farms: Sequence[str], *, approximate: bool, patience: float | None
) -> Evaluation:
    """Do as `ServerTask.evaluate` says, for a model that predicts classes."""
    request = ScoreRequest(plan=run.plan, model=version, approximate=approximate)
    total = run.federation.sum(dict.fromkeys(farms, request), need=1, patience=patience).value
    scores = scores_from(total["confusion"], run.model(version).card.classes)
    scored = scores.scored_examples
    return Evaluation(scores, best_temperature(total["losses"], scored) if scored else None)
