"""Answers to the requests that admit a farm, keep its model up to date, set up masks, and end its part."""

from collections.abc import Sequence

from ...common.class_names import class_numbers, distinct_classes, resolve_aliases
from ...common.model.model import Model
from ...common.privacy import policy_of
from ...common.protocol.requests.control import (
    DatasetInfo,
    DismissRequest,
    FinishRequest,
    HandshakeRequest,
    Misfit,
    PatchRequest,
)
from ...common.protocol.requests.secagg import (
    ConfirmRequest,
    GroupSecretRequest,
    KeysRequest,
    RosterRequest,
    SharesRequest,
    UnmaskRequest,
)
from ..context import Context
from ..task import Handlers
from .rounds import local_layers


def _handshake(request: HandshakeRequest, context: Context) -> DatasetInfo:
    task = context.task
    policy = policy_of(request.plan)
    classes = distinct_classes(set(task.labels) - {""})
    return DatasetInfo(
        examples=len(task.labels) if policy.shows_datasets else 0,
        classes=classes if policy.shows_classes else (),
        has_classes=bool(classes),
        misfit=_misfit(request, classes) if policy.shows_datasets else None,
        columns=dict(task.columns),
        trusting=context.consent.trust.min_farms == 1,
        key=context.cohorts.key,
        revision=context.revision(request.plan),
    )


def _misfit(request: HandshakeRequest, classes: Sequence[str]) -> Misfit | None:
    plan = request.plan
    if max(len(classes), 1) < plan.min_classes:
        return "too few classes"
    wanted = request.classes or resolve_aliases(plan.classes, plan.aliases)
    # It would add nothing to a sum, and still count as one of the three farms that hide each other.
    if wanted and max(class_numbers(resolve_aliases(classes, plan.aliases), wanted), default=-1) < 0:
        return "other classes"
    return None


def _take_seat(request: RosterRequest, context: Context) -> None:
    context.callbacks.on_cohort(context.cohorts.join(request.roster, context.payload))


def _store_patch(request: PatchRequest, context: Context) -> None:
    context.patches.add(context.payload)


def _finish(request: FinishRequest, context: Context) -> None:
    model, _ = context.model_and_split(request)
    layers = local_layers(context.state, request.plan, request.last_kept)
    context.callbacks.on_finish(model, request.verdict, Model(model.card, model.weights | layers) if layers else None)
    context.state.keep_learnt(context.task.keys)
    context.state.clear()


HANDLERS: Handlers = {
    HandshakeRequest: _handshake,
    DismissRequest: lambda request, context: context.callbacks.on_dismissal(request.reason),
    PatchRequest: _store_patch,
    FinishRequest: _finish,
    GroupSecretRequest: lambda request, context: context.cohorts.group_secrets(request.roster),
    RosterRequest: _take_seat,
    KeysRequest: lambda request, context: context.secagg.public_keys(request),
    SharesRequest: lambda request, context: context.secagg.encrypted_shares(request, context.payload),
    ConfirmRequest: lambda request, context: context.secagg.confirmation(request),
    UnmaskRequest: lambda request, context: context.secagg.unmasking_shares(request, context.payload),
}
