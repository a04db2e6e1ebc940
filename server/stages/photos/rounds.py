"""What the rounds have of their own in a run on photos."""

from ...run import RunContext, Stage
from ..rounds.stage import Rounds
from ..rounds.state import RoundsState
from .season import SeasonState


class PhotoRounds(Rounds):
    """The rounds, unless they would make the model forget a class from last season."""

    def is_wanted(self, run: RunContext) -> bool:
        return super().is_wanted(run) and not run.state.of(SeasonState).skips_rounds


class RoundsTest(Stage):
    """Scores the model that the rounds left on the test set, to show what the last solve added."""

    name = "test"

    def is_wanted(self, run: RunContext) -> bool:
        return run.plan.solve and bool(run.test and run.state.of(RoundsState).model)

    def run(self, run: RunContext) -> None:
        rounds = run.state.of(RoundsState)
        rounds.test_scores = run.test and run.test.scores(run.model(rounds.model))
