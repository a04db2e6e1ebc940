"""A farm's consent. It judges every request for itself, whatever the server says."""

from dataclasses import dataclass, field

from ...common.config.plan import STRATEGY_NAMES, Plan
from ...common.config.plugins import added_strategies
from ...common.privacy import Trust, policy_of
from ...common.protocol.request import PlanRequest
from ...common.secagg.masking import Masking
from ..task import Task
from .accountant import PrivacyAccountant
from .agreement import Agreement


class DeclinedError(Exception):
    """The farm will not answer. The message goes to the server, and `for_the_farm` to the farm's technician."""

    def __init__(self, message: str, *, for_the_farm: str = "") -> None:
        super().__init__(message)
        self.for_the_farm = for_the_farm or message


@dataclass
class Consent:
    """What a farm agrees to: how far it trusts the server, which plans it takes, and what privacy it may spend."""

    trust: Trust
    accountant: PrivacyAccountant | None = None
    agreement: Agreement = field(default_factory=Agreement)

    def notice(self, plan: Plan, task: Task) -> list[str]:
        """Return the lines that tell a farm what the server will learn, from the requests that its task answers."""
        requests = [request for request in task.handlers if issubclass(request, PlanRequest)]
        *others, last = policy_of(plan).disclosures(requests, self.trust)
        return [f"{task.promise} The server learns:", *(f"  - {line};" for line in others), f"  - {last}."]

    def require(self, request: PlanRequest, masking: Masking | None) -> None:
        """Raise `DeclinedError` unless the farm may answer this request, under this masking or with none."""
        plan = request.plan
        if objection := policy_of(plan).objection(request, masking, self.trust):
            raise DeclinedError(objection)
        if plan.strategy not in STRATEGY_NAMES and plan.strategy not in added_strategies():
            raise DeclinedError(f"The plan's strategy {plan.strategy} is not installed on this farm.")
        if self.accountant and (objection := self.accountant.objection(request)):
            raise DeclinedError(objection)
        if objection := self.agreement.objection(request):
            raise DeclinedError(objection)
