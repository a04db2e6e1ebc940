"""How a farm tells whoever runs it what is happening."""

from contextlib import AbstractContextManager, nullcontext

from ..common.config.plan import Plan
from ..common.io.console import OnProgress, no_progress
from ..common.metrics.gain import Gain
from ..common.model.model import Model
from .protection.cohort import Cohort
from .task import Split


class Callbacks:
    """The events of a farm's run. Each does nothing here, and a subclass takes up those that it needs."""

    def working(self, title: str) -> AbstractContextManager[OnProgress]:
        """Enclose a long piece of work, and give it a function to report its progress to."""
        return nullcontext(no_progress)

    def on_plan(self, plan: Plan) -> None:
        """The farm is about to answer a request under this plan."""

    def on_cohort(self, cohort: Cohort) -> None:
        """The farm's next sums are taken with these farms."""

    def on_model(self, plan: Plan, model: Model, split: Split) -> None:
        """The farm is about to work on the run's model, with its examples split so."""

    def on_step(self, line: str) -> None:
        """A step begins, which `line` describes."""

    def on_notice(self, line: str) -> None:
        """There is something to know about the run. The same line may come again."""

    def on_round(self, number: int, rounds: int) -> None:
        """The farm is asked to train in this round."""

    def on_drift(self, notice: str) -> None:
        """The farm's new photos are unlike those of last season's model."""

    def on_gain(self, gain: Gain) -> None:
        """The shared model was compared with one that the farm fitted alone."""

    def on_finish(self, model: Model, verdict: str, own: Model | None) -> None:
        """The finished model is here, with the server's `verdict` and perhaps the farm's `own` variant of it."""

    def on_dismissal(self, reason: str) -> None:
        """The farm has declined, or the server has turned it away."""
