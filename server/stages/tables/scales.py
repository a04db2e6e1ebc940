"""Finding each number column's mean and spread from sums, however small the spread is beside the mean.

A masked sum has a fixed precision. So each pass measures a column about the last one's mean and in units of its spread,
and magnifies it until the variance stands clear of the rounding.
"""

import math
from typing import NamedTuple

from ....common.data.tables.schema import Input, rounding_noise
from ....common.limits import MIN_GROUP_SIZE
from ....common.protocol.requests.tables import ColumnMomentsRequest
from ...run import RunContext

FIRST_SCALE = 1e9
"""The first pass is in units this large, so that no column overflows its sum."""
ROUNDING = 1e-10
"""About how much the rounding of a sum can hide."""
CLEAR_VARIANCE = 1e-4


class _ColumnMoments(NamedTuple):
    """Of one column, in the units of its `Input`, over the rows that have it."""

    rows: float
    lacking: float
    """The rows that do not have it."""
    mean: float
    spread: float
    """The mean magnitude, or the mean square."""


def scaled_inputs(run: RunContext, farms: list[str], inputs: list[Input]) -> dict[str, Input]:
    """Give the inputs that vary their mean and scale."""
    if not inputs:
        return {}
    inputs = [_magnified(column, 0, FIRST_SCALE) for column in inputs]
    first = _moments(run, farms, inputs, squares=False)
    unclear = [
        _magnified(column, mean, max(magnitude, ROUNDING))
        for column, (rows, _, mean, magnitude) in zip(inputs, first, strict=True)
        if round(rows) >= MIN_GROUP_SIZE
    ]
    scaled = {}
    while measured := unclear:
        unclear = []
        moments = _moments(run, farms, measured, squares=True)
        for column, (rows, lacking, mean, square) in zip(measured, moments, strict=True):
            variance = square - mean**2
            closer = _magnified(column, mean, math.sqrt(max(variance, ROUNDING)))
            if closer.scale <= rounding_noise(closer.mean):
                continue
            if variance < CLEAR_VARIANCE:
                unclear.append(closer)
                continue
            # A missing cell stands for the mean, and so narrows the spread.
            narrowed = _magnified(closer, 0, math.sqrt(rows / (rows + lacking)))
            scaled[column.name] = narrowed.model_copy(update={"marks_missing": round(lacking) >= MIN_GROUP_SIZE})
    return scaled


def _magnified(column: Input, mean: float, scale: float) -> Input:
    """Give a column another mean and scale, which are stated in its present units."""
    return Input.model_validate(
        dict(column) | {"mean": column.mean + column.scale * mean, "scale": column.scale * scale}
    )


def _moments(run: RunContext, farms: list[str], inputs: list[Input], *, squares: bool) -> list[_ColumnMoments]:
    all_rows = run.examples(farms)
    request = ColumnMomentsRequest(
        plan=run.plan, inputs=tuple(inputs), rows=all_rows, squares=squares, classes=run.state.classes
    )
    total = run.federation.sum(dict.fromkeys(farms, request)).value
    *present, summed = total["present"].tolist()
    return [
        _ColumnMoments(rows, summed - rows, *total[str(place)] * all_rows / max(rows, 1))
        for place, rows in enumerate(present)
    ]
