"""Telling what honest farms could not have sent."""

from collections.abc import Mapping

import numpy as np

from ...common.arrays import Arrays
from ...common.errors import BadMessageError
from ...common.protocol.messages import Ask, Product

# Far above any honest value, and low enough that a sum can be squared in float32.
LARGEST_VALUE = 1e13
COUNTS = {"counts", "confusion", "rows", "distances", "outcomes", "misses", "scatter"}

OUTLANDISH = 12
CONTRARY = -0.1
ALIKE_ON_EVERY_FARM = ("sum", "squares", "sketch_products", "grams", "hessians")
NEVER_NEGATIVE = ("squares", "losses")
SIZED = (*ALIKE_ON_EVERY_FARM, "sketch_sum", "product", "losses")


def require_sound(arrays: Arrays, examples: int) -> None:
    """For one farm's reply, or for a total."""
    for name, values in arrays.items():
        if max(values.max(), -values.min()) > LARGEST_VALUE:
            raise BadMessageError(f"{name} holds values beyond {LARGEST_VALUE:g}")
        if name in COUNTS and (values.min() < 0 or values.sum() > examples or np.any(values % 1)):
            raise BadMessageError(f"the {name} are not counts of {examples:,} examples")


def suspects(ask: Ask, attached: Arrays, parts: Mapping[str, Arrays], examples: Mapping[str, int]) -> dict[str, str]:
    """A robust plan's defence for the solve, with the reason for each farm.

    The solver needs the same farms in every step, so no median can stand in for a sum. The suspects are shut out
    instead, and the solve starts again.
    """
    found: dict[str, str] = {}
    for name in [name for name in SIZED if parts and name in next(iter(parts.values()))]:
        arrays = {farm: part[name].astype(np.float64) for farm, part in parts.items()}
        found |= dict.fromkeys(_too_large(arrays, examples), f"its {name} is far larger than the other farms'")
        if name in NEVER_NEGATIVE:
            found |= {farm: f"its {name} are negative" for farm, values in arrays.items() if values.min() < -1e-6}
        is_product = isinstance(ask, Product) and not ask.gradient
        if is_product:
            # vᵀ Zᵀ Z v is a sum of squares.
            curvatures = {farm: np.vdot(values, attached["directions"]) for farm, values in arrays.items()}
            negative = [
                farm for farm, curvature in curvatures.items() if curvature < -1e-4 * np.linalg.norm(arrays[farm])
            ]
            found |= dict.fromkeys(negative, "its solver step has a sign that no photos can give")
        elif name in ALIKE_ON_EVERY_FARM or (name == "product" and not attached["directions"].any()):
            found |= dict.fromkeys(_contrary(arrays), f"its {name} points against the other farms'")
    return found


def _too_large(arrays: Mapping[str, np.ndarray], examples: Mapping[str, int]) -> list[str]:
    typical = np.median(list(examples.values()))
    # A small farm's mean is noisier, by the root of its size.
    sizes = {
        farm: np.linalg.norm(values) / examples[farm] * min(1, np.sqrt(examples[farm] / typical))
        for farm, values in arrays.items()
    }
    sent = [size for size in sizes.values() if size]
    return [farm for farm, size in sizes.items() if len(sent) > 2 and size > OUTLANDISH * np.median(sent)]


def _contrary(arrays: Mapping[str, np.ndarray]) -> list[str]:
    units = {farm: values / length for farm, values in arrays.items() if (length := np.linalg.norm(values))}
    total = sum(units.values())
    return [
        farm
        for farm, unit in units.items()
        if len(units) > 2 and np.vdot(unit, total - unit) < CONTRARY * np.linalg.norm(total - unit)
    ]
