"""Telling, from a request's description of its reply, what honest farms could not have sent."""

from collections.abc import Iterator, Mapping

import numpy as np

from ...common.arrays import Arrays
from ...common.errors import BadMessageError
from ...common.protocol.specs import ArraySpec, ArraySpecs, Honest

# Far above any honest value, and low enough that a sum can be squared in float32.
LARGEST_VALUE = 1e13
OUTLANDISH = 12
"""A part this many times the median farm's, for each example, is suspect."""
CONTRARY = -0.1
"""So is one whose cosine with the other farms' is below this."""


def require_sound(arrays: Arrays, specs: ArraySpecs, examples: int) -> None:
    """Raise `BadMessageError` unless that many examples could give these arrays, as one farm's part or as a total."""
    for name, values in arrays.items():
        if max(values.max(), -values.min()) > LARGEST_VALUE:
            raise BadMessageError(f"{name} holds values beyond {LARGEST_VALUE:g}")
        axes = specs[name].counted_axes
        if axes is not None and (values.min() < 0 or np.any(values % 1) or np.any(values.sum(axis=axes) > examples)):
            raise BadMessageError(f"the {name} are not counts of {examples:,} examples")


def suspects(parts: Mapping[str, Arrays], specs: ArraySpecs, examples: Mapping[str, int]) -> dict[str, str]:
    """Find the farms whose parts of a sum stand out from the others', each with the reason.

    This is a robust plan's defence in a solve. The solver needs the same farms in every step, so no median can take
    the place of a sum. The suspects are shut out instead, and the solve starts again.
    """
    found: dict[str, str] = {}
    for name, spec in specs.items():
        if parts and (spec.honest or spec.positive_along is not None):
            arrays = {farm: part[name].astype(np.float64) for farm, part in parts.items()}
            for farms, why in _breaches(name, spec, arrays, examples):
                found |= dict.fromkeys(farms, why)
    return found


def _breaches(
    name: str, spec: ArraySpec, arrays: Arrays, examples: Mapping[str, int]
) -> Iterator[tuple[list[str], str]]:
    """Yield, for each thing that `spec` promises of one array, the farms that break it and how."""
    if Honest.SIMILAR_SIZE in spec.honest:
        yield _too_large(arrays, examples), f"its {name} is far larger than the other farms'"
    if Honest.NON_NEGATIVE in spec.honest:
        yield [farm for farm, values in arrays.items() if values.min() < -1e-6], f"its {name} are negative"
    if (along := spec.positive_along) is not None:
        against = [farm for farm, values in arrays.items() if np.vdot(values, along) < -1e-4 * np.linalg.norm(values)]
        yield against, "its solver step has a sign that no photos can give"
    if Honest.SIMILAR_DIRECTION in spec.honest:
        yield _contrary(arrays), f"its {name} points against the other farms'"


def _too_large(arrays: Arrays, examples: Mapping[str, int]) -> list[str]:
    typical = np.median(list(examples.values()))
    # A small farm's mean is noisier, by the root of its size.
    sizes = {
        farm: np.linalg.norm(values) / examples[farm] * min(1, np.sqrt(examples[farm] / typical))
        for farm, values in arrays.items()
    }
    sent = [size for size in sizes.values() if size]
    return [farm for farm, size in sizes.items() if len(sent) > 2 and size > OUTLANDISH * np.median(sent)]


def _contrary(arrays: Arrays) -> list[str]:
    units = {farm: values / length for farm, values in arrays.items() if (length := np.linalg.norm(values))}
    total = sum(units.values())
    return [
        farm
        for farm, unit in units.items()
        if len(units) > 2 and np.vdot(unit, total - unit) < CONTRARY * np.linalg.norm(total - unit)
    ]
