"""What every stage of a run works with."""

import time
from collections.abc import Iterable, Sequence

from ..common.arrays import Arrays
from ..common.metrics.calibration import TEMPERATURES, best_temperature
from ..common.metrics.gain import Gain
from ..common.metrics.regression import error_terms, number_scores
from ..common.metrics.review import review_terms, reviewed
from ..common.metrics.roc import Curve
from ..common.metrics.scores import NumberScores, Scores, scores_from
from ..common.model.card import ModelCard
from ..common.model.model import Model
from ..common.model.patches import make_patch
from ..common.protocol.messages import Review, Score
from ..common.report.run import write_report
from ..common.secagg.quantization import ArraySpec
from .aggregation.federation import Federation
from .checkpoint import RunFolder
from .membership import Membership
from .state import RunState
from .summary import summary_of
from .transport.client_manager import ClientManager


class RunContext:
    def __init__(self, clients: ClientManager, folder: RunFolder, state: RunState) -> None:
        self.clients = clients
        self.folder = folder
        self.state = state
        self.plan = state.plan
        self.federation = Federation(clients, folder, state)
        self.membership = Membership(clients, self.federation, state)
        self._since = time.monotonic()

    def model(self, version: str | None = None) -> Model:
        return self.folder.patches.model(version or self.state.model)

    def examples(self, farms: Iterable[str]) -> int:
        return sum(self.state.members[farm].holdings.examples for farm in farms)

    def patched(
        self, version: str, replace: Arrays, *, add: Arrays | None = None, card: ModelCard | None = None
    ) -> str:
        return self.folder.patches.add(make_patch(version, card or self.model(version).card, replace=replace, add=add))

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
            "confusion": ArraySpec.of_counts((len(classes), len(classes)), self.examples(farms)),
            "losses": ArraySpec((2, len(TEMPERATURES)), bound=1e7 * self.examples(farms), step=1e-6),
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
