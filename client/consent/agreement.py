"""Holding the server to the plan of a run, and to the privacy level that the farm has approved."""

import math

from ...common.config.plan import ATTENDANCE_KEYS, Plan
from ...common.io.hashing import short_hash
from ...common.privacy import policy_of
from ...common.protocol.request import PlanRequest
from ...common.protocol.requests.control import FinishRequest, HandshakeRequest
from .approval import Approval, Protection
from .terminal import Ask

TOLERANCE = 1e-6


class Agreement:
    """The plans that a farm takes part in.

    Its first run sets its privacy level. Only a handshake can bring another plan, and so another run. That may be no
    weaker than the farm's level, nor than an unfinished run that it replaces, unless the farm says so.

    Args:
        approval: What the farm remembers. By default it starts afresh, and remembers only in memory.
        ceiling: The farm's --max-epsilon, which agrees to any noise within it, and as infinity to none at all.
    """

    def __init__(self, approval: Approval | None = None, ceiling: float | None = None) -> None:
        self._approval = approval or Approval()
        self._ceiling = ceiling
        self._recorded: Plan | None = None
        self._declined: Protection | None = None
        if ceiling == math.inf:
            self._approve(Protection())

    def objection(self, request: PlanRequest) -> str | None:
        """Say why the farm has not agreed to this request, if it has not."""
        if isinstance(request, FinishRequest):
            return None  # It only gives.
        policy = policy_of(request.plan)
        if (request.privacy_cost or 0) > policy.budget * (1 + TOLERANCE):
            return "The server asked for less noise than its plan's epsilon allows."
        if request.plan == self._recorded:
            return None
        plans = self._approval.plans
        quorum = plans.get(_key_of(request.plan))
        if quorum is None and plans and not isinstance(request, HandshakeRequest):
            return "The server changed the plan during the run. The same command joins it afresh, if it is no weaker."
        if quorum is not None and policy.noise_quorum > quorum and not _starts_run(request):
            return f"The run's quorum was {quorum}, and a higher one means less noise. Resume it with quorum {quorum}."
        return self._weakness(Protection.of(request.plan))

    def record(self, request: PlanRequest) -> None:
        """Remember the plan of a request that the farm answers. Call this before the reply leaves."""
        approval = self._approval
        self._declined = None
        if isinstance(request, FinishRequest):
            approval.plans.pop(_key_of(request.plan), None)
            approval.unfinished = self._recorded = None
        elif request.plan == self._recorded and not _starts_run(request):
            return
        else:
            key = _key_of(request.plan)
            if key not in approval.plans or _starts_run(request):
                approval.plans[key] = policy_of(request.plan).noise_quorum
            approval.unfinished = Protection.of(request.plan)
            approval.admit(approval.unfinished)
            self._recorded = request.plan
        approval.store()

    def reconsider(self, ask: Ask) -> bool:
        """Ask the farm about the weaker level that it has just declined, if any, and tell whether it now agrees."""
        level, self._declined = self._declined, None
        if not level:
            return False
        answer = ask(f"The plan has {level}, which is weaker than this farm approved. Agree from now on? [y/N]")
        if agrees := answer.lower() in ("y", "yes"):
            self._approve(level)
        return agrees

    def _weakness(self, level: Protection) -> str | None:
        """Say what is too weak about a level, if anything."""
        # The options are the farm's say. The policy has checked for --trust-server, and the accountant the ceiling.
        if not level.is_masked or (level.epsilon and self._ceiling) or self._ceiling == math.inf:
            return None
        for approved in (self._approval.unfinished, self._approval.level):
            if approved and level.is_weaker_than(approved):
                self._declined = level
                remedy = "--max-epsilon with a ceiling for all its runs" if level.epsilon else "--max-epsilon none"
                return f"The plan has {level}, and this farm approved {approved}. To agree, the farm gives {remedy}."
        return None

    def _approve(self, level: Protection) -> None:
        self._approval.admit(level)
        self._approval.unfinished = None
        self._approval.store()


def _starts_run(request: PlanRequest) -> bool:
    """Tell whether a request is the handshake of a run that has spent no privacy yet."""
    return isinstance(request, HandshakeRequest) and request.rho_left >= policy_of(request.plan).budget


def _key_of(plan: Plan) -> str:
    """Hash all of a plan that stays the same when its run resumes, even after an upgrade that adds keys."""
    return short_hash(plan.model_dump_json(exclude=ATTENDANCE_KEYS, exclude_defaults=True).encode())
