"""From the farms' updates to one change of the model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from ....common.arrays import Arrays, Shapes, split_statistics
from ....common.config.plan import Plan
from ....common.model.trainable import trainable_arrays
from ....common.protocol.compression import stays_exact
from ....common.protocol.requests.rounds import MarkRequest, TrainRequest, UpdateRequest, UpdateSizesRequest
from ....common.protocol.specs import ArraySpec, ArraySpecs
from ....common.secagg.opening import LIGHTEST
from ....strategies import strategy_of
from ....strategies.fedavg import capped, normalised
from ....strategies.robust import ROBUST_AGGREGATORS
from ...run import RunContext
from .state import RoundsState


@dataclass(frozen=True)
class CombinedUpdate:
    """The farms' messages of one round, as one."""

    change: Arrays
    weights: dict[str, float]
    """What each farm came to count for."""
    failed: dict[str, Exception]


def combined_update(
    run: RunContext, trained: Mapping[str, TrainRequest], weights: dict[str, float], need: int, patience: float
) -> CombinedUpdate:
    """Fetch the farms' updates, and combine them by their weighed mean or by the plan's robust rule.

    Args:
        run: The run's context.
        trained: The request by which each farm trained.
        weights: The strategy's, for the farms whose updates are wanted.
        need: The fewest farms that must send theirs.
        patience: The seconds to wait for a silent farm.
    """
    plan = run.plan
    shapes = _message_shapes(run, trained)
    specs: ArraySpecs = {name: ArraySpec(shape, math.inf, 0) for name, shape in shapes.items()}
    if run.privacy.is_masked:
        # Under the cap, even farms that trust the server need a second.
        weights = _lifted(weights, max(run.federation.min_farms(weights), 2))
    weights = capped(weights, run.privacy.max_weight)
    on_part = partial(_count_if_idle, run.state.of(RoundsState))

    if plan.combine != "mean":
        requests = {farm: UpdateRequest(**dict(trained[farm]), weight=1, specs=specs) for farm in weights}
        parts = run.federation.collect_parts(requests, need=max(need, 1), patience=patience, on_part=on_part)
        hostile = math.ceil(plan.hostile * len(parts.farms) - 1e-9)
        change, counted = ROBUST_AGGREGATORS[plan.combine](parts.value, weights, hostile)
        return CombinedUpdate(change, counted, parts.failed)

    failed: dict[str, Exception] = {}
    asked = {farm: dict(trained[farm], weight=weight) for farm, weight in weights.items()}
    if run.privacy.is_masked:
        marking = {farm: MarkRequest(**dict(trained[farm])) for farm in weights}
        marks = run.federation.collect(marking, need=need, patience=patience)
        asked = {farm: asked[farm] | {"mark": reply.mark} for farm, reply in marks.value.items()}
        sizing = {farm: UpdateSizesRequest(**fields, arrays=len(shapes)) for farm, fields in asked.items()}
        sizes = run.federation.sum(sizing, need=need, patience=patience)
        specs = _specs_from_sizes(shapes, sizes.value, plan, len(sizes.farms))
        failed = marks.failed | sizes.failed
    requests = {farm: UpdateRequest(**fields, specs=specs) for farm, fields in asked.items() if farm not in failed}
    total = run.federation.sum(requests, need=need, patience=patience, on_part=on_part)
    # A farm lost after the weighing leaves a gap, which the others fill in proportion.
    arrived = math.fsum(weights[farm] for farm in total.farms) or 1
    change = {name: values / arrived for name, values in total.value.items()}
    return CombinedUpdate(change, {farm: weights[farm] / arrived for farm in total.farms}, failed | total.failed)


def _lifted(weights: dict[str, float], farms: int) -> dict[str, float]:
    """Return the weights as they are if that many `farms` have one that counts, and else with the next ones raised."""
    heaviest = sorted(weights, key=lambda farm: -weights[farm])[:farms]
    least = LIGHTEST * weights[heaviest[0]]
    raised = {farm: least for farm in heaviest if weights[farm] < least}
    return normalised(weights | raised) if raised else weights


def _message_shapes(run: RunContext, trained: Mapping[str, TrainRequest]) -> Shapes:
    """Return the shapes of what each farm sends, in the order of their names."""
    trainable = {name: array.shape for name, array in trainable_arrays(run.model(), run.plan.layers).items()}
    shapes, parameters = split_statistics(trainable)
    if not all(request.only_measures for request in trained.values()):
        shapes |= strategy_of(run.plan).message_shapes(parameters)
    return dict(sorted(shapes.items()))


def _count_if_idle(rounds: RoundsState, farm: str, update: Arrays) -> None:
    if not any(values.any() for values in update.values() if values.size > 1):
        rounds.idle_rounds[farm] = rounds.idle_rounds.get(farm, 0) + 1


def _specs_from_sizes(shapes: Shapes, sizes: Arrays, plan: Plan, farms: int) -> ArraySpecs:
    """Choose each array's scale from the sums of the farms' sizes. The total cannot exceed the sum of their largest."""
    specs = {}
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
        specs[name] = ArraySpec(shapes[name], largest, step)
    return specs
