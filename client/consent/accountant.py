"""The privacy accountant, which adds up what a farm has spent over all its runs."""

import math
from collections.abc import Sequence
from pathlib import Path

from ...common.dp.accounting import epsilon_of, rho_for
from ...common.io.private_file import PrivateFile, load_private_file
from ...common.privacy import policy_of
from ...common.protocol.request import PlanRequest, SumRequest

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
    """One farm's privacy ledger. It takes over from any earlier account that had some of the same examples.

    Args:
        folder: Holds the accounts of all farms on this machine.
        farm: Names this farm's account.
        keys: The hashes of its examples.
        ceiling: The most epsilon to spend. It lasts until another is given, and infinity lifts it.
    """

    def __init__(self, folder: Path, farm: str, keys: Sequence[str], ceiling: float | None) -> None:
        self._path = folder / f"{farm}.json"
        held = set(keys)
        accounts = {path: load_private_file(_Account, path) for path in folder.glob("*.json")}
        ours = [account for path, account in accounts.items() if path == self._path or account.sample & held]
        if ceiling is None:
            earlier = [accounts[self._path]] if self._path in accounts else ours
            ceiling = min((account.ceiling for account in earlier if account.ceiling), default=math.inf)
        self._account = _Account(
            rho=max((account.rho for account in ours), default=0),
            ceiling=ceiling if ceiling < math.inf else None,
            unprotected=any(account.unprotected for account in ours),
            sample=frozenset(sorted(held)[:SAMPLE]),
        )
        self._account.save(self._path)

    @property
    def ceiling(self) -> float | None:
        """The most epsilon that the farm spends over all runs, if it has set that."""
        return self._account.ceiling

    def objection(self, request: PlanRequest) -> str | None:
        """Say why the farm's ceiling forbids this request, if it does."""
        ceiling = self._account.ceiling
        if ceiling is None or request.privacy_cost is None:
            return None
        if not policy_of(request.plan).adds_noise:
            return f"The plan has no epsilon, and this farm's ceiling is {ceiling:g}. {HOW_TO_CHANGE}"
        if self._account.rho + request.privacy_cost > rho_for(ceiling, DELTA) * (1 + 1e-6):
            return f"The run would take this farm past its ceiling, epsilon {ceiling:g}. {HOW_TO_CHANGE}"
        return None

    def charge(self, request: SumRequest) -> None:
        """Record a reply. Call this before the reply leaves, and again whenever it is given again."""
        if request.privacy_cost:
            self._account.rho += request.privacy_cost
        elif self._account.unprotected:
            return
        else:
            self._account.unprotected = True
        self._account.save(self._path)

    def statement(self) -> str | None:
        """Say what the farm has spent, if anything."""
        account = self._account
        if not account.rho:
            return None
        ceiling = f" of at most {account.ceiling:g}" if account.ceiling else ""
        beside = " That does not count its runs without differential privacy." if account.unprotected else ""
        return f"Over all runs, this farm has spent epsilon {epsilon_of(account.rho, DELTA):.2f}{ceiling}.{beside}"
