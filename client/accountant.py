"""The privacy that a farm has spent, over all its runs."""

import math
from collections.abc import Sequence
from pathlib import Path

from ..common.dp.accounting import epsilon_of, rho_for
from ..common.io.private_file import PrivateFile, load_private_file
from ..common.protocol import messages

DELTA = 1e-5
SAMPLE = 64
HOW_TO_CHANGE = "Its --max-epsilon sets that."


class _Account(PrivateFile):
    rho: float = 0
    ceiling: float | None = None
    """As epsilon."""
    unprotected: bool = False
    """The farm has also been in a run without differential privacy."""
    sample: frozenset[str] = frozenset()
    """Some of its examples' keys, by which the account is found again when the photos move."""


class PrivacyAccountant:
    def __init__(self, folder: Path, farm: str, keys: Sequence[str], ceiling: float | None) -> None:
        """A `ceiling` lasts until another is given. Infinity lifts it."""
        self._path, held = folder / f"{farm}.json", set(keys)
        accounts = {path: load_private_file(_Account, path) for path in folder.glob("*.json")}
        ours = [one for path, one in accounts.items() if path == self._path or not one.sample.isdisjoint(held)]
        if ceiling is None:
            earlier = [accounts[self._path]] if self._path in accounts else ours
            ceiling = min((one.ceiling for one in earlier if one.ceiling), default=math.inf)
        self._account = _Account(
            rho=max((one.rho for one in ours), default=0),
            ceiling=ceiling if ceiling < math.inf else None,
            unprotected=any(one.unprotected for one in ours),
            sample=frozenset(sorted(held)[:SAMPLE]),
        )
        self._account.save(self._path)

    def objection(self, ask: messages.Planned) -> str | None:
        account, plan = self._account, ask.plan
        if account.ceiling is None:
            return None
        if not plan.epsilon:
            return f"The plan has no epsilon, and this farm's ceiling is {account.ceiling:g}. {HOW_TO_CHANGE}"
        cost = ask.rho if isinstance(ask, messages.Release) else ask.rho_left if isinstance(ask, messages.Census) else 0
        if account.rho + cost > rho_for(account.ceiling, DELTA) * (1 + 1e-6):
            return f"The run would take this farm past its ceiling, epsilon {account.ceiling:g}. {HOW_TO_CHANGE}"
        return None

    def charge(self, ask: messages.Summed) -> None:
        """Before the answer leaves, and again whenever it is given again."""
        if isinstance(ask, messages.Release):
            self._account.rho += ask.rho
        elif self._account.unprotected:
            return
        else:
            self._account.unprotected = True
        self._account.save(self._path)

    def statement(self) -> list[str]:
        account = self._account
        if not account.rho:
            return []
        ceiling = f" of at most {account.ceiling:g}" if account.ceiling else ""
        beside = " That does not count its runs without differential privacy." if account.unprotected else ""
        return [f"Over all runs, this farm has spent epsilon {epsilon_of(account.rho, DELTA):.2f}{ceiling}.{beside}"]
