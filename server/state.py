"""The state from which an interrupted run goes on. Each stage keeps its own part of it."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError

from ..common.arrays import Arrays, add_prefix, select_prefix
from ..common.config.plan import Plan
from ..common.errors import UserError, reason
from ..common.metrics.gain import Gain
from ..common.metrics.scores import RegressionScores, Scores, TestScores
from ..common.protocol.requests.control import DatasetInfo

IF_DAMAGED = "Restore it from a backup, or start again with another --out."


class Member(BaseModel):
    """What the server knows of one farm in the run."""

    dataset: DatasetInfo
    earlier_revisions: list[str] = []
    """One for each time that its data changed during the run."""
    bytes_up: int = 0
    bytes_down: int = 0
    away: bool = False
    """It is not waited for until it is seen again."""
    distrusted: str | None = None
    """Why a robust plan has shut it out."""
    dropouts: list[str] = []
    """Each time that it was left out: in which stage, and why."""
    contributed: bool = False
    has_model: bool = False


class StageState(BaseModel):
    """One stage's part of the checkpoint. A subclass names its `key`, and gives each of its fields a default."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    key: ClassVar[str]
    arrays: Arrays = Field(default={}, exclude=True)
    """These are stored as tensors, and the other fields as JSON."""


class RunState(BaseModel):
    """What all the stages of a run share. `of` gives each stage's own part."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    plan: Plan
    source: str
    """Tells one simulation's data from another's, and both from a deployment."""
    start_key: str = ""
    """A hash of the model in the plan's `start_from`."""
    favour: dict[str, float] = {}
    """How much likelier than a newcomer each farm is to be drawn for a round."""
    fresh_starts: int = 0
    """How often the run has had to start over."""
    activity: str = "handshake"
    """What the run is doing, for people: a stage's name, or something more exact."""
    waiting_for: str = Field(default="", exclude=True)
    """What holds the run up just now, if anything, for people."""
    stages_done: list[str] = []
    finished: bool = False
    seconds: float = 0
    members: dict[str, Member] = {}
    rho_spent: float = 0
    """The privacy spent so far, under differential privacy."""

    classes: tuple[str, ...] = ()
    initial_model: str = ""
    model: str = ""
    """The version of the last good model."""
    scores: Scores | RegressionScores | None = None
    """That model's, on held-out examples."""
    first_scores: Scores | RegressionScores | None = None
    """The same before any rounds."""
    gain: Gain | None = None
    test_scores: TestScores | RegressionScores | None = None

    stages: dict[str, dict[str, Any]] = {}
    stage_arrays: Arrays = Field(default={}, exclude=True)
    """The stages' parts as last stored, by their keys."""
    _opened: dict[str, StageState] = PrivateAttr(default={})

    def of[AnyStageState: StageState](self, kind: type[AnyStageState]) -> AnyStageState:
        """Return a stage's part of the state, to read or to change in place. It is saved with every checkpoint."""
        if not isinstance(part := self._opened.get(kind.key), kind):
            arrays = select_prefix(f"{kind.key}/", self.stage_arrays)
            try:
                part = self._opened[kind.key] = kind.model_validate(self.stages.get(kind.key, {}) | {"arrays": arrays})
            except ValidationError as error:
                raise UserError(f"The run's checkpoint is damaged ({reason(error)}). {IF_DAMAGED}") from None
        return part

    def snapshot(self) -> tuple[str, Arrays]:
        """Return the whole state as JSON, and the stages' arrays."""
        for key, part in self._opened.items():
            self.stages[key] = part.model_dump(mode="json")
            others = {name: array for name, array in self.stage_arrays.items() if not name.startswith(f"{key}/")}
            self.stage_arrays = others | add_prefix(f"{key}/", part.arrays)
        return self.model_dump_json(), self.stage_arrays

    def start_over(self) -> None:
        """Forget all that the stages have done, and keep what the run was given, who takes part and what was spent."""
        lasting = {"plan", "source", "start_key", "favour", "members", "seconds", "rho_spent"}
        blank = RunState(**{name: getattr(self, name) for name in lasting}, fresh_starts=self.fresh_starts + 1)
        for name in RunState.model_fields.keys() - lasting:
            setattr(self, name, getattr(blank, name))
        self._opened.clear()
        for member in self.members.values():
            member.contributed = False

    def earned_model(self) -> list[str]:
        """List the farms that have earned the finished model."""
        return [farm for farm, member in self.members.items() if member.contributed and not member.distrusted]

    def awaiting_model(self) -> list[str]:
        """List those of them that do not have it."""
        return [farm for farm in self.earned_model() if not self.members[farm].has_model]
