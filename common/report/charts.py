"""Computing the geometry of a chart, which `parts.html` draws."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Points = Sequence[Sequence[float | None]]

WIDTH = 560
HEIGHT = 280
SQUARE = 400
"""The side of a scatter plot."""
COLOURS = 8
"""The number of series that get a colour. Further ones are grey, and have no name in the legend."""
TICKS = 5


@dataclass(frozen=True)
class Axis:
    """A linear axis that runs from its first tick to its last, over `length` units of the drawing."""

    ticks: list[float]
    length: float

    def place(self, value: float) -> float:
        """Return a value's distance from the start of the axis, in the drawing's units."""
        return round((value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]) * self.length, 1)


@dataclass(frozen=True)
class Chart:
    """A line chart that is ready to draw."""

    x: Axis
    y: Axis
    series: dict[str, list[tuple[float, float]]]
    """Each line's points, in the drawing's units and with y downwards."""


def axis(values: Sequence[float], length: float, *, whole: bool = False) -> Axis:
    """Return an axis whose round ticks take in every value. With `whole`, the ticks are integers."""
    low = min(values, default=0)
    high = max(values, default=1)
    rough = (high - low) / TICKS or abs(high) / TICKS or 1
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough * 0.999)
    if whole:
        step = max(step, 1)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return Axis([round(tick * step, -math.floor(math.log10(power))) for tick in range(first, last + 1)], length)


def scatter(cells: Sequence[Sequence[float]]) -> tuple[Axis, list[tuple[float, float, float]]]:
    """Lay out a square scatter plot of (x, y, count) cells.

    Returns:
        One axis for both directions, and each cell's x, y and radius in the drawing's units.
    """
    shared_axis = axis([value for x, y, _ in cells for value in (x, y)], SQUARE)
    most = max(count for *_, count in cells)
    return shared_axis, [
        (shared_axis.place(x), SQUARE - shared_axis.place(y), round(1.5 + 7 * math.sqrt(count / most), 1))
        for x, y, count in cells
    ]


def chart(series: Mapping[str, Points], *, whole_x: bool = False, also_y: Sequence[float] = ()) -> Chart:
    """Lay out a line chart.

    Args:
        series: Each line's (x, y) points, by its name. Points that lack a value are skipped.
        whole_x: Put the x ticks on integers.
        also_y: Further values that the y axis must take in, such as 0.
    """
    known = {name: [(x, y) for x, y in points if x is not None and y is not None] for name, points in series.items()}
    x_axis = axis([x for points in known.values() for x, _ in points], WIDTH, whole=whole_x)
    y_axis = axis([*also_y, *(y for points in known.values() for _, y in points)], HEIGHT)
    placed = {name: [(x_axis.place(x), round(HEIGHT - y_axis.place(y), 1)) for x, y in known[name]] for name in known}
    return Chart(x_axis, y_axis, {name: points for name, points in placed.items() if points})
