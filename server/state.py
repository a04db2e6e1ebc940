"""The state from which an interrupted run goes on."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from ..common.arrays import Arrays
from ..common.config.plan import Plan
from ..common.metrics.gain import Gain
from ..common.metrics.scores import NumberScores, Scores, TestScores
from ..common.protocol.messages import DatasetInfo
from .contributions.findings import Contributions


class Member(BaseModel):
    holdings: DatasetInfo
    bytes_up: int = 0
    bytes_down: int = 0
    away: bool = False
    """Not waited for until it is seen again."""
    distrusted: str | None = None
    """Why a robust plan has shut it out."""
    js_divergence: float | None = None
    losses: list[str] = []
    """Each time that it was left out: in which stage, and why."""
    idle_rounds: int = 0
    """In which a trusted server saw that its update changed nothing."""
    contributed: bool = False
    last_kept: int = 0
    has_model: bool = False


class Round(BaseModel):
    round: int
    weights: dict[str, float] = {}
    hard_classes: list[str]
    left_out: dict[str, str] = {}
    """With the reason."""
    accuracy: float | None = None
    """On held-out examples."""
    macro_f1: float | None = None
    rmse: float | None = None
    kept: bool = False
    bytes_up: int = 0
    bytes_down: int = 0
    """Of all farms together."""
    seconds: float = 0


class Descent(BaseModel):
    """How far the private solver has come. Its weights and momentum are in `State.carry`."""

    rho_spent: float = 0
    passes: int = 0
    steps: int = 0
    examples: float = 1
    """An estimate, from a noisy count."""


class RunState(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    plan: Plan
    source: str
    """Tells one simulation's data from another's, and both from a deployment."""
    stage: str = "census"
    stages_done: list[str] = []
    classes: tuple[str, ...] = ()
    unheld: tuple[str, ...] = ()
    """Classes that had no example in the end."""
    carried: tuple[str, ...] = ()
    """Those of them that the model still knows from last season."""
    descent: Descent = Descent()
    start_key: str = ""
    last_season: str = ""
    """The version of the model that the run builds on."""
    frozen: bool = False
    """There are no rounds, for the sake of a carried class."""
    first_model: str = ""
    after_rounds: str = ""
    model: str = ""
    members: dict[str, Member] = {}
    rounds: list[Round] = []
    strategy_memory: dict[str, float] = {}
    table: dict[str, Any] | None = None
    """A table model's schema and effects."""
    scores: Scores | NumberScores | None = None
    """Of the last good model, on held-out examples."""
    first_scores: Scores | NumberScores | None = None
    contributions: Contributions | None = None
    favour: dict[str, float] = {}
    gain: Gain | None = None
    test_scores: TestScores | NumberScores | None = None
    test_scores_after_rounds: TestScores | NumberScores | None = None
    seconds: float = 0
    finished: bool = False
    carry: Arrays = Field(default={}, exclude=True)
    """The arrays that a stage carries from step to step, such as the rounding error still owed to the model."""

    def doing(self) -> str:
        if self.finished:
            return "handing out the model"
        return (
            f"round {min(len(self.rounds) + 1, self.plan.rounds)} of {self.plan.rounds}"
            if self.stage == "rounds"
            else self.stage
        )

    def caveats(self) -> list[str]:
        lost = [name for name in self.unheld if name not in self.carried]
        return [
            f"The farms had too few photos of {', '.join(names)}, or none: {outcome}."
            for names, outcome in ((self.carried, "kept from last season, unscored"), (lost, "it will not be found"))
            if names
        ]

    def awaiting_model(self) -> list[str]:
        trusted = {farm: member for farm, member in self.members.items() if not member.distrusted}
        return [farm for farm, member in trusted.items() if member.contributed and not member.has_model]
