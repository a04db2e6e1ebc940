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
    """A round's aggregation weights by farm, and the classes that the strategy found hard."""

    weights: dict[str, float]
    hard_classes: frozenset[str] = frozenset()


def normalised(values: Mapping[str, float]) -> dict[str, float]:
    """Return the values scaled to add up to one."""
    total = math.fsum(values.values())
    return {farm: value / total for farm, value in values.items()}


def data_weights(results: Mapping[str, FitRes]) -> dict[str, float]:
    """Return each farm's share of all the examples."""
    return normalised({farm: result.num_examples for farm, result in results.items()})


def equal_weights(results: Mapping[str, FitRes]) -> dict[str, float]:
    """Return the same weight for every farm."""
    return normalised(dict.fromkeys(results, 1))


def capped(weights: Mapping[str, float], cap: float) -> dict[str, float]:
    """Return the weights with none above `cap`. The other farms share the excess in proportion.

    Args:
        weights: Weights that add up to one, by farm.
        cap: A half or more, so that only one farm can exceed it.
    """
    heaviest = max(weights, key=lambda farm: weights[farm])
    if weights[heaviest] <= cap or len(weights) == 1:
        return dict(weights)
    rest = math.fsum(weight for farm, weight in weights.items() if farm != heaviest)
    return {farm: cap if farm == heaviest else weight * (1 - cap) / rest for farm, weight in weights.items()}


class FedAvgStrategy(FedAvg):
    """Averages the farms' updates by their numbers of examples, and is the base of every other strategy.

    A new strategy overrides `weigh` and perhaps `step`, which the server calls, and `correction` and `message`, which a
    farm calls. The arrays that they get are parameters: batch-norm statistics are always averaged by the weights.

    Args:
        fedavg_arguments: The arguments of Flower's `FedAvg`.
    """

    def __init__(self, **fedavg_arguments: Any) -> None:  # noqa: ANN401
        super().__init__(**fedavg_arguments)
        self.memory: dict[str, float] = {}
        """What the strategy carries from round to round. A checkpoint saves it."""

    @classmethod
    def for_plan(cls, plan: Plan) -> Self:
        """Return the strategy with the settings that a plan gives it."""
        return cls()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(accept_failures={self.accept_failures})"

    def weigh(self, server_round: int, results: Mapping[str, FitRes]) -> Weighing:
        """Return the farms' weights, which add up to one.

        Args:
            server_round: The round's number, from 1.
            results: Each farm's number of examples and metrics. Secure aggregation hides its update.
        """
        return Weighing(data_weights(results))

    def step(self, mean: Arrays, kept: Arrays, turnout: float) -> tuple[Arrays, Arrays]:
        """Return the model's change, and the arrays that the server keeps for the next round.

        Args:
            mean: The weighted mean of the farms' messages.
            kept: What the last round's step kept. It is empty at first.
            turnout: The share of all farms that are in the mean.
        """
        return mean, kept

    def message_shapes(self, parameters: Shapes) -> Shapes:
        """Return the shapes of the arrays in a farm's message, given those of the trained parameters."""
        return parameters

    def kept_on_farm(self, names: Collection[str]) -> list[str]:
        """Return the names of the arrays that a farm trains on from its own last values, and not from the model's."""
        return []

    def correction(self, control: Arrays, own: Arrays) -> Correction:
        """Return what a farm adds to its gradients in this round. It is called before local training.

        Args:
            control: The server's control variate: what `step` has added up under the `CONTROL` prefix.
            own: What `message` kept on this farm in its last round. It is empty at first.
        """
        return Correction()

    def message(self, training: Training, own: Arrays) -> tuple[Arrays, Arrays]:
        """Return what a farm sends after local training, and what it keeps as the next round's `own`.

        Args:
            training: The outcome of this round's local training.
            own: What this method kept in the farm's last round. It is empty at first.
        """
        return training.change, own

    def check(self, result: FitRes) -> None:
        """Raise a ValueError for a result that cannot be weighed."""
        if result.num_examples <= 0:
            raise ValueError("it reports no examples")

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        """Return the weighted mean of the valid updates and the round's metrics, for a Flower app of the user's own."""
        updates = self._valid_updates({proxy.cid: result for proxy, result in results})
        if not updates or (not self.accept_failures and (failures or len(updates) < len(results))):
            return None, {}
        accepted = {proxy.cid: result for proxy, result in results if proxy.cid in updates}
        weighing = self.weigh(server_round, accepted)
        weights = [weighing.weights[farm] for farm in updates]
        average = [_weighted_sum(layers, weights) for layers in zip(*updates.values(), strict=True)]
        metrics: dict[str, Scalar] = {
            "weights": json.dumps(weighing.weights),
            "hard_classes": json.dumps(sorted(weighing.hard_classes)),
        }
        if self.fit_metrics_aggregation_fn:
            metrics |= self.fit_metrics_aggregation_fn([(r.num_examples, r.metrics) for r in accepted.values()])
        return ndarrays_to_parameters(average), metrics

    def _valid_updates(self, results: Mapping[str, FitRes]) -> dict[str, NDArrays]:
        """Return the updates that pass `check`, are finite, and are shaped like most.

        Flower's own FedAvg lets NaN through and broadcasts mismatched shapes.
        """
        updates = {farm: parameters_to_ndarrays(results[farm].parameters) for farm in sorted(results)}
        shapes = {farm: tuple(array.shape for array in arrays) for farm, arrays in updates.items()}
        commonest = Counter(shapes.values()).most_common(1)
        for farm, result in results.items():
            try:
                self.check(result)
                if shapes[farm] != commonest[0][0]:
                    raise ValueError("its arrays are not shaped like the others'")
                if not all(np.isfinite(array).all() for array in updates[farm]):
                    raise ValueError("its arrays are not finite")
            except ValueError as error:
                log(WARNING, "Leaving out the update of %s: %r", farm, reason(error))
                del updates[farm]
        return updates


def _weighted_sum(arrays: tuple[np.ndarray, ...], weights: list[float]) -> np.ndarray:
    """Return the weighted sum of the arrays in their own type. It is taken in double precision."""
    total = np.zeros(arrays[0].shape)
    for array, weight in zip(arrays, weights, strict=True):
        total += weight * array.astype(np.float64)
    dtype = arrays[0].dtype
    return np.asarray(total if dtype.kind == "f" else np.rint(total), dtype)
