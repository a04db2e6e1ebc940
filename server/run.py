"""A run's context, and the two interfaces that plug into it: the stage and the task."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from ..common.arrays import Arrays
from ..common.metrics.scores import RegressionScores, Scores
from ..common.model.card import ModelCard
from ..common.model.model import Model
from ..common.model.patches import make_patch
from ..common.privacy import policy_of
from ..common.report.run import write_report
from ..common.testset import TestSet
from .aggregation.federation import Federation
from .checkpoint import RunFolder
from .membership import Membership
from .state import RunState
from .summary import summary_of
from .transport.client_manager import ClientManager


class Stage(ABC):
    """One step of the pipeline.

    It keeps what it must remember in `RunState.of` its own `StageState`. The pipeline saves a checkpoint after it. If
    the server stops before that, `run` is called again, with the state of the last `RunContext.save`.
    """

    name: ClassVar[str]
    """Is shown to people, and marks the stage as done in the checkpoint."""

    def is_wanted(self, run: RunContext) -> bool:
        """Tell whether this run needs the stage, once the stages before it are done."""
        return True

    @abstractmethod
    def run(self, run: RunContext) -> None:
        """Do the stage's work, or what is left of it."""

    def summary(self, state: RunState) -> dict[str, Any]:
        """Return the stage's keys of `summary.json`. This is also called if it has not run."""
        return {}

    def caveats(self, state: RunState) -> list[str]:
        """Return sentences that the operator and the farms should read beside the finished model's score."""
        return []


class Evaluation(NamedTuple):
    """How a model does on the farms' held-out examples."""

    scores: Scores | RegressionScores
    temperature: float | None
    """The one that calibrates it best, if it classifies and any example was scored."""


class ServerTask(ABC):
    """One kind of data on the server: photos, or a table. `client.task.Task` is its other half."""

    stages: ClassVar[Sequence[Stage]]
    """The pipeline, in order."""

    @abstractmethod
    def initial_model(self, run: RunContext) -> str:
        """Wait for the farms with `run.assemble`, agree on the model's card, and return the initial version."""

    @abstractmethod
    def evaluate(
        self,
        run: RunContext,
        version: str,
        farms: Sequence[str],
        *,
        approximate: bool = False,
        patience: float | None = None,
    ) -> Evaluation:
        """Score a model on these farms' held-out examples.

        Args:
            run: The run's context.
            version: The model.
            farms: Those to ask. The result is from those of them that reply.
            approximate: Allows a quicker way that is good enough to follow the rounds.
            patience: The seconds to wait for a silent farm, in place of the plan's.
        """

    @abstractmethod
    def model_for_valuation(self, run: RunContext, farms: list[str]) -> str:
        """Return the version of the model through whose features these farms' contributions are valued."""

    def summarise(self, state: RunState) -> dict[str, Any]:
        """Return the content of `summary.json`, for a run as far as it has come."""
        return summary_of(state, (stage.summary(state) for stage in self.stages))


class RunContext:
    """What every stage works with.

    Args:
        task: Gives the stages and the scoring.
        clients: Reaches the farms.
        folder: Where the run is saved.
        state: New, or from that folder's checkpoint.
        test: The cooperative's own examples, if it has any.
    """

    def __init__(
        self, task: ServerTask, clients: ClientManager, folder: RunFolder, state: RunState, test: TestSet | None = None
    ) -> None:
        self.task = task
        self.clients = clients
        self.folder = folder
        self.state = state
        self.test = test
        self.plan = state.plan
        self.privacy = policy_of(state.plan)
        self.federation = Federation(clients, folder, state)
        self.membership = Membership(clients, self.federation, state)
        self._since = time.monotonic()

    def assemble(self) -> None:
        """Wait for the farms that the run starts with, and then start its clock."""
        self.membership.assemble()
        self._since = time.monotonic()

    def model(self, version: str | None = None) -> Model:
        """Return the model of a version, by default the run's current one."""
        return self.folder.patches.model(version or self.state.model)

    def examples(self, farms: Iterable[str]) -> int:
        """Count these farms' examples."""
        return sum(self.state.members[farm].dataset.examples for farm in farms)

    def patched(
        self, version: str, replace: Arrays, *, add: Arrays | None = None, card: ModelCard | None = None
    ) -> str:
        """Store a changed model, and return its version. The arguments are those of `make_patch`."""
        return self.folder.patches.add(make_patch(version, card or self.model(version).card, replace=replace, add=add))

    def calibrated(self, version: str, temperature: float) -> str:
        """Return the version of a model with this temperature, and with the plan's `sure_above`."""
        return self.patched(version, {}, card=self.model(version).card.calibrated(temperature, self.plan.sure_above))

    def save(self) -> None:
        """Write a checkpoint, and refresh the report."""
        now = time.monotonic()
        self.state.seconds += now - self._since
        self._since = now
        self.folder.save(self.state)
        write_report(self.folder.path, self.task.summarise(self.state))
