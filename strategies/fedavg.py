"""FedAvg (McMahan et al. 2017), with choosing the weights kept apart from adding up the updates."""

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from logging import WARNING
from typing import Any, Self

import numpy as np
from flwr.common import FitRes, NDArrays, Parameters, Scalar, log, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg

from ..common.arrays import Arrays, Shapes
from ..common.config.plan import Plan
from ..common.errors import reason
from .local import Correction, Training


@dataclass(frozen=True)
class Weighing:
    weights: dict[str, float]
    hard_classes: frozenset[str] = frozenset()


def normalised(values: Mapping[str, float]) -> dict[str, float]:
    total = math.fsum(values.values())
    return {farm: value / total for farm, value in values.items()}


def data_weights(results: Mapping[str, FitRes]) -> dict[str, float]:
    return normalised({farm: result.num_examples for farm, result in results.items()})


def equal_weights(results: Mapping[str, FitRes]) -> dict[str, float]:
    return normalised(dict.fromkeys(results, 1))


def capped(weights: Mapping[str, float], most: float) -> dict[str, float]:
    """For a cap of a half or more, which only one farm can exceed. The others share its excess in proportion."""
    heaviest = max(weights, key=lambda farm: weights[farm])
    if weights[heaviest] <= most or len(weights) == 1:
        return dict(weights)
    rest = math.fsum(weight for farm, weight in weights.items() if farm != heaviest)
    return {farm: most if farm == heaviest else weight * (1 - most) / rest for farm, weight in weights.items()}


class FedAvgStrategy(FedAvg):
    """Takes the arguments of Flower's `FedAvg`.

    A new strategy overrides `weigh` and perhaps `step`, which the server calls, and those of the farm's half. The
    arrays that they get are parameters: batch-norm statistics are always averaged by the weights.
    """

    def __init__(self, **fedavg_arguments: Any) -> None:  # noqa: ANN401
        super().__init__(**fedavg_arguments)
        self.memory: dict[str, float] = {}
        """What the strategy carries from round to round. A checkpoint saves it."""

    @classmethod
    def for_plan(cls, plan: Plan) -> Self:
        return cls()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(accept_failures={self.accept_failures})"

    def weigh(self, server_round: int, results: Mapping[str, FitRes]) -> Weighing:
        """Weights that add up to one, by farm, from examples and metrics alone."""
        return Weighing(data_weights(results))

    def step(self, mean: Arrays, kept: Arrays, turnout: float) -> tuple[Arrays, Arrays]:
        """From the weighed mean of the messages: the model's change, and what the server keeps for the next round.

        `turnout` is the share of all farms that are in the mean.
        """
        return mean, kept

    def message_shapes(self, parameters: Shapes) -> Shapes:
        return parameters

    def kept_on_farm(self, names: Collection[str]) -> list[str]:
        """Arrays that a farm trains on from its own last values, and not from the model's."""
        return []

    def correction(self, control: Arrays, own: Arrays) -> Correction:
        """On a farm, before it trains. `control` is what `step` has added up under that prefix."""
        return Correction()

    def message(self, training: Training, own: Arrays) -> tuple[Arrays, Arrays]:
        """On a farm, after it has trained: what it sends, and what it keeps as `own`."""
        return training.change, own

    def check(self, result: FitRes) -> None:
        """Raises ValueError for a result that cannot be weighed."""
        if result.num_examples <= 0:
            raise ValueError("it reports no examples")

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        updates = self._sound_updates({proxy.cid: result for proxy, result in results})
        if not updates or (not self.accept_failures and (failures or len(updates) < len(results))):
            return None, {}
        kept = {proxy.cid: result for proxy, result in results if proxy.cid in updates}
        weighing = self.weigh(server_round, kept)
        weights = [weighing.weights[farm] for farm in updates]
        average = [_weighted_sum(layers, weights) for layers in zip(*updates.values(), strict=True)]
        metrics: dict[str, Scalar] = {
            "weights": json.dumps(weighing.weights),
            "hard_classes": json.dumps(sorted(weighing.hard_classes)),
        }
        if self.fit_metrics_aggregation_fn:
            metrics |= self.fit_metrics_aggregation_fn([(r.num_examples, r.metrics) for r in kept.values()])
        return ndarrays_to_parameters(average), metrics

    def _sound_updates(self, results: Mapping[str, FitRes]) -> dict[str, NDArrays]:
        """Flower's own FedAvg lets NaN through and broadcasts mismatched shapes."""
        updates = {farm: parameters_to_ndarrays(results[farm].parameters) for farm in sorted(results)}
        shapes = {farm: tuple(array.shape for array in arrays) for farm, arrays in updates.items()}
        usual = Counter(shapes.values()).most_common(1)
        for farm, result in results.items():
            try:
                self.check(result)
                if shapes[farm] != usual[0][0]:
                    raise ValueError("its arrays are not shaped like the others'")
                if not all(np.isfinite(array).all() for array in updates[farm]):
                    raise ValueError("its arrays are not finite")
            except ValueError as error:
                log(WARNING, "Leaving out the update of %s: %r", farm, reason(error))
                del updates[farm]
        return updates


def _weighted_sum(arrays: tuple[np.ndarray, ...], weights: list[float]) -> np.ndarray:
    total = np.zeros(arrays[0].shape)
    for array, weight in zip(arrays, weights, strict=True):
        total += weight * array.astype(np.float64)
    dtype = arrays[0].dtype
    return np.asarray(total if dtype.kind == "f" else np.rint(total), dtype)
