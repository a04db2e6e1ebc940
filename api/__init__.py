"""The Python interface for simulating runs and using models. `docs/python.md` shows each of these names."""

from ..common.errors import UserError
from .models import PhotoModel, TableModel, load_model
from .runs import Run, simulate

__all__ = ["PhotoModel", "Run", "TableModel", "UserError", "load_model", "simulate"]
