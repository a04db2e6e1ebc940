"""farmfed from Python. `docs/python.md` shows each of these."""

from ..common.errors import UserError
from .models import PhotoModel, TableModel, load_model
from .runs import Run, simulate

__all__ = ["PhotoModel", "Run", "TableModel", "UserError", "load_model", "simulate"]
