"""Photos as the server's task."""

from collections.abc import Sequence

from ..contributions.stage import Valuation
from ..run import Evaluation, RunContext, ServerTask
from ..stages.handshake import Handshake
from ..stages.photos.dp_solve import NoisySolve
from ..stages.photos.initial_model import initial_photo_model
from ..stages.photos.ood import OodFit
from ..stages.photos.ridge_fit import RidgeProblem
from ..stages.photos.rounds import PhotoRounds, RoundsTest
from ..stages.photos.season import DriftCheck
from ..stages.photos.solve import FirstSolve, HeadCalibration, LastSolve
from ..stages.scoring import evaluate_classifier


class PhotoServerTask(ServerTask):
    """Classifying photos with the hybrid network."""

    stages = (
        Handshake(),
        DriftCheck(),
        FirstSolve(),
        PhotoRounds(),
        # A run wants exactly one of the next three.
        LastSolve(),
        NoisySolve(),
        HeadCalibration(),
        OodFit(),
        Valuation(),
        RoundsTest(),
    )

    def initial_model(self, run: RunContext) -> str:
        return initial_photo_model(run)

    def evaluate(
        self,
        run: RunContext,
        version: str,
        farms: Sequence[str],
        *,
        approximate: bool = False,
        patience: float | None = None,
    ) -> Evaluation:
        return evaluate_classifier(run, version, farms, approximate=approximate, patience=patience)

    def model_for_valuation(self, run: RunContext, farms: list[str]) -> str:
        """Return the initial model, standardised. Its features owe nothing to any of these farms."""
        return RidgeProblem.standardised(run, run.state.initial_model, farms, "all").version
