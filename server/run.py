"""What every stage of a run works with."""

import time
from collections.abc import Iterable, Sequence

from ..common.arrays import Arrays
from ..common.masks.grid import Term
from ..common.messages import Score
from ..common.metrics import TEMPERATURES, Scores, best_temperature, scores_from
from ..common.model.file import Card, Model
from ..common.model.lineage import make_patch
from .checkpoint import RunFolder, State
from .federation import Federation
from .membership import Membership
from .roster import Roster


class Run:
    def __init__(self, roster: Roster, folder: RunFolder, state: State) -> None:
        self.roster = roster
        self.folder = folder
        self.state = state
        self.plan = state.plan
        self.stage = "census"
        self.federation = Federation(roster, folder, state)
        self.membership = Membership(roster, self.federation, state)
        self._since = time.monotonic()

    def model(self, version: str | None = None) -> Model:
        return self.folder.lineage.model(version or self.state.model)

    def examples(self, farms: Iterable[str]) -> int:
        return sum(self.state.members[farm].holdings.examples for farm in farms)

    def patched(self, version: str, replace: Arrays, *, add: Arrays | None = None, card: Card | None = None) -> str:
        return self.folder.lineage.add(make_patch(version, card or self.model(version).card, replace=replace, add=add))

    def score(
        self, version: str, farms: Sequence[str], *, hasty: bool = False, patience: float | None = None
    ) -> tuple[Scores, float | None]:
        """On the farms' held-out examples, with the temperature that fits them best."""
        classes = self.model(version).card.classes
        terms = {
            "confusion": Term.of_counts((len(classes), len(classes)), self.examples(farms)),
            "losses": Term((2, len(TEMPERATURES)), bound=1e7 * self.examples(farms), step=1e-6),
        }
        asks = dict.fromkeys(farms, Score(plan=self.plan, model=version, hasty=hasty))
        total = self.federation.sum(asks, terms, need=1, patience=patience).value
        scores = scores_from(total["confusion"], classes)
        return scores, best_temperature(total["losses"], scores.scored_examples) if scores.scored_examples else None

    def start_clock(self) -> None:
        self._since = time.monotonic()

    def save(self) -> None:
        now = time.monotonic()
        self.state.seconds += now - self._since
        self._since = now
        self.folder.save(self.state)
