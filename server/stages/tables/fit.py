"""The stages that fit a table's model from sums, and score it on rows that it has not learnt from."""

from typing import Any

import numpy as np

from ....common.arrays import Arrays
from ....common.data.tables.effects import effects_of
from ....common.data.tables.schema import FOLDS, Schema
from ....common.io.console import say
from ....common.metrics import regression
from ....common.metrics.review import reviewed
from ....common.metrics.scores import scores_from
from ....common.model import linear
from ....common.protocol.requests.tables import GramRequest, LogisticSumsRequest, TableReviewRequest
from ...run import RunContext, Stage
from ...state import RunState, StageState

HIDDEN = 64


class TableState(StageState):
    """What the summary says of a table's model."""

    key = "table"

    description: dict[str, Any] | None = None
    """Its schema, and each column's effect."""


class LinearSolve(Stage):
    """Fits the linear model, which is the result or the start of a network."""

    name = "solve"

    def run(self, run: RunContext) -> None:
        def fit(farms: list[str]) -> str:
            penalty, fits = _logistic(run, farms) if run.state.classes else _ridge(run, farms)
            if run.plan.network:
                # The network learns without the first fold, which scores it.
                return _start_network(run, farms, fits[0], penalty)
            version = _revised(run, run.state.model, linear.as_head(fits[-1]), penalty=penalty)
            return _reviewed(run, version, farms, fits)

        run.state.model = run.membership.retry_on_dropout(fit)

    def summary(self, state: RunState) -> dict[str, Any]:
        return {"table": state.of(TableState).description}


class NetworkScoring(Stage):
    """Calibrates and scores a table's network, after its rounds."""

    name = "scoring"

    def is_wanted(self, run: RunContext) -> bool:
        return run.plan.network

    def run(self, run: RunContext) -> None:
        def score(farms: list[str]) -> str:
            temperature = run.task.evaluate(run, run.state.model, farms).temperature
            return _reviewed(run, run.calibrated(run.state.model, temperature or 1), farms, None)

        run.state.model = run.membership.retry_on_dropout(score)


def _ridge(run: RunContext, farms: list[str]) -> tuple[float, np.ndarray]:
    total = run.federation.sum(dict.fromkeys(farms, GramRequest(plan=run.plan, model=run.state.model))).value
    return linear.cross_validated_ridge(linear.from_upper_triangle(total["grams"]), run.plan.penalty)


def _logistic(run: RunContext, farms: list[str]) -> tuple[float, np.ndarray]:
    requests = dict.fromkeys(farms, LogisticSumsRequest(plan=run.plan, model=run.state.model))
    shape = (FOLDS + 1, len(run.state.classes) - 1, run.model().card.columns.width + 1)

    def sums_at(fits: np.ndarray) -> Arrays:
        return run.federation.sum(requests, {"fits": fits}).value

    return linear.cross_validated_logistic(sums_at, shape, run.plan.penalty)


def _start_network(run: RunContext, farms: list[str], fit: np.ndarray, penalty: float) -> str:
    """Put a hidden layer that as yet adds nothing beside a linear fit, and score that."""
    outputs, terms = fit.shape
    hidden = np.random.default_rng(run.plan.seed).normal(size=(HIDDEN, terms)) / np.sqrt(terms)
    layers = {"hidden.weight": hidden[:, 1:], "hidden.bias": hidden[:, 0], "top.weight": np.zeros((outputs, HIDDEN))}
    weights = {name: array.astype(np.float32) for name, array in (linear.as_head(fit) | layers).items()}
    version = _revised(run, run.state.model, weights, penalty=penalty)
    run.state.scores = run.state.first_scores = run.task.evaluate(run, version, farms).scores
    say(f"The linear model, on held-out rows: {run.state.scores.describe('row')}.")
    return version


def _reviewed(run: RunContext, version: str, farms: list[str], fits: np.ndarray | None) -> str:
    """Score a model, and return it with its margin and its columns' ranges. `fits` are as in `TableReviewRequest`."""
    state = run.state
    schema = run.model().card.columns
    request = TableReviewRequest(plan=run.plan, model=version, rows=run.examples(farms))
    total = run.federation.sum(dict.fromkeys(farms, request), None if fits is None else {"fits": fits}).value
    if state.classes:
        state.scores = scores_from(total["confusion"], state.classes)
        state.scores.roc, state.gain = reviewed(total, state.classes)
        margin = None
    else:
        state.scores = regression.regression_scores(total, schema.target)
        state.gain = regression.gain_from(total["comparison"], schema.target)
        margin = regression.margin_of(total, schema.target)
    inputs = tuple(
        column if column.kind == "category" else column.model_copy(update={"seen": regression.range_of(counts, column)})
        for column, counts in zip(schema.inputs, total["ranges"], strict=True)
    )
    version = _revised(run, version, {}, inputs=inputs, margin=margin)
    model = run.model(version)
    effects = effects_of(model.weights, schema.starts(), schema.target.scale, state.classes)
    state.of(TableState).description = model.card.columns.model_dump(mode="json") | {"effects": effects}
    return version


def _revised(run: RunContext, version: str, weights: Arrays, **changes: object) -> str:
    """Return the version of a model with these weights, and with these changes to its schema."""
    card = run.model(version).card
    schema = Schema.model_validate(dict(card.columns) | changes)
    return run.patched(version, weights, card=card.model_copy(update={"table": schema}))
