"""What the handlers for tables need from a task, beyond what any task has."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from ...common.data.tables.examples import Examples
from ...common.model.card import ModelCard
from ..task import Task


class TableData(Task):
    """A task whose examples are a table's rows."""

    examples: Examples
    """Known once a plan has named the target."""
    tell: Callable[..., None]
    """Takes lines for whoever runs the farm."""

    @abstractmethod
    def terms(self, card: ModelCard) -> np.ndarray:
        """Return the numbers that the model reads, with a row for each row."""
