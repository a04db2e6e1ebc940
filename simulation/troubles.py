"""Choose the virtual farms that a plan's `troubles` affect, and simulate free riders, which do not train."""

from dataclasses import dataclass, replace

import numpy as np

from ..client.task import Learner, Split
from ..common.arrays import Arrays
from ..common.config.plan import Plan
from ..common.config.troubles import Trouble
from ..common.errors import UserError
from ..common.io.console import OnProgress
from ..common.model.model import Model
from ..strategies.local import Correction, Training


def chosen_farms(trouble: Trouble, sizes: dict[str, int]) -> list[str]:
    """Return the farms that a trouble names or picks by size, given each farm's number of examples."""
    if unknown := [farm for farm in trouble.farms if farm not in sizes]:
        raise UserError(f"A trouble names {unknown[0]}, and the farms are {', '.join(list(sizes)[:12])}.")
    by_size = sorted(sizes, key=lambda farm: sizes[farm])
    return sorted({*trouble.farms, *by_size[: trouble.smallest], *by_size[::-1][: trouble.largest]})


def idle_farms(plan: Plan, sizes: dict[str, int]) -> set[str]:
    """Return the farms that a `no-training` trouble makes free riders, given each farm's number of examples."""
    troubles = [trouble for trouble in plan.troubles if trouble.kind == "no-training"]
    return {farm for trouble in troubles for farm in chosen_farms(trouble, sizes)}


@dataclass
class _IdleLearner:
    """Wraps a learner so that it trains on no rows."""

    honest: Learner

    def load(self, arrays: Arrays) -> None:
        self.honest.load(arrays)

    def train(
        self,
        split: Split,
        learning_rate: float,
        correction: Correction,
        rng: np.random.Generator,
        on_progress: OnProgress,
    ) -> Training:
        return self.honest.train(
            replace(split, training=split.training[:0]), learning_rate, correction, rng, on_progress
        )

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return self.honest.logits(rows)


class IdleMixin:
    """Makes a task a free rider's: the farm claims to train, and changes nothing."""

    def learner(self, model: Model, plan: Plan) -> Learner:
        """Return the task's own learner, wrapped so that it trains on no rows."""
        return _IdleLearner(super().learner(model, plan))  # pyright: ignore[reportAttributeAccessIssue]
