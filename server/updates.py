"""From the farms' updates to one change of the model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..common.arrays import Arrays
from ..common.masks.grid import Term, Terms
from ..common.messages import Sizes, Train, Update
from ..common.model.anatomy import trained_names
from ..strategies.robust import COMBINERS
from .run import Run

SIZE_BOUND, SIZE_STEP = 1000, 1e-12


@dataclass(frozen=True)
class Combined:
    change: Arrays
    weights: dict[str, float]
    """What each farm came to count for."""
    failed: dict[str, Exception]


def combined_update(run: Run, train: Train, weights: dict[str, float], need: int, patience: float) -> Combined:
    plan, model, members = run.plan, run.model(), run.state.members
    shapes = {name: model.weights[name].shape for name in trained_names(model, plan.layers)}
    about: dict[str, Any] = {key: getattr(train, key) for key in ("plan", "model", "round", "learning_rate")}
    details: dict[str, dict[str, Any]] = {
        farm: about | {"weight": w, "last_kept": members[farm].last_kept} for farm, w in weights.items()
    }
    terms, failed = {name: Term(shape, math.inf, 0) for name, shape in shapes.items()}, {}

    if plan.combine != "mean":
        asks = {farm: Update(**details[farm]).model_copy(update={"weight": 1.0}) for farm in weights}
        each = run.federation.collect_arrays(asks, terms, need=max(need, 1), patience=patience)
        change, counted = COMBINERS[plan.combine](each.value, weights, math.ceil(plan.hostile * len(each.farms) - 1e-9))
        for farm in each.farms:
            members[farm].contributed = True
        return Combined(change, counted, each.failed)

    if plan.is_masked:
        size = Term((len(shapes),), SIZE_BOUND, SIZE_STEP)
        asks = {farm: Sizes(**details[farm]) for farm in weights}
        sizes = run.federation.sum(asks, {"typical": size, "largest": size}, need=need, patience=patience)
        terms, failed = _terms(shapes, sizes.value, plan.rounding / len(sizes.farms)), sizes.failed
    asks = {farm: Update(**details[farm]) for farm in weights if farm not in failed}
    total = run.federation.sum(asks, terms, need=need, patience=patience)
    # A farm lost after the weighing leaves a gap, which the others fill in proportion.
    arrived = math.fsum(weights[farm] for farm in total.farms) or 1
    change = {name: values / arrived for name, values in total.value.items()}
    return Combined(change, {farm: weights[farm] / arrived for farm in total.farms}, failed | total.failed)


def _terms(shapes: dict[str, tuple[int, ...]], sizes: Arrays, coarseness: float) -> Terms:
    """One scale for all farms, from the sums of their sizes. The total cannot exceed the sum of their largest."""
    terms = {}
    for name, typical, largest in zip(shapes, sizes["typical"], np.abs(sizes["largest"]) + 1e-10, strict=True):
        # A rounded variance could turn negative.
        bits = 40 if name.endswith(".running_var") else 30 if ".running_" in name or not coarseness else None
        terms[name] = Term(
            shapes[name], largest, largest / 2**bits if bits else max(coarseness * typical, largest / 2**14)
        )
    return terms
