"""Rendering the templates in this folder, and formatting the numbers in them."""

from pathlib import Path

import jinja2

from ..io.console import counted, duration
from . import charts

NOTHING = "\u2013"


def percent(fraction: float | None, digits: int = 1) -> str:
    """Format a fraction as a percentage with `digits` decimals, and None as a dash."""
    return NOTHING if fraction is None else f"{fraction:.{digits}%}"


def figure(number: float | None, digits: int = 3) -> str:
    """Format a number to `digits` significant digits and at least to the unit, and None as a dash."""
    if number is None:
        return NOTHING
    return f"{number:,.0f}" if abs(number) >= 10 ** (digits - 1) else f"{number:.{digits}g}"


def size(count: float) -> str:
    """Format a number of bytes as kB or MB."""
    return f"{figure(count / 1e3, 2)} kB" if count < 1e6 else f"{figure(count / 1e6)} MB"


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, lstrip_blocks=True
)
_templates.filters |= {"percent": percent, "figure": figure, "size": size, "duration": duration, "counted": counted}
_templates.globals["charts"] = charts  # pyright: ignore[reportArgumentType]


def page(template: str, **values: object) -> bytes:
    """Render a template as one HTML file that needs no other, and runs no script."""
    return _templates.get_template(template).render(values).encode(errors="backslashreplace")
