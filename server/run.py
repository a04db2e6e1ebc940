"""What every stage of a run works with."""

import time
from collections.abc import Iterable, Sequence

from ..common.arrays import Arrays
from ..common.calibration import TEMPERATURES, best_temperature
from ..common.gain import Gain
from ..common.masks.grid import Term
from ..common.messages import Review, Score
from ..common.metrics import NumberScores, Scores, scores_from
from ..common.model.file import Card, Model
from ..common.model.lineage import make_patch
from ..common.report.run import write_report
from ..common.review import review_terms, reviewed
from ..common.roc import Curve
from ..common.tables.accuracy import error_terms, number_scores
from .checkpoint import RunFolder, State
from .federation import Federation
from .membership import Membership
from .roster import Roster
from .summary import summary_of


class Run:
    def __init__(self, roster: Roster, folder: RunFolder, state: State) -> None:
        self.roster = roster
        self.folder = folder
        self.state = state
        self.plan = state.plan
        self.federation = Federation(roster, folder, state)
        self.membership = Membership(roster, self.federation, state)
        self._since = time.monotonic()

    def model(self, version: str | None = None) -> Model:
        return self.folder.lineage.model(version or self.state.model)

    def examples(self, farms: Iterable[str]) -> int:
        return sum(self.state.members[farm].holdings.examples for farm in farms)

    def patched(self, version: str, replace: Arrays, *, add: Arrays | None = None, card: Card | None = None) -> str:
        return self.folder.lineage.add(make_patch(version, card or self.model(version).card, replace=replace, add=add))

    def calibrated(self, version: str, temperature: float) -> str:
        return self.patched(version, {}, card=self.model(version).card.calibrated(temperature, self.plan.sure_above))

    def score(
        self, version: str, farms: Sequence[str], *, hasty: bool = False, patience: float | None = None
    ) -> tuple[Scores | NumberScores, float | None]:
        """On the farms' held-out examples, with the temperature that fits them best."""
        classes, table = self.model(version).card.classes, self.model(version).card.table
        asks = dict.fromkeys(farms, Score(plan=self.plan, model=version, hasty=hasty))
        if table and not classes:
            total = self.federation.sum(asks, error_terms(self.examples(farms)), need=1, patience=patience).value
            return number_scores(total, table.target), None
        terms = {
            "confusion": Term.of_counts((len(classes), len(classes)), self.examples(farms)),
            "losses": Term((2, len(TEMPERATURES)), bound=1e7 * self.examples(farms), step=1e-6),
        }
        total = self.federation.sum(asks, terms, need=1, patience=patience).value
        scores = scores_from(total["confusion"], classes)
        return scores, best_temperature(total["losses"], scores.scored_examples) if scores.scored_examples else None

    def review(self, version: str, farms: Sequence[str], temperature: float) -> tuple[dict[str, Curve], Gain]:
        classes = self.model(version).card.classes
        terms = review_terms(len(classes), self.examples(farms))
        ask = Review(plan=self.plan, model=version, temperature=temperature, first_model=self.state.first_model)
        return reviewed(self.federation.sum(dict.fromkeys(farms, ask), terms, need=1).value, classes)

    def start_clock(self) -> None:
        self._since = time.monotonic()

    def save(self) -> None:
        now = time.monotonic()
        self.state.seconds += now - self._since
        self._since = now
        self.folder.save(self.state)
        write_report(self.folder.path, summary_of(self.state))
