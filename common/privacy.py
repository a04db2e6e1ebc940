"""The three privacy policies. Each holds all that its guarantee asks of the server and of a farm.

Both sides make the policy from the plan, so a farm enforces it for itself, whatever the server does.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from .arrays import Arrays
from .config.plan import Plan
from .dp.accounting import epsilon_of, rho_for
from .dp.noise import add_noise
from .limits import MIN_GROUP_SIZE
from .protocol.request import PlanRequest, PrivacyLevel, SumRequest
from .secagg.masking import Masking
from .secagg.opening import OpeningRule

MIN_MASKED_FARMS = 3
MISMATCH = "The server's ask does not fit the privacy that its plan states."


@dataclass(frozen=True)
class Trust:
    """How far one farm trusts the server."""

    trusts_server: bool = False
    """The farm gave --trust-server."""
    is_local: bool = False
    """It runs on the server's own machine and account, where masks hide nothing."""

    @property
    def min_farms(self) -> int:
        """The fewest farms of a masked sum that this farm takes part in."""
        return 1 if self.trusts_server or self.is_local else MIN_MASKED_FARMS


@dataclass(frozen=True)
class PrivacyPolicy(ABC):
    """What a run's privacy level allows and requires. The defaults protect nothing."""

    plan: Plan

    level: ClassVar[PrivacyLevel]
    is_masked: ClassVar[bool] = False
    """Sums go through secure aggregation."""
    adds_noise: ClassVar[bool] = False
    """Every sum costs privacy, and so is never taken again unasked."""
    shows_datasets: ClassVar[bool] = True
    """A farm tells the server its number of examples and its true progress."""
    shows_classes: ClassVar[bool] = True
    """A farm tells the server which classes it has, and its F1 on each."""
    guards_cohorts: ClassVar[bool] = False
    """Farms blur the sums that could be subtracted from others, and admit new examples in batches."""
    min_class_examples: ClassVar[int] = 1
    """A class with fewer among the farms is left out."""
    max_weight: ClassVar[float] = 1
    """The largest share that one farm may have in a weighed sum."""

    @property
    def noise_quorum(self) -> int:
        """The fewest farms that add enough noise between them, or 0 if there is none."""
        return 0

    @property
    def budget(self) -> float:
        """The rho that the run may spend."""
        return 0

    def epsilon_spent(self, rho: float) -> float | None:
        """Convert the rho that the run has spent to epsilon, if the policy counts it."""
        return None

    def quorum(self, members: int) -> int:
        """Return the fewest farms that a run with this many members goes on with."""
        return self.plan.quorum or min(self.plan.farms, members) // 2 + 1

    def min_farms(self, *, all_trusting: bool) -> int:
        """Return the fewest farms that a sum may have. `all_trusting` says that each has agreed to any number."""
        return 1

    def allows(self, request: type[PlanRequest]) -> bool:
        """Tell whether this run may make requests of this type."""
        return self.level in request.privacy_levels and not request.objection(self.plan)

    def opening_rule(self, weights: tuple[float, ...], min_farms: int) -> OpeningRule:
        """Return what must hold of the farms in a masked sum with these weights, before it is opened."""
        return OpeningRule(min_farms, self.noise_quorum, self.max_weight, weights)

    def objection(self, request: PlanRequest, masking: Masking | None, trust: Trust) -> str | None:
        """Say why a farm must decline this request, if it must."""
        if isinstance(request, SumRequest) and self.is_masked != bool(masking):
            return MISMATCH
        return request.objection(self.plan) or (None if self.allows(type(request)) else MISMATCH)

    def protect(self, request: SumRequest, arrays: Arrays) -> Arrays:
        """Return a farm's part of a sum as it may be sent or masked."""
        return arrays

    def disclosures(self, requests: Iterable[type[PlanRequest]], trust: Trust) -> list[str]:
        """List, for the notice to a farm, all that the server learns from those of these requests that are allowed."""
        allowed = [request for request in requests if self.allows(request)]
        told = [request.reveals(self.plan) for request in allowed] if self.shows_datasets else []
        *others, last = dict.fromkeys(request.sums for request in allowed if issubclass(request, SumRequest))
        sums = f"{', '.join(others)} and {last}" if others else last
        return [*filter(None, told), self._describe_sums(sums, trust)]

    @abstractmethod
    def _describe_sums(self, sums: str, trust: Trust) -> str:
        """Say what the server sees of the sums of these things."""


class Plain(PrivacyPolicy):
    """A trusted server sees each farm's own replies."""

    level = PrivacyLevel.PLAIN

    def objection(self, request: PlanRequest, masking: Masking | None, trust: Trust) -> str | None:
        if not trust.trusts_server:
            return "The plan has farms send their updates unmasked. To agree to that, give --trust-server."
        return super().objection(request, masking, trust)

    def _describe_sums(self, sums: str, trust: Trust) -> str:
        return f"this farm's own sums of {sums}, unmasked, which can say much about single {self.plan.noun}s"


class SecureAggregation(PrivacyPolicy):
    """The server sees only totals, over enough farms and examples that none stands out."""

    level = PrivacyLevel.SECURE_AGGREGATION
    is_masked = True
    shows_classes = False
    guards_cohorts = True
    min_class_examples = MIN_GROUP_SIZE
    max_weight = 0.8

    def min_farms(self, *, all_trusting: bool) -> int:
        return 1 if all_trusting else MIN_MASKED_FARMS

    def _describe_sums(self, sums: str, trust: Trust) -> str:
        company = "the farms, however few" if trust.trusts_server else "three or more farms"
        return f"masked sums of {sums} over {company}"


class DifferentialPrivacy(SecureAggregation):
    """The server sees only noisy totals. Each farm adds a part of the noise, under its masks."""

    level = PrivacyLevel.DIFFERENTIAL_PRIVACY
    adds_noise = True
    shows_datasets = False
    # The noise covers any difference between two sums.
    guards_cohorts = False

    @property
    def noise_quorum(self) -> int:
        return self.plan.quorum or min(max(self.plan.farms // 2 + 1, MIN_MASKED_FARMS), self.plan.farms)

    @property
    def budget(self) -> float:
        return rho_for(self.plan.epsilon or 0, self.plan.delta)

    def epsilon_spent(self, rho: float) -> float:
        return epsilon_of(rho, self.plan.delta)

    def quorum(self, members: int) -> int:
        return self.noise_quorum

    def objection(self, request: PlanRequest, masking: Masking | None, trust: Trust) -> str | None:
        if self.level not in request.privacy_levels:
            return "The server asked for something that differential privacy withholds."
        # Quantizing a farm's noisy integers again would void the guarantee.
        if masking and any(quantizer.step != 1 for quantizer in masking.quantizers.values()):
            return "The server asked for noise in a form that would not protect the photos."
        return super().objection(request, masking, trust)

    def protect(self, request: SumRequest, arrays: Arrays) -> Arrays:
        """Add this farm's noise. One example must move each array by a length of at most 1."""
        rho = (request.privacy_cost or 0) / len(arrays)
        return {name: add_noise(total, rho, self.noise_quorum) for name, total in arrays.items()}

    def _describe_sums(self, sums: str, trust: Trust) -> str:
        noise = f"epsilon {self.plan.epsilon:g}, delta {self.plan.delta:g}"
        return f"only sums of {sums} over the farms, with noise that hides any one {self.plan.noun} ({noise})"


def policy_of(plan: Plan) -> PrivacyPolicy:
    """Return the policy that a plan's `privacy` and `epsilon` choose."""
    if plan.epsilon:
        return DifferentialPrivacy(plan)
    return SecureAggregation(plan) if plan.is_masked else Plain(plan)
