"""Who takes part: the census of each farm that arrives, the quorum, and starting a step again when farms are lost."""

import time
from collections.abc import Callable, Collection
from typing import TypeVar

from flwr.common import FitRes

from ..common.class_names import class_numbers, unaliased, unknown_classes
from ..common.dp.accounting import rho_for
from ..common.errors import UserError
from ..common.io.console import counted, duration, say
from ..common.protocol.messages import Census, DatasetInfo, Dismiss
from .aggregation.dispatch import StartAgainError, TooFewFarmsError
from .aggregation.federation import BadSumError, Federation
from .state import Member, RunState
from .transport.client_manager import ClientManager

Result = TypeVar("Result")

LONGEST_WAIT = 7 * 86400
SECONDS_BETWEEN_LOOKS = 0.2
SECONDS_FOR_CENSUS = 30
SECONDS_BEFORE_RETRY = 10
SECONDS_TO_SETTLE = 45
WHOSE_FAULT = (
    "Some farm is faulty, and masks hide which. The same command tries again, and a trusted-server plan would name it."
)
WHY_THREE = "A masked sum needs three farms, unless each gives farm-client --trust-server."


class Membership:
    def __init__(self, clients: ClientManager, federation: Federation, state: RunState) -> None:
        self._clients = clients
        self._federation = federation
        self._state = state
        self._next_census: dict[str, float] = {}

    @property
    def quorum(self) -> int:
        plan = self._state.plan
        if plan.epsilon:
            return plan.noise_quorum
        return plan.quorum or min(plan.farms, len(self._state.members)) // 2 + 1

    def here(self, among: Collection[str] | None = None) -> list[str]:
        members = self._state.members
        return sorted(farm for farm in (members if among is None else among) if not members[farm].away)

    def assemble(self) -> list[str]:
        """The farms that a run starts with."""
        return self._gather(self._state.plan.farms if self._clients.more_may_come else 1)

    def retry_on_dropout(self, step: Callable[[list[str]], Result]) -> Result:
        """Run `step` on the farms that are here. If it loses too many, run it again without them."""
        failed: set[str] = set()
        while True:
            try:
                return step(self._gather(self.quorum, rather_not=failed))
            except BadSumError as error:
                raise UserError(f"A masked sum is unsound: {error}. {WHOSE_FAULT}") from None
            except TooFewFarmsError as error:
                for farm, cause in error.failed.items():
                    if not isinstance(cause, StartAgainError):
                        failed.add(farm)
                        self._next_census[farm] = time.monotonic() + SECONDS_BEFORE_RETRY

    def admit_arrivals(self) -> None:
        plan, members, now = self._state.plan, self._state.members, time.monotonic()
        rho_left = max(rho_for(plan.epsilon, plan.delta) - self._state.descent.rho_spent, 0) if plan.epsilon else 0
        arrivals = [
            farm
            for farm in self._clients.present()
            if (farm not in members or members[farm].away) and self._next_census.get(farm, now) <= now
        ]
        census = self._federation.collect(
            Census(plan=plan, rho_left=rho_left), arrivals, _holdings, need=0, patience=SECONDS_FOR_CENSUS
        )
        self._next_census |= dict.fromkeys(census.failed, time.monotonic() + SECONDS_BEFORE_RETRY)
        for farm, holdings in census.value.items():
            if objection := self._objection(farm, holdings):
                say(f"{farm} cannot take part. {objection}")
                self._federation.collect(Dismiss(reason=objection), [farm], lambda *_: None, need=0, patience=5)
                self._federation.exchange.say_goodbye(farm)
            else:
                verb = "is back" if farm in members else "joined"
                bringing = (
                    f" with {counted(holdings.examples, plan.noun)}"
                    + f" of {', '.join(holdings.classes)}" * bool(holdings.classes)
                )
                say(f"{farm} {verb}{bringing if holdings.examples else ''}.")
                if self._state.classes and (unknown := unknown_classes(self._named(holdings), self._state.classes)):
                    say(f"The run's classes are fixed by now, so it leaves out {farm}'s {', '.join(unknown)}.")
                member = members.setdefault(farm, Member(holdings=holdings))
                member.holdings, member.away = holdings, False

    def _gather(self, need: int, *, rather_not: Collection[str] = ()) -> list[str]:
        self.admit_arrivals()
        if not self._suffice(self.here(), need):
            self._wait_for(need)
            # Farms that lost their links together come back seconds apart, and none should miss the step for that.
            settled = time.monotonic() + min(SECONDS_TO_SETTLE, self._state.plan.patience)
            while len(self.here()) < len(self._state.members) and time.monotonic() < settled:
                self._look_again()
            return self.here()
        others = [farm for farm in self.here() if farm not in rather_not]
        return others if self._suffice(others, need) else self.here()

    def _wait_for(self, need: int) -> None:
        deadline, announced = time.monotonic() + LONGEST_WAIT, None
        while not self._suffice(self.here(), need):
            here, fewest = len(self.here()), self._federation.fewest(self.here())
            if not self._clients.more_may_come:
                raise UserError(f"The run needs {counted(max(need, fewest), 'farm')}, and {here} can take part.")
            if time.monotonic() > deadline:
                raise UserError(f"Too few farms came in {duration(LONGEST_WAIT)}. The same command resumes the run.")
            if announced != here:
                announced = here
                say(f"Waiting for farms: {here} of {max(need, fewest)} are here.", *[WHY_THREE] * (fewest > need))
            self._look_again()

    def _suffice(self, farms: list[str], need: int) -> bool:
        return len(farms) >= max(need, self._federation.fewest(farms))

    def _look_again(self) -> None:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        self.admit_arrivals()
        if not self._state.stages_done:
            for farm in self._state.members.keys() - self._clients.present():
                say(f"{farm} left before the run started.")
                del self._state.members[farm]

    def _named(self, holdings: DatasetInfo) -> list[str]:
        return unaliased(holdings.classes, self._state.plan.aliases)

    def _objection(self, farm: str, holdings: DatasetInfo) -> str | None:
        plan, member = self._state.plan, self._state.members.get(farm)
        if member and member.distrusted:
            return f"The server distrusts it, since {member.distrusted}."
        if plan.epsilon:
            return None
        if holdings.examples < plan.min_examples:
            return f"It has {counted(holdings.examples, plan.noun)}, and the plan asks for {plan.min_examples}."
        if max(len(holdings.classes), 1) < plan.min_classes:
            return f"It has {counted(len(holdings.classes), 'class')}, and the plan asks for {plan.min_classes}."
        if self._state.classes and not holdings.classes:
            return "It has no classes, and the run learns classes."
        if (
            plan.classes
            and max(class_numbers(self._named(holdings), unaliased(plan.classes, plan.aliases)), default=-1) < 0
        ):
            return "It has none of the plan's classes."
        return None


def _holdings(farm: str, reply: FitRes) -> DatasetInfo:
    return DatasetInfo.model_validate_json(str(reply.metrics.get("holdings")))
