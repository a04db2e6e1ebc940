"""AdaClass: more weight for the farms that do well, above all on the classes that the federation finds hard."""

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
FLOOR = 0.05

_F1_BY_CLASS = TypeAdapter(
    dict[str, Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]], config=ConfigDict(title="per_class_f1")
)


def per_class_f1(result: FitRes) -> dict[str, float]:
    return _F1_BY_CLASS.validate_json(str(result.metrics.get("per_class_f1", "{}")))


def federation_f1(f1: Mapping[str, Mapping[str, float]], shares: Mapping[str, float]) -> dict[str, float]:
    """A class that a farm does not hold counts as 0."""
    classes = {name for scores in f1.values() for name in scores}
    return {name: fsum(shares[farm] * scores.get(name, 0) for farm, scores in f1.items()) for name in classes}


def hard_classes(f1: Mapping[str, float]) -> frozenset[str]:
    """Ties are included, even where floating point has set them a hair apart."""
    cutoff = np.percentile(list(f1.values()), HARD_PERCENTILE) + 1e-12
    return frozenset(name for name, score in f1.items() if score <= cutoff)


def performance(f1: Mapping[str, float], hard: frozenset[str]) -> float:
    overall = fmean(f1.values())
    on_hard = [score for name, score in f1.items() if name in hard]
    return HARD_SHARE * fmean(on_hard) + (1 - HARD_SHARE) * overall if on_hard else overall


class AdaClassStrategy(FedAvgStrategy):
    """Reads `per_class_f1` from each client's fit metrics: a JSON object from class name to F1, for the classes held.

    Beside its own arguments it takes those of Flower's `FedAvg`.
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
        return cls(data_share=plan.data_share)

    def check(self, result: FitRes) -> None:
        super().check(result)
        per_class_f1(result)

    def weigh(self, server_round: int, results: Mapping[str, FitRes]) -> Weighing:
        shares = data_weights(results)
        f1 = {farm: scores for farm, result in results.items() if (scores := per_class_f1(result))}
        if len(f1) < len(results):
            log(WARNING, "AdaClass got no per_class_f1 from %s", sorted(results.keys() - f1.keys()))
        if not f1:
            return Weighing(shares)
        hard = hard_classes(federation_f1(f1, shares))
        if server_round <= self.warmup_rounds:
            return Weighing(shares, hard)

        merit = {farm: performance(scores, hard) for farm, scores in f1.items()}
        best, average = max(merit.values()), fmean(merit.values())
        softmax = normalised({farm: exp((merit.get(farm, average) - best) / self.temperature) for farm in results})
        floor = min(FLOOR, 0.5 / len(results))
        raised = {}
        for farm in results:
            blend = self.data_share * shares[farm] + (1 - self.data_share) * softmax[farm]
            smoothed = self.smoothing * self.memory.get(farm, blend) + (1 - self.smoothing) * blend
            raised[farm] = max(smoothed, floor)
        weights = normalised(raised)
        self.memory |= weights
        return Weighing(weights, hard)
