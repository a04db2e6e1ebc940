"""Fitting a table's model from sums, and scoring it on rows that it has not learnt from."""

import numpy as np

from ....common.arrays import Arrays
from ....common.data.tables.effects import effects_of
from ....common.data.tables.schema import FOLDS, Schema
from ....common.io.console import say
from ....common.metrics import regression
from ....common.metrics.review import review_terms, reviewed
from ....common.metrics.scores import scores_from
from ....common.model import linear
from ....common.protocol.messages import Curvature, Gram, Tally
from ....common.secagg.quantization import ArraySpec
from ...run import RunContext

HIDDEN = 64


def solve(run: RunContext) -> None:
    """The linear model: the result, or the start of a network."""

    def fit(farms: list[str]) -> str:
        penalty, fits = _logistic(run, farms) if run.state.classes else _ridge(run, farms)
        if not run.plan.network:
            return _scored(run, _revised(run, run.state.model, linear.as_head(fits[-1]), penalty=penalty), farms, fits)
        # The network learns without the first fold, which scores it.
        hidden = np.random.default_rng(run.plan.seed).normal(size=(HIDDEN, fits.shape[2])) / np.sqrt(fits.shape[2])
        layers = {
            "hidden.weight": hidden[:, 1:],
            "hidden.bias": hidden[:, 0],
            "top.weight": np.zeros((fits.shape[1], HIDDEN)),
        }
        weights = {name: array.astype(np.float32) for name, array in (linear.as_head(fits[0]) | layers).items()}
        start = _revised(run, run.state.model, weights, penalty=penalty)
        run.state.scores = run.state.first_scores = run.score(start, farms)[0]
        say(f"The linear model, on held-out rows: {run.state.scores.describe('row')}.")
        return start

    run.state.model = run.membership.retry_on_dropout(fit)


def score_network(run: RunContext) -> None:
    def score(farms: list[str]) -> str:
        temperature = run.score(run.state.model, farms)[1]
        return _scored(run, run.calibrated(run.state.model, temperature or 1), farms, None)

    run.state.model = run.membership.retry_on_dropout(score)


def _ridge(run: RunContext, farms: list[str]) -> tuple[float, np.ndarray]:
    size, bound = run.model().card.columns.width + 2, 4 * run.examples(farms)
    asks = dict.fromkeys(farms, Gram(plan=run.plan, model=run.state.model))
    total = run.federation.sum(asks, {"grams": ArraySpec((FOLDS, size * (size + 1) // 2), bound, 1e-12)}).value
    return linear.cross_validated_ridge(linear.from_upper_triangle(total["grams"]), run.plan.penalty)


def _logistic(run: RunContext, farms: list[str]) -> tuple[float, np.ndarray]:
    shape, bound = (
        (FOLDS + 1, len(run.state.classes) - 1, run.model().card.columns.width + 1),
        100 * run.examples(farms),
    )
    size = shape[1] * shape[2]
    shapes = {"losses": (FOLDS + 1, 2), "gradients": shape, "hessians": (FOLDS + 1, size * (size + 1) // 2)}
    asks = dict.fromkeys(farms, Curvature(plan=run.plan, model=run.state.model))

    def curvature(free: np.ndarray) -> Arrays:
        return run.federation.sum(
            asks, {name: ArraySpec(one, bound, 1e-12) for name, one in shapes.items()}, {"fits": free}
        ).value

    return linear.cross_validated_logistic(curvature, shape, run.plan.penalty)


def _scored(run: RunContext, version: str, farms: list[str], fits: np.ndarray | None) -> str:
    """The model with its margin and its columns' ranges. With `fits` every fold is scored, and else the first."""
    state, schema, rows, classes = run.state, run.model().card.columns, run.examples(farms), len(run.state.classes)
    if classes:
        terms = review_terms(classes, rows) | {"confusion": ArraySpec.of_counts((classes, classes), rows)}
    else:
        terms = {**regression.error_terms(rows), "rivalry": ArraySpec((4,), 1e4 * rows, 1e-9)}
    terms["ranges"] = ArraySpec.of_counts((len(schema.inputs), len(regression.RANGE) - 1), rows)
    asks = dict.fromkeys(farms, Tally(plan=run.plan, model=version, rows=rows))
    total, margin = run.federation.sum(asks, terms, None if fits is None else {"fits": fits}).value, None
    if classes:
        state.scores = scores_from(total["confusion"], state.classes)
        state.scores.roc, state.gain = reviewed(total, state.classes)
    else:
        state.scores, margin = (
            regression.number_scores(total, schema.target),
            regression.margin_of(total, schema.target),
        )
        state.gain = regression.gain_from(total["rivalry"], schema.target)
    ranges = zip(schema.inputs, total["ranges"], strict=True)
    inputs = tuple(
        one if one.kind == "category" else one.model_copy(update={"seen": regression.range_of(counts, one)})
        for one, counts in ranges
    )
    scored = _revised(run, version, {}, inputs=inputs, margin=margin)
    effects = effects_of(run.model(scored).weights, schema.starts(), schema.target.scale, state.classes)
    state.table = run.model(scored).card.columns.model_dump(mode="json") | {"effects": effects}
    return scored


def _revised(run: RunContext, version: str, weights: Arrays, **changes: object) -> str:
    table = Schema.model_validate(dict(run.model(version).card.columns) | changes)
    return run.patched(version, weights, card=run.model(version).card.model_copy(update={"table": table}))
