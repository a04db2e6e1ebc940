"""Reading classes from the folders that photos lie in."""

from .reading import ADVICE, list_folder

__all__ = ["ADVICE", "list_folder"]
