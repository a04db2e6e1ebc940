"""A farm's part in a round: train once, report F1, and send the weighed update, with error feedback."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...common.arrays import Arrays, add_prefix, select_prefix, split_statistics
from ...common.config.plan import ATTENDANCE_KEYS, Plan
from ...common.io.hashing import short_hash
from ...common.metrics.scores import scores_from
from ...common.model.model import CONTROL, Model
from ...common.privacy import policy_of
from ...common.protocol.compression import quantize_int8, quantize_with_feedback, root_mean_square
from ...common.protocol.requests.rounds import (
    ClassOrderRequest,
    MarkReply,
    MarkRequest,
    PerformanceReply,
    PerformanceRequest,
    RoundRequest,
    TrainReply,
    TrainRequest,
    UpdateRequest,
    UpdateSizesRequest,
    WeighedRequest,
)
from ...common.secagg.masking import Masking
from ...strategies import FedAvgStrategy, strategy_of
from ...strategies.adaclass import performance
from ..context import Context
from ..protection.cohort import StaleSessionError
from ..state import ClientState
from ..task import Handlers, Split
from .scoring import classification_sums

SUBSTITUTE_ROWS = 8

# The prefixes of the arrays in a farm's notes.
MESSAGE = "message/"
"""What the strategy sends."""
RESIDUAL = "carry/"
"""Error feedback: what quantization has not sent yet, and the next update takes along."""
OWN = "own/"
"""The strategy's memory on this farm."""
LOCAL = "local/"
"""Layers that stay on the farm."""
SCORES = "scores/"
ORIGIN = "origin/"
"""Has one empty array, whose name tells this note from any other of the same round."""

Note = Callable[[str], Arrays]
"""Reads the arrays of one note that have a prefix."""


def local_layers(state: ClientState, plan: Plan, last_kept: int) -> Arrays:
    """Return the layers that the plan keeps on the farm, as they were after round `last_kept`."""
    return _kept(state, plan, last_kept)(LOCAL)


def _train(request: TrainRequest, context: Context) -> TrainReply:
    _, split = context.model_and_split(request)
    if not request.only_measures:
        context.callbacks.on_round(request.round, request.plan.rounds)
    f1 = _f1(request, context)
    if policy_of(request.plan).shows_classes:
        return TrainReply(training_examples=len(split.training), per_class_f1=f1)
    # Counting only the run's classes would show, between two runs, how many the farm has of one that was dropped.
    return TrainReply(training_examples=split.size)


def _class_order(request: ClassOrderRequest, context: Context) -> Arrays:
    model, split = context.model_and_split(request)
    cohort = context.cohort(request)
    f1 = _f1(request, context)
    weighed = np.array([f1.get(name, 0) for name in model.card.classes]) * split.size / cohort.roster.examples
    held = np.array([name in f1 for name in model.card.classes], np.int64)
    # The same factors in every round, or they would average out.
    order = cohort.blinder(f"order {model.card.classes!a}").order_part(weighed)
    holders = {"held": 1, "widely_held": request.fewest_holders(len(cohort.roster.peers))}
    return {"order": order} | {
        name: cohort.blinder(ascii((name, fewest, model.card.classes))).threshold_part(held, fewest)
        for name, fewest in holders.items()
    }


def _performance(request: PerformanceRequest, context: Context) -> PerformanceReply:
    if not (f1 := _f1(request, context, request.without) or _f1(request, context)):
        return PerformanceReply(performance=None)
    _, mark = _seed_and_mark(request, context, context.model_and_split(request)[1])
    # A training has one score. With two, for other hard classes, the difference would tell which the farm has.
    if not context.state.has("performance", mark):
        context.state.write(
            "performance", mark, {"score": np.array([performance(f1, frozenset(request.hard_classes))])}
        )
    # Its last digits would show which fractions it is made of, and so how many classes the farm has.
    return PerformanceReply(performance=round(context.state.read("performance", mark, "")["score"].item(), 3))


def _f1(request: RoundRequest, context: Context, without: Sequence[int] = ()) -> dict[str, float]:
    """Return the F1 of the round's trained network on each class that the farm has, `without` the examples of some."""
    model, split = context.model_and_split(request)
    confusion = _trained(request, context, model, split)(SCORES)["confusion"]
    confusion[np.isin(np.arange(len(confusion)), without)] = 0
    f1 = scores_from(confusion, model.card.classes).per_class_f1
    return {name: f1[name] for name, held in zip(model.card.classes, confusion.sum(axis=1), strict=True) if held}


def _mark(request: MarkRequest, context: Context) -> MarkReply:
    _, split = context.model_and_split(request)
    return MarkReply(mark=_seed_and_mark(request, context, split)[1])


def _sizes(request: UpdateSizesRequest, context: Context) -> Arrays:
    note = _marked(request, context)
    arrays = [values for _, values in sorted(_weighed_update(request, context, note).items())]
    largest = [max(values.max(), -values.min()) for values in arrays]
    return {"typical": np.array(list(map(root_mean_square, arrays))), "largest": np.array(largest)}


def _update(request: UpdateRequest, context: Context) -> Arrays:
    plan = request.plan
    note = _marked(request, context)
    sent, residual = _quantized(_weighed_update(request, context, note), plan, context.masking)
    kept = add_prefix(OWN, note(OWN)) | add_prefix(LOCAL, note(LOCAL)) | add_prefix(RESIDUAL, residual)
    if masking := context.masking:
        steps = [quantizer.step for quantizer in masking.quantizers.values()]
        kept[ORIGIN + _key(plan, request.mark, request.weight, sum(masking.weights), steps)] = np.empty(0)
    # The old note stays until a later request confirms that this round was kept.
    context.state.write("kept", _key(plan, request.round), kept, also_keep=_key(plan, request.last_kept))
    return sent


def _quantized(update: Arrays, plan: Plan, masking: Masking | None) -> tuple[Arrays, Arrays]:
    """Return what to send, and the residual. A masked update is rounded as secure aggregation will round it."""
    if plan.uploads == "8-bit":
        return update if masking else quantize_int8(update), {}
    if masking is None:
        return quantize_with_feedback(update, {}, plan.update_rounding)
    steps = {name: np.float32(quantizer.step) for name, quantizer in masking.quantizers.items() if quantizer.width < 4}
    rounded = {name: np.rint(update[name] / step) * step for name, step in steps.items()}
    return update | rounded, {name: update[name] - values for name, values in rounded.items()}


def _weighed_update(request: WeighedRequest, context: Context, note: Note) -> Arrays:
    """Return the round's message times the farm's weight, plus the last round's residual."""
    update = note(MESSAGE)
    residual = _kept(context.state, request.plan, request.last_kept)(RESIDUAL)
    for name, values in update.items():
        carried = residual.get(name, 0)
        if context.masking and name in residual:
            # The server chooses `last_kept` by farm, and could else make one farm's residual the whole sum.
            carried = _no_longer_than(residual[name], sum(context.masking.weights) * float(np.linalg.norm(values)))
        values *= np.float32(request.weight)
        values += carried
    return update


def _no_longer_than(values: np.ndarray, limit: float) -> np.ndarray:
    length = float(np.linalg.norm(values))
    return values * (limit / length) if length > limit else values


def _kept(state: ClientState, plan: Plan, last_kept: int) -> Note:
    """Open the note of what the farm carries on from round `last_kept`."""
    return partial(state.read, "kept", _key(plan, last_kept))


def _marked(request: WeighedRequest, context: Context) -> Note:
    """Open the note of the training that a sum is to have. Under masks it must be the one that the farms are shown."""
    model, split = context.model_and_split(request)
    if context.masking and request.mark != _seed_and_mark(request, context, split)[1]:
        raise StaleSessionError
    return _trained(request, context, model, split)


def _trained(request: RoundRequest, context: Context, model: Model, split: Split) -> Note:
    """Open the note of the round's training, and train first if there is none."""
    seed, mark = _seed_and_mark(request, context, split)
    if not context.state.has("round", mark):
        context.state.write("round", mark, _train_now(request, context, model, split, np.random.default_rng(seed)))
    return partial(context.state.read, "round", mark)


def _seed_and_mark(request: RoundRequest, context: Context, split: Split) -> tuple[list[int], str]:
    """Return the seed of a training's order, and the mark that names the training.

    Two sums of the same updates would differ by exactly one farm's. So each cohort has its own series of orders, and
    the ledger moves on in it for every training that is not the last one over again.
    """
    plan = request.plan
    # Seeded by the examples and not by the farm's name, so that a simulation can repeat a real run.
    seed = [plan.seed, request.round, int(context.task.stamp, 16)]
    cohort = context.cohort_number(plan, request.round_cohort)
    origin = list(_kept(context.state, plan, request.last_kept)(ORIGIN))
    training = _key(plan, seed, request.learning_rate, request.model, request.last_kept, origin, split.key)
    if not policy_of(plan).guards_cohorts:
        return seed, training
    order, mark = context.cohorts.ledger.order_of(short_hash(ascii((seed, cohort)).encode()), training)
    return [*seed, cohort, order] if cohort or order else seed, mark


def _train_now(request: RoundRequest, context: Context, model: Model, split: Split, rng: np.random.Generator) -> Arrays:
    """Train, and return the note: the message, what the farm keeps, and the trained network's confusion counts."""
    plan = request.plan
    learner = context.task.learner(model, plan)
    if request.only_measures:
        title = "Measuring batch norm"
        strategy = FedAvgStrategy()
        own = control = {}
    else:
        title = f"Round {request.round} of {plan.rounds}"
        strategy = strategy_of(plan)
        own = _kept(context.state, plan, request.last_kept)(OWN)
        control = select_prefix(CONTROL, model.weights)
        learner.load(local_layers(context.state, plan, request.last_kept))
    with context.callbacks.working(title) as on_progress:
        training = learner.train(split, request.learning_rate, strategy.correction(control, own), rng, on_progress)

    statistics, change = split_statistics(training.change)
    message, own = strategy.message(replace(training, change={} if request.only_measures else change), own)
    staying = {*strategy.kept_on_farm(training.change), *(statistics if plan.batch_norm == "local" else ())}
    local = {name: model.weights[name] + training.change[name] for name in staying}
    confusion = np.zeros((0, 0), np.int64)
    if classes := len(model.card.classes):
        confusion = classification_sums(learner.logits, _rows_for_f1(split), split, classes)["confusion"]
    note = add_prefix(MESSAGE, statistics | message) | add_prefix(OWN, own) | add_prefix(LOCAL, local)
    return note | {SCORES + "confusion": confusion}


def _rows_for_f1(split: Split) -> np.ndarray:
    """Return the held-out examples, and a few training examples of each class that has none."""
    training_labels = split.labels[split.training]
    lacking = np.setdiff1d(training_labels, split.labels[split.held_out])
    substitutes = (split.training[training_labels == label][:SUBSTITUTE_ROWS] for label in lacking)
    return np.concatenate([split.held_out, *substitutes])


def _key(plan: Plan, *details: object) -> str:
    return short_hash(ascii((plan.model_dump_json(exclude=ATTENDANCE_KEYS), details)).encode())


HANDLERS: Handlers = {
    TrainRequest: _train,
    ClassOrderRequest: _class_order,
    PerformanceRequest: _performance,
    MarkRequest: _mark,
    UpdateSizesRequest: _sizes,
    UpdateRequest: _update,
}
