"""A farm as Flower's `NumPyClient`: the way that every request takes, from consent to its handler and back."""

import logging
import time
from dataclasses import replace
from functools import lru_cache

from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from ..common.arrays import Arrays
from ..common.errors import BadMessageError
from ..common.model.patches import LostPatchError
from ..common.privacy import policy_of
from ..common.protocol.compression import pack
from ..common.protocol.request import PlanRequest, Request, SumRequest, from_flower_arrays, to_flower_arrays
from ..common.secagg.masking import Masking
from .consent import DeclinedError
from .context import Context
from .protection.cohort import StaleSessionError

Metrics = dict[str, Scalar]

log = logging.getLogger(__name__)
# Virtual farms get the same masking in turn.
_parsed_masking = lru_cache(1)(Masking.model_validate_json)


class FarmClient(NumPyClient):
    """Answers the requests that its task has handlers for."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._request_types = {request_type.kind: request_type for request_type in context.task.handlers}

    def fit(self, parameters: NDArrays, config: dict[str, Scalar]) -> tuple[NDArrays, int, Metrics]:
        """Answer one request, with a payload and metrics. Flower's number of examples is always 0."""
        if (kind := str(config.get("kind"))) not in self._request_types:
            raise BadMessageError(f"a farm with this kind of data has no answer to '{kind[:100]}'")
        request = _parsed(self._request_types[kind], str(config.get("request")))
        masking = _parsed_masking(str(config["masking"])) if "masking" in config else None
        context = replace(self._context, payload=from_flower_arrays(parameters), masking=masking)
        log.debug("Received %s, with %d bytes.", kind, len(context.payload))
        started = time.monotonic()
        try:
            payload, metrics = _reply(request, context, str(config.get("revision")))
        except LostPatchError as error:
            payload, metrics = _asking_for(error.version)
        except DeclinedError as error:
            context.callbacks.on_dismissal(error.for_the_farm)
            payload, metrics = _without_reply(declined=str(error))
        except StaleSessionError:
            payload, metrics = _without_reply(stale=True)
        seconds = time.monotonic() - started
        told = f" and the metrics {', '.join(metrics)}" if metrics else ""
        log.debug("Answered %s in %.2f s, with %d bytes%s.", kind, seconds, len(payload), told)
        return to_flower_arrays(payload), 0, metrics


def _reply(request: Request, context: Context, revision: str) -> tuple[bytes | bytearray, Metrics]:
    """Answer a request. `revision` is that of the farm's data as the server knows it."""
    handler = context.task.handlers[type(request)]
    if not isinstance(request, PlanRequest):
        return handler(request, context) or b"", {}

    context.consent.require(request, context.masking)
    context.task.prepare(request.plan)
    context.callbacks.on_plan(request.plan)
    context.batches.admit(context.task, request.plan, context.callbacks.on_notice)
    if request.expects_same_data and revision != context.revision(request.plan):
        return _without_reply(changed=True)
    if request.needed_model and (missing := context.patches.first_missing(request.needed_model)):
        return _asking_for(missing)

    reply = handler(request, context)
    context.consent.agreement.record(request)
    if isinstance(request, SumRequest):
        payload = _protected(request, reply, context)
        return (b"", {request.metric: bytes(payload)}) if request.metric else (payload, {})
    # Nothing leaves in the open but what the request has declared.
    return b"", request.reply_type.model_validate(dict(reply or {})).to_metrics()


def _protected(request: SumRequest, arrays: Arrays, context: Context) -> bytes | bytearray:
    """Encode a farm's part of a sum, with the noise and the masks that the plan calls for, and account for it."""
    policy = policy_of(request.plan)
    context.cohort_number(request.plan, context.cohort(request).roster.digest)
    context.batches.record()
    arrays = policy.protect(request, arrays)
    masking = context.masking
    payload = context.secagg.masked(arrays, request, context.payload, masking) if masking else pack(arrays)
    if context.consent.accountant:
        context.consent.accountant.charge(request)
    return payload


def _asking_for(patch: str) -> tuple[bytes, Metrics]:
    log.debug("Asking first for the model's patch %.12s.", patch)
    return _without_reply(missing=patch)


def _without_reply(**why: Scalar) -> tuple[bytes, Metrics]:
    return b"", why


@lru_cache(1)
def _parsed(request_type: type[Request], content: str) -> Request:
    """Parse a request. The cache serves virtual farms, which get the same one in turn."""
    return request_type.model_validate_json(content)
