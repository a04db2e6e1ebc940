"""Strategies that users have added: in this process, or through an installed package."""

from collections.abc import Callable
from importlib.metadata import entry_points

ENTRY_POINT_GROUP = "farmfed.strategies"

registered: dict[str, Callable[[], type]] = {}
"""The strategies that `add_strategy` was given in this process."""


def added_strategies() -> dict[str, Callable[[], type]]:
    """Return a function that loads each added strategy, by its name.

    A server can name a strategy, and never send one, so each machine must have it installed.
    """
    return {point.name.lower(): point.load for point in entry_points(group=ENTRY_POINT_GROUP)} | registered
