"""Who takes part: the handshake with each farm that arrives, the quorum, and retrying a step when farms drop out."""

import time
from collections.abc import Callable, Collection

from ..common.class_names import resolve_aliases, unknown_classes
from ..common.errors import UserError
from ..common.io.console import counted, duration, say
from ..common.privacy import policy_of
from ..common.protocol.requests.control import DatasetInfo, DismissRequest, HandshakeRequest
from .aggregation.dispatch import StartAgainError, TooFewFarmsError
from .aggregation.federation import BadSumError, Federation
from .state import Member, RunState
from .transport.client_manager import ClientManager

LONGEST_WAIT = 7 * 86400
SECONDS_BETWEEN_LOOKS = 0.2
SECONDS_FOR_HANDSHAKE = 30
SECONDS_BEFORE_RETRY = 10
SECONDS_TO_SETTLE = 45
WHOSE_FAULT = (
    "Some farm is faulty, and masks hide which. The same command tries again, and a trusted-server plan would name it."
)
WHY_THREE = "A masked sum needs three farms, unless each gives farm-client --trust-server."
MOST_CHANGES = 3
"""How often one farm's data may change, and so make the run start over."""


class DataChangedError(Exception):
    """The data of some farms is no longer what the run has learnt from. The message says whose."""


class Membership:
    """Admits the farms that connect, and waits while there are too few."""

    def __init__(self, clients: ClientManager, federation: Federation, state: RunState) -> None:
        self._clients = clients
        self._federation = federation
        self._state = state
        self._privacy = policy_of(state.plan)
        self._next_handshake: dict[str, float] = {}

    @property
    def quorum(self) -> int:
        """The fewest farms that the run goes on with."""
        return self._privacy.quorum(len(self._state.members))

    def here(self, among: Collection[str] | None = None) -> list[str]:
        """List the members that are not away: all of them, or those `among` these."""
        members = self._state.members
        return sorted(farm for farm in (members if among is None else among) if not members[farm].away)

    def assemble(self) -> list[str]:
        """Wait for the farms that a run starts with, and return them."""
        if not self._clients.more_may_come:
            return self._gather(1)
        return self._gather(self.quorum if self._state.fresh_starts else self._state.plan.farms)

    def retry_on_dropout[T](self, step: Callable[[list[str]], T]) -> T:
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
                        self._next_handshake[farm] = time.monotonic() + SECONDS_BEFORE_RETRY

    def admit_arrivals(self) -> None:
        """Shake hands with each connected farm that is new or was away, and admit or dismiss it.

        Raises:
            DataChangedError: A member of the unfinished run has come back with other data.
        """
        members = self._state.members
        now = time.monotonic()
        arrivals = [
            farm
            for farm in self._clients.present()
            if (farm not in members or members[farm].away) and self._next_handshake.get(farm, now) <= now
        ]
        self._shake_hands(arrivals)

    def recheck(self) -> None:
        """Shake hands with the members again, now that the classes are fixed, and dismiss those that have none."""
        self._shake_hands(self.here())

    def _shake_hands(self, farms: list[str]) -> None:
        state = self._state
        members = state.members
        rho_left = max(self._privacy.budget - state.rho_spent, 0)
        request = HandshakeRequest(plan=state.plan, rho_left=rho_left, classes=state.classes)
        replies = self._federation.collect(dict.fromkeys(farms, request), need=0, patience=SECONDS_FOR_HANDSHAKE)
        self._next_handshake |= dict.fromkeys(replies.failed, time.monotonic() + SECONDS_BEFORE_RETRY)
        changed = [farm for farm, dataset in replies.value.items() if self._note_change(farm, dataset)]
        for farm, dataset in replies.value.items():
            if objection := self._objection(farm, dataset):
                self._federation.dispatcher.say_once(f"{farm} cannot take part. {objection}")
                self._federation.collect({farm: DismissRequest(reason=objection)}, need=0, patience=5)
                self._federation.dispatcher.say_goodbye(farm)
                if farm in members:
                    members[farm].away = True
            else:
                if farm not in members or members[farm].away:
                    self._announce(farm, dataset)
                member = members.setdefault(farm, Member(dataset=dataset))
                member.dataset = dataset
                member.away = False
        if changed:
            raise DataChangedError(f"The {self._state.plan.noun}s of {', '.join(changed)} have changed")

    def _note_change(self, farm: str, dataset: DatasetInfo) -> bool:
        """Record that a member's data has changed, and tell whether the run must start over for that."""
        member = self._state.members.get(farm)
        if not member or member.distrusted or self._state.finished or not dataset.is_other_data_than(member.dataset):
            return False
        member.earlier_revisions.append(member.dataset.revision)
        member.dataset = dataset
        if len(member.earlier_revisions) > MOST_CHANGES:
            member.distrusted = f"its {self._state.plan.noun}s keep changing"
        return True

    def _announce(self, farm: str, dataset: DatasetInfo) -> None:
        line = f"{farm} {'is back' if farm in self._state.members else 'joined'}"
        if dataset.examples:
            line += f" with {counted(dataset.examples, self._state.plan.noun)}"
            if dataset.classes:
                line += f" of {', '.join(dataset.classes)}"
        say(f"{line}.")
        named = resolve_aliases(dataset.classes, self._state.plan.aliases)
        if self._state.classes and (unknown := unknown_classes(named, self._state.classes)):
            say(f"The run's classes are fixed by now, so it leaves out {farm}'s {', '.join(unknown)}.")

    def _gather(self, need: int, *, rather_not: Collection[str] = ()) -> list[str]:
        """Return at least `need` farms, waiting if necessary. Those in `rather_not` are used only if needed."""
        self.admit_arrivals()
        if not self._suffice(self.here(), need):
            try:
                self._wait_for(need)
            finally:
                self._state.waiting_for = ""
            # Farms that lost their links together come back seconds apart, and none should miss the step for that.
            settled = time.monotonic() + min(SECONDS_TO_SETTLE, self._state.plan.patience)
            while len(self.here()) < len(self._state.members) and time.monotonic() < settled:
                self._look_again()
            return self.here()
        others = [farm for farm in self.here() if farm not in rather_not]
        return others if self._suffice(others, need) else self.here()

    def _wait_for(self, need: int) -> None:
        deadline = time.monotonic() + LONGEST_WAIT
        announced = None
        while not self._suffice(self.here(), need):
            here = len(self.here())
            wanted = max(need, self._federation.min_farms(self.here()))
            if not self._clients.more_may_come:
                raise UserError(f"The run needs {counted(wanted, 'farm')}, and {here} can take part.")
            if time.monotonic() > deadline:
                raise UserError(f"Too few farms came in {duration(LONGEST_WAIT)}. The same command resumes the run.")
            self._state.waiting_for = f"farms: {here} of {wanted} are here"
            if announced != here:
                announced = here
                say(f"Waiting for {self._state.waiting_for}.", *([WHY_THREE] if wanted > need else []))
            self._look_again()

    def _suffice(self, farms: list[str], need: int) -> bool:
        return len(farms) >= max(need, self._federation.min_farms(farms))

    def _look_again(self) -> None:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        self.admit_arrivals()
        if not (self._state.stages_done or self._state.fresh_starts):
            for farm in self._state.members.keys() - self._clients.present():
                say(f"{farm} left before the run started.")
                del self._state.members[farm]

    def _objection(self, farm: str, dataset: DatasetInfo) -> str | None:
        """Say why a farm with this data cannot take part, if it cannot."""
        plan = self._state.plan
        if (member := self._state.members.get(farm)) and member.distrusted:
            return f"The server distrusts it, since {member.distrusted}."
        twins = [
            name for name, other in self._state.members.items() if name != farm and other.dataset.key == dataset.key
        ]
        if twins:
            return f"It has the key of {twins[0]}, as if from a copy of its data folder. Delete ledger.json there."
        if not self._privacy.shows_datasets or (member and self._state.finished):
            return None
        if dataset.examples < plan.min_examples:
            return f"It has {counted(dataset.examples, plan.noun)}, and the plan asks for {plan.min_examples}."
        if dataset.misfit == "too few classes":
            return f"It has fewer than the {plan.min_classes} classes that the plan asks for."
        if self._state.classes and not dataset.has_classes:
            return "It has no classes, and the run learns classes."
        if dataset.misfit and plan.classes:
            return "It has none of the plan's classes."
        if dataset.misfit:
            return f"It has none of the run's classes, which are {', '.join(self._state.classes)}."[:1000]
        return None
