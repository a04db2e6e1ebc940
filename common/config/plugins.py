"""Strategies that users have added: in this process, or through an installed package."""

from collections.abc import Callable
from importlib.metadata import entry_points

ENTRY_POINT_GROUP = "farmfed.strategies"

registered: dict[str, Callable[[], type]] = {}


def added_strategies() -> dict[str, Callable[[], type]]:
    """By name, what loads each. A server can name one, and never send one."""
    return {point.name.lower(): point.load for point in entry_points(group=ENTRY_POINT_GROUP)} | registered
