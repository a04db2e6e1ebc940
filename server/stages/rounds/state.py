"""The rounds' part of the checkpoint."""

from pydantic import BaseModel, Field

from ....common.metrics.scores import RegressionScores, TestScores
from ...state import StageState


class Round(BaseModel):
    """How one round went, as `summary.json` has it."""

    round: int
    weights: dict[str, float] = {}
    hard_classes: list[str]
    left_out: dict[str, str] = {}
    """Each farm that dropped out, with the reason."""
    accuracy: float | None = None
    """On held-out examples, as are the next two."""
    macro_f1: float | None = None
    rmse: float | None = None
    kept: bool = False
    bytes_up: int = 0
    bytes_down: int = 0
    """Of all farms together."""
    seconds: float = 0


class RoundsState(StageState):
    """How far the rounds have come. Its arrays are the server's error feedback, and what the strategy keeps."""

    key = "rounds"

    history: list[Round] = Field(default=[])
    strategy_memory: dict[str, float] = Field(default={})
    last_kept: dict[str, int] = Field(default={})
    """The last round that kept each farm's update."""
    idle_rounds: dict[str, int] = Field(default={})
    """How often a trusted server saw that a farm's update changed nothing."""
    model: str = ""
    """The version that the last round left."""
    test_scores: TestScores | RegressionScores | None = None
    """That model's, where a solve follows it."""
