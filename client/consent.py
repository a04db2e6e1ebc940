"""What a farm agrees to. It judges every ask for itself, whatever the server says."""

from dataclasses import dataclass

from ..common.config.plan import STRATEGY_NAMES, Plan
from ..common.config.plugins import added_strategies
from ..common.protocol import messages
from ..common.secagg.neighbourhood import MAX_WEIGHT, MIN_FARMS, Masking
from .accountant import PrivacyAccountant

NOTHING_LEAVES = "No photo or file name leaves this farm. The server learns:"
ABOUT_THE_FARM = (
    "  - this farm's number of photos, its classes, its F1 on each, and how far its class mix is from the others';"
)


class DeclinedError(Exception):
    """The message is for the farm's technician and for the operator."""

    def __init__(self, message: str, *, for_the_farm: str = "") -> None:
        super().__init__(message)
        self.for_the_farm = for_the_farm or message


@dataclass
class Consent:
    trusts_server: bool
    is_local: bool = False
    """On the server's own machine and account, where masks hide nothing."""
    ledger: PrivacyAccountant | None = None

    @property
    def fewest_farms(self) -> int:
        return 1 if self.trusts_server or self.is_local else MIN_FARMS

    def notice(self, plan: Plan) -> list[str]:
        valued = "  - from this farm's own statistics, what it contributes and whether it seems to do harm."
        lines = self._notice_for_tables(plan) if plan.target else self._notice_for_photos(plan)
        return [*lines, valued] if plan.contributions else lines

    def _notice_for_photos(self, plan: Plan) -> list[str]:
        if plan.epsilon:
            noise = f"(epsilon {plan.epsilon:g}, delta {plan.delta:g})"
            return [NOTHING_LEAVES, f"  - only sums over the farms, with noise that hides any one photo {noise}."]
        if not plan.is_masked:
            plain = (
                "  - this farm's own updates and sums, unmasked, from which it could recover features of single photos."
            )
            return [NOTHING_LEAVES, ABOUT_THE_FARM, plain]
        company = "the farms, however few" if self.trusts_server else "three or more farms"
        sums = f"  - masked sums of updates, features and scores over {company}."
        return [NOTHING_LEAVES, ABOUT_THE_FARM, sums]

    def _notice_for_tables(self, plan: Plan) -> list[str]:
        sums = (
            "masked sums over the farms"
            if plan.is_masked
            else "this farm's own sums, unmasked, which can show single rows and categories"
        )
        listed = f", or on this farm alone for {', '.join(plan.categories)}" * bool(plan.categories)
        return [
            "No row leaves this farm. The server learns:",
            "  - this farm's number of rows, the headings of its usable columns, "
            f"and its classes of {plan.target}, if any;",
            f"  - {sums}, and the categories that have five rows on two farms or more{listed}.",
        ]

    def require(self, ask: messages.Planned, masking: Masking | None) -> None:
        plan = ask.plan
        if not plan.is_masked and not self.trusts_server:
            raise DeclinedError(
                "The plan has farms send their updates unmasked. To agree to that, give --trust-server."
            )
        if plan.strategy not in STRATEGY_NAMES and plan.strategy not in added_strategies():
            raise DeclinedError(f"The plan's strategy {plan.strategy} is not installed on this farm.")
        if isinstance(ask, messages.Summed) and plan.is_masked != bool(masking):
            raise DeclinedError("The server's ask does not fit the privacy that its plan states.")
        if isinstance(ask, messages.Statistics) and not plan.contributions:
            raise DeclinedError("The server asked for this farm's own statistics, which its plan does not provide for.")
        if plan.epsilon and not isinstance(ask, messages.Census | messages.Release | messages.Finish):
            raise DeclinedError("The server asked for something that differential privacy withholds.")
        if isinstance(ask, messages.Release) and not (plan.epsilon and masking and _is_exact(masking)):
            raise DeclinedError("The server asked for noise in a form that would not protect the photos.")
        alone = masking and len(masking.neighbourhood.keys) == self.fewest_farms == 1
        if isinstance(ask, messages.Weighed) and masking and ask.weight > MAX_WEIGHT and not alone:
            raise DeclinedError(
                f"The server gave this farm a weight over {MAX_WEIGHT}, so the sum would be its own update."
            )
        if self.ledger and not isinstance(ask, messages.Finish) and (objection := self.ledger.objection(ask)):
            raise DeclinedError(objection)


def _is_exact(masking: Masking) -> bool:
    """Rounding a farm's noisy numbers again would void the guarantee."""
    return all(grid.step == 1 for grid in masking.quantizers.values())
