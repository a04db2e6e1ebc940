"""Tables as the server's task."""

from collections.abc import Sequence

from ...common.metrics.regression import regression_scores
from ...common.protocol.requests.scoring import ErrorsRequest
from ..contributions.stage import Valuation
from ..run import Evaluation, RunContext, ServerTask
from ..stages.handshake import Handshake
from ..stages.rounds.stage import Rounds
from ..stages.scoring import evaluate_classifier
from ..stages.tables.fit import LinearSolve, NetworkScoring
from ..stages.tables.initial_model import initial_table_model


class TableServerTask(ServerTask):
    """Predicting one column, a number or a class, from the others."""

    stages = (Handshake(), LinearSolve(), Rounds(), NetworkScoring(), Valuation())

    def initial_model(self, run: RunContext) -> str:
        return initial_table_model(run)

    def evaluate(
        self,
        run: RunContext,
        version: str,
        farms: Sequence[str],
        *,
        approximate: bool = False,
        patience: float | None = None,
    ) -> Evaluation:
        """Score exactly even where that is not asked for, since it is as quick."""
        card = run.model(version).card
        if card.classes:
            return evaluate_classifier(run, version, farms, approximate=False, patience=patience)
        requests = dict.fromkeys(farms, ErrorsRequest(plan=run.plan, model=version))
        total = run.federation.sum(requests, need=1, patience=patience).value
        return Evaluation(regression_scores(total, card.columns.target), None)

    def model_for_valuation(self, run: RunContext, farms: list[str]) -> str:
        return run.state.model
