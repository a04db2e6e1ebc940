"""The stages that fit a table's model from sums, and score it on rows that it has not learnt from."""

from functools import partial
from typing import Any

import numpy as np

from ....common.arrays import Arrays
from ....common.data.tables.effects import effects_of
from ....common.data.tables.schema import FOLDS, Schema
from ....common.errors import UserError
from ....common.io.console import say
from ....common.limits import MIN_GROUP_SIZE
from ....common.metrics import regression
from ....common.metrics.ranges import range_of
from ....common.metrics.review import reviewed
from ....common.metrics.scores import scores_from
from ....common.model import linear
from ....common.model.linear import logistic
from ....common.protocol.request import SumRequest
from ....common.protocol.requests.tables import (
    FoldGramsRequest,
    FoldSizesRequest,
    LogisticGradientRequest,
    LogisticSumsRequest,
    TableReviewRequest,
)
from ....common.secagg.blinding import is_reached
from ...run import RunContext, Stage
from ...state import RunState, StageState
from .exactness import gram_over, needs_blur

HIDDEN = 64
FOLDS_SLACK = 0.02
"""A higher penalty must lower the squared error of blurred folds by this share."""


class TableState(StageState):
    """What the summary says of a table's model."""

    key = "table"

    description: dict[str, Any] | None = None
    """Its schema, and each column's effect."""


class LinearSolve(Stage):
    """Fits the linear model, which is the result or the start of a network."""

    name = "solve"

    def run(self, run: RunContext) -> None:
        solve = _logistic if run.state.classes else _ridge
        run.state.model = run.membership.retry_on_dropout(partial(solve, run))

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
            return _reviewed(run, run.calibrated(run.state.model, temperature or 1), farms)

        run.state.model = run.membership.retry_on_dropout(score)


def _ridge(run: RunContext, farms: list[str]) -> str:
    """Fit a number. Sums over folds are taken only for a network, or to hold out whole groups."""
    plan = run.plan
    if plan.network:
        return _start_network(run, farms, *linear.cross_validated_ridge(_fold_grams(run, farms), plan.penalty))
    gram = gram_over(run, farms, blurred=needs_blur(run, farms))
    fit = linear.ridge_fit(gram, plan.penalty)
    if not plan.hold_out_by:
        return _reviewed(run, _fitted(run, fit.weights, fit.penalty), farms, leverage=fit.leverage)
    # New groups may need a higher penalty than new rows do. Blur alone favours a higher one too, hence the slack.
    slack = FOLDS_SLACK if run.privacy.guards_cohorts else 0
    penalty, fits = linear.cross_validated_ridge(_fold_grams(run, farms), plan.penalty, lowest=fit.penalty, slack=slack)
    return _reviewed(run, _fitted(run, linear.ridge_fit(gram, penalty).weights, penalty), farms, fits=fits)


def _fold_sizes(run: RunContext, farms: list[str]) -> tuple[float, ...]:
    """Count each fold's rows, and refuse a network whose scores would give away the few rows of the first."""
    request = FoldSizesRequest(plan=run.plan, model=run.state.model)
    sizes = run.federation.sum(dict.fromkeys(farms, request)).value["sizes"].round()
    if run.plan.network and run.privacy.guards_cohorts and 0 < sizes[0] < MIN_GROUP_SIZE:
        raise UserError(
            f"Fewer than {MIN_GROUP_SIZE} rows would be held out to score the network, and its scores could give them "
            "away. Learn without network, or name other columns in hold_out_by."
        )
    return tuple(sizes.tolist())


def _fold_grams(run: RunContext, farms: list[str]) -> np.ndarray:
    request = FoldGramsRequest(plan=run.plan, model=run.state.model, fold_sizes=_fold_sizes(run, farms))
    return linear.from_upper_triangle(run.federation.sum(dict.fromkeys(farms, request)).value["grams"])


def _logistic(run: RunContext, farms: list[str]) -> str:
    """Fit classes. The folds choose the penalty and are scored, and the fit to all rows starts from theirs."""

    def sums_at(request: SumRequest, name: str, weights: np.ndarray) -> Arrays:
        return run.federation.sum(dict.fromkeys(farms, request), {name: weights}).value

    plan = run.plan
    shape = (FOLDS, len(run.state.classes) - 1, run.model().card.columns.width + 1)
    curvature = LogisticSumsRequest(plan=plan, model=run.state.model, fold_sizes=_fold_sizes(run, farms))
    folds = logistic.cross_validated_logistic(partial(sums_at, curvature, "fits"), shape, plan.penalty)
    if plan.network:
        return _start_network(run, farms, folds.penalty, folds.weights)
    gradient = LogisticGradientRequest(plan=plan, model=run.state.model, blurred=needs_blur(run, farms))
    weights = logistic.logistic_fit(partial(sums_at, gradient, "fit"), folds)
    return _reviewed(run, _fitted(run, weights, folds.penalty), farms, fits=folds.weights)


def _fitted(run: RunContext, weights: np.ndarray, penalty: float) -> str:
    return _revised(run, run.state.model, linear.as_head(weights), penalty=penalty)


def _start_network(run: RunContext, farms: list[str], penalty: float, fits: np.ndarray) -> str:
    """Put a hidden layer that as yet adds nothing beside a linear fit, and score that."""
    # The network learns without the first fold, which scores it.
    fit = fits[0]
    outputs, terms = fit.shape
    hidden = np.random.default_rng(run.plan.seed).normal(size=(HIDDEN, terms)) / np.sqrt(terms)
    layers = {"hidden.weight": hidden[:, 1:], "hidden.bias": hidden[:, 0], "top.weight": np.zeros((outputs, HIDDEN))}
    weights = {name: array.astype(np.float32) for name, array in (linear.as_head(fit) | layers).items()}
    version = _revised(run, run.state.model, weights, penalty=penalty)
    run.state.scores = run.state.first_scores = run.task.evaluate(run, version, farms).scores
    say(f"The linear model, on held-out rows: {run.state.scores.describe('row')}.")
    return version


def _reviewed(
    run: RunContext, version: str, farms: list[str], *, fits: np.ndarray | None = None, leverage: float | None = None
) -> str:
    """Score a model as `TableReviewRequest` says, and return it with its margin and its columns' ranges."""
    state = run.state
    schema = run.model().card.columns
    request = TableReviewRequest(plan=run.plan, model=version, rows=run.examples(farms), leverage=leverage)
    total = run.federation.sum(dict.fromkeys(farms, request), None if fits is None else {"fits": fits}).value
    if state.classes:
        state.scores = scores_from(total["confusion"], state.classes)
        state.scores.roc, state.gain = reviewed(total, state.classes)
        margin = None
    else:
        state.scores = regression.regression_scores(total, schema.target)
        state.gain = regression.gain_from(total["comparison"], schema.target)
        margin = regression.margin_of(total, schema.target)
    seen = {
        column.name: range_of(is_reached(tests), column, request.rows)
        for (column, _), tests in zip(schema.ranged(), total.get("ranges", ()), strict=True)
    }
    inputs = tuple(column.model_copy(update={"seen": seen.get(column.name)}) for column in schema.inputs)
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
