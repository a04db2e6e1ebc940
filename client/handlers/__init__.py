"""The functions that answer requests. Each module ends with their table, and a task joins those that it needs."""

from . import classes, control, names, rounds, scoring

SHARED_HANDLERS = {**control.HANDLERS, **classes.HANDLERS, **names.HANDLERS, **rounds.HANDLERS, **scoring.HANDLERS}
"""Those that work for any kind of data."""
