"""AdaClass, which gives more weight to the farms that do well, above all on the classes that are hard for all."""

import json
from collections.abc import Mapping
from logging import WARNING
from math import exp, fsum
from statistics import fmean
from typing import Annotated, Any, Self

import numpy as np
from flwr.common import FitRes, log
from pydantic import ConfigDict, Field, TypeAdapter

from ..common.config.plan import Plan
from .fedavg import FedAvgStrategy, Weighing, data_weights, normalised

HARD_PERCENTILE = 25
HARD_SHARE = 0.4
MIN_WEIGHT = 0.05

_F1_BY_CLASS = TypeAdapter(
    dict[str, Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]], config=ConfigDict(title="per_class_f1")
)


def per_class_f1(result: FitRes) -> dict[str, float]:
    """Return the F1 by class that a farm reports, or raise a ValueError if it is malformed."""
    return _F1_BY_CLASS.validate_json(str(result.metrics.get("per_class_f1", "{}")))


def federation_f1(f1: Mapping[str, Mapping[str, float]], shares: Mapping[str, float]) -> dict[str, float]:
    """Return each class's F1 as a weighted mean over the farms. A class that a farm does not hold counts as 0.

    Args:
        f1: Each farm's F1 by class.
        shares: Each farm's share of the examples.
    """
    classes = {name for scores in f1.values() for name in scores}
    return {name: fsum(shares[farm] * scores.get(name, 0) for farm, scores in f1.items()) for name in classes}


def hard_classes(f1: Mapping[str, float]) -> frozenset[str]:
    """Return the classes whose F1 is in the lowest quarter.

    Ties are included, even where floating point has set them a hair apart.
    """
    if not f1:
        return frozenset()
    cutoff = np.percentile(list(f1.values()), HARD_PERCENTILE) + 1e-12
    return frozenset(name for name, score in f1.items() if score <= cutoff)


def performance(f1: Mapping[str, float], hard: frozenset[str]) -> float:
    """Return a farm's score: its mean F1, blended with its mean F1 on the hard classes if it holds any."""
    overall = fmean(f1.values())
    on_hard = [score for name, score in f1.items() if name in hard]
    return HARD_SHARE * fmean(on_hard) + (1 - HARD_SHARE) * overall if on_hard else overall


def _assessment(results: Mapping[str, FitRes], shares: Mapping[str, float]) -> tuple[frozenset[str], dict[str, float]]:
    """Return the hard classes, and the score of each farm that has one."""
    if agreed := next((result.metrics.get("hard_classes") for result in results.values()), None):
        told = {farm: json.loads(str(result.metrics.get("performance", "null"))) for farm, result in results.items()}
        return frozenset(json.loads(str(agreed))), {farm: score for farm, score in told.items() if score is not None}
    f1 = {farm: scores for farm, result in results.items() if (scores := per_class_f1(result))}
    if len(f1) < len(results):
        log(WARNING, "AdaClass got no per_class_f1 from %s", sorted(results.keys() - f1.keys()))
    hard = hard_classes(federation_f1(f1, shares))
    return hard, {farm: performance(scores, hard) for farm, scores in f1.items()}


class AdaClassStrategy(FedAvgStrategy):
    """Weighs each farm by its size and by its F1, above all on the hard classes.

    It reads `per_class_f1` from each client's fit metrics: a JSON object from class name to F1, for the classes held.
    Where that metric is masked, farmfed's server replaces it with `hard_classes` and each farm's `performance`.

    Args:
        warmup_rounds: How many rounds at the start are weighed by size alone.
        temperature: The temperature of the softmax over the farms' scores. Lower favours the best farms more.
        data_share: The part of a weight that goes by size. The rest goes by that softmax.
        smoothing: The part of a weight that is carried over from the farm's last round.
        fedavg_arguments: The arguments of Flower's `FedAvg`.
    """

    def __init__(
        self,
        *,
        warmup_rounds: int = 3,
        temperature: float = 0.5,
        data_share: float = 0.7,
        smoothing: float = 0.5,
        **fedavg_arguments: Any,  # noqa: ANN401
    ) -> None:
        if warmup_rounds < 0 or temperature <= 0 or not 0 <= data_share <= 1 or not 0 <= smoothing <= 1:
            raise ValueError("AdaClass needs warmup_rounds >= 0, temperature > 0, data_share and smoothing in [0, 1]")
        super().__init__(**fedavg_arguments)
        self.warmup_rounds = warmup_rounds
        self.temperature = temperature
        self.data_share = data_share
        self.smoothing = smoothing

    @classmethod
    def for_plan(cls, plan: Plan) -> Self:
        """Return the strategy with the plan's `data_share`."""
        return cls(data_share=plan.data_share)

    def check(self, result: FitRes) -> None:
        """Raise a ValueError for a result without examples, or with a malformed `per_class_f1`."""
        super().check(result)
        per_class_f1(result)

    def weigh(self, server_round: int, results: Mapping[str, FitRes]) -> Weighing:
        """Return the farms' weights and the hard classes. A farm that reports no F1 gets the others' mean score."""
        shares = data_weights(results)
        hard, performances = _assessment(results, shares)
        if not performances or server_round <= self.warmup_rounds:
            return Weighing(shares, hard)

        best = max(performances.values())
        average = fmean(performances.values())
        softmax = normalised(
            {farm: exp((performances.get(farm, average) - best) / self.temperature) for farm in results}
        )
        floor = min(MIN_WEIGHT, 0.5 / len(results))
        floored = {}
        for farm in results:
            blend = self.data_share * shares[farm] + (1 - self.data_share) * softmax[farm]
            smoothed = self.smoothing * self.memory.get(farm, blend) + (1 - self.smoothing) * blend
            floored[farm] = max(smoothed, floor)
        weights = normalised(floored)
        self.memory |= weights
        return Weighing(weights, hard)
