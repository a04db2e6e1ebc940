"""The functions that answer requests. Each module ends with their table, and a task joins those that it needs."""

from . import classes, control, rounds, scoring

SHARED_HANDLERS = {**control.HANDLERS, **classes.HANDLERS, **rounds.HANDLERS, **scoring.HANDLERS}
"""Those that work for any kind of data."""
