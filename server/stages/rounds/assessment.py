"""What AdaClass needs of the farms' F1 by class, gathered without any farm's own.

Even the federation's F1 would tell: that of a class with one holder is about that farm's share of the examples. So the
server learns only the classes' order, which gives the hard classes, and then one score from each farm.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from flwr.common import FitRes

from ....common.protocol.requests.rounds import ClassOrderRequest, PerformanceRequest, TrainRequest
from ....common.secagg.blinding import is_reached, ranks_in
from ....strategies import AdaClassStrategy, FedAvgStrategy
from ....strategies.adaclass import hard_classes
from ...aggregation.federation import Gathered
from ...run import RunContext


def assessed(
    run: RunContext,
    strategy: FedAvgStrategy,
    trained: Mapping[str, TrainRequest],
    results: dict[str, FitRes],
    need: int,
    patience: float,
) -> Gathered[dict[str, FitRes]]:
    """Add the metrics `hard_classes` and `performance` to the farms' results, if the strategy would else lack F1.

    Args:
        run: The run's context.
        strategy: The one that will weigh the results.
        trained: The request by which each farm trained.
        results: Of the farms that had anything to train on.
        need: The fewest of them that must reply.
        patience: The seconds to wait for a silent farm.
    """
    if run.privacy.shows_classes or not isinstance(strategy, AdaClassStrategy):
        return Gathered(results, list(results), {})
    classes = run.state.classes
    ordering = {farm: ClassOrderRequest(**dict(trained[farm])) for farm in results}
    order = run.federation.sum(ordering, need=need, patience=patience)
    ranked = zip(classes, ranks_in(order.value["order"], len(classes)), is_reached(order.value["held"]), strict=True)
    hard = tuple(sorted(hard_classes({name: float(rank) for name, rank, is_held in ranked if is_held})))
    metrics = {farm: {"hard_classes": json.dumps(hard)} for farm in order.farms}
    failed = order.failed
    if any(request.round > strategy.warmup_rounds for request in trained.values()):
        scarce = tuple(np.flatnonzero(~is_reached(order.value["widely_held"])).tolist())
        request = partial(PerformanceRequest, hard_classes=hard, without=scarce)
        scoring = {farm: request(**dict(trained[farm])) for farm in order.farms}
        scores = run.federation.collect(scoring, need=need, patience=patience)
        metrics = {farm: metrics[farm] | reply.to_metrics() for farm, reply in scores.value.items()}
        failed = failed | scores.failed
    return Gathered({farm: replace(results[farm], metrics=own) for farm, own in metrics.items()}, list(metrics), failed)
