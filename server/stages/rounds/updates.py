"""From the farms' updates to one change of the model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....common.arrays import Arrays, split_statistics
from ....common.config.plan import Plan
from ....common.model.trainable import trainable_arrays
from ....common.protocol.compression import stays_exact
from ....common.protocol.messages import AboutRound, Sizes, Train, Update
from ....common.secagg.neighbourhood import MAX_WEIGHT
from ....common.secagg.quantization import ArraySpec, ArraySpecs
from ....strategies import strategy_of
from ....strategies.fedavg import capped
from ....strategies.robust import COMBINERS
from ...run import RunContext

SIZE_BOUND, SIZE_STEP = 1000, 1e-12


@dataclass(frozen=True)
class Combined:
    change: Arrays
    weights: dict[str, float]
    """What each farm came to count for."""
    failed: dict[str, Exception]


def combined_update(
    run: RunContext, trained: Mapping[str, Train], weights: dict[str, float], need: int, patience: float
) -> Combined:
    plan, model, members = run.plan, run.model(), run.state.members
    shapes, parameters = split_statistics(
        {name: array.shape for name, array in trainable_arrays(model, plan.layers).items()}
    )
    if not all(ask.only_measures for ask in trained.values()):
        shapes |= strategy_of(plan).message_shapes(parameters)
    shapes, weights = dict(sorted(shapes.items())), capped(weights, MAX_WEIGHT) if plan.is_masked else weights
    details: dict[str, dict[str, Any]] = {
        farm: {key: getattr(trained[farm], key) for key in AboutRound.model_fields} | {"weight": weight}
        for farm, weight in weights.items()
    }
    terms, failed = {name: ArraySpec(shape, math.inf, 0) for name, shape in shapes.items()}, {}

    if plan.combine != "mean":
        asks = {farm: Update(**details[farm]).model_copy(update={"weight": 1.0}) for farm in weights}
        each = run.federation.collect_arrays(asks, terms, need=max(need, 1), patience=patience)
        change, counted = COMBINERS[plan.combine](each.value, weights, math.ceil(plan.hostile * len(each.farms) - 1e-9))
        for farm in each.farms:
            members[farm].contributed = True
        return Combined(change, counted, each.failed)

    if plan.is_masked:
        size = ArraySpec((len(shapes),), SIZE_BOUND, SIZE_STEP)
        asks = {farm: Sizes(**details[farm]) for farm in weights}
        sizes = run.federation.sum(asks, {"typical": size, "largest": size}, need=need, patience=patience)
        terms, failed = _terms(shapes, sizes.value, plan, len(sizes.farms)), sizes.failed
    asks = {farm: Update(**details[farm]) for farm in weights if farm not in failed}
    total = run.federation.sum(asks, terms, need=need, patience=patience)
    # A farm lost after the weighing leaves a gap, which the others fill in proportion.
    arrived = math.fsum(weights[farm] for farm in total.farms) or 1
    change = {name: values / arrived for name, values in total.value.items()}
    return Combined(change, {farm: weights[farm] / arrived for farm in total.farms}, failed | total.failed)


def _terms(shapes: dict[str, tuple[int, ...]], sizes: Arrays, plan: Plan, farms: int) -> ArraySpecs:
    """One scale for all farms, from the sums of their sizes. The total cannot exceed the sum of their largest."""
    terms = {}
    # With a hair to spare, since farms divide in float32.
    bounds = np.abs(sizes["largest"]) * (1 + 1e-6) + 1e-10
    for name, typical, largest in zip(shapes, sizes["typical"], bounds, strict=True):
        if stays_exact(name, shapes[name]) or not (plan.rounding or plan.uploads == "8-bit"):
            step = largest / 2 ** (40 if name.endswith(".running_var") else 30)
        elif plan.uploads == "8-bit":
            # Each farm's rounding takes half a level of the room. With very many farms a second byte is needed.
            step = largest / max(126 - farms / 2, 64)
        else:
            step = max(plan.rounding / farms * typical, largest / 2**14)
        terms[name] = ArraySpec(shapes[name], largest, step)
    return terms
