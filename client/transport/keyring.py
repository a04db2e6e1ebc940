"""The invitations that this account holds, and which one a farm shows to which server."""

import sys
import time
from getpass import getpass
from pathlib import Path

from pydantic import Field

from ...common.errors import UserError
from ...common.io.credentials import Invitation, LocalKey, local_key_file
from ...common.io.files import data_home
from ...common.io.hashing import short_hash
from ...common.io.private_file import PrivateFile, load_private_file
from ...common.protocol.link import Address


class _Held(PrivateFile):
    invitation: Invitation
    farms: dict[str, float] = Field(default_factory=dict)
    """When each farm on this machine was last given it."""


class Keyring:
    def __init__(self, farm: str, code: str | None) -> None:
        """`farm` tells apart the farms that run on one account."""
        self._farm = farm
        self._folder = data_home() / "invitations"
        self._given = self._keep(code) if code else None

    def invitation_for(self, pin: str, server: Address) -> Invitation:
        if self._given is None:
            held = [load_private_file(_Held, path) for path in self._folder.glob("*.json")]
            if known := self._best_for(pin, held):
                return known
            if not sys.stdin.isatty():
                if held:
                    raise UserError(_other_server(server))
                raise UserError(
                    f"This farm has no invitation to {server}. Ask its operator to run `farm-server invite NAME`, "
                    "and give the code once with --invite."
                )
            self._given = self._keep(getpass(f"Invitation code for {server} (it stays hidden): "))
        if self._given.pin != pin:
            raise UserError(_other_server(server))
        return self._given

    def forget(self, invitation: Invitation) -> None:
        self._path(invitation).unlink(missing_ok=True)

    def _best_for(self, pin: str, held: list[_Held]) -> Invitation | None:
        """This farm's own, else the key of a server on this account, else the only one for that server."""
        fitting = [one for one in held if one.invitation.pin == pin]
        if own := [one for one in fitting if self._farm in one.farms]:
            return max(own, key=lambda one: one.farms[self._farm]).invitation
        if local := local_invitation(pin):
            return local
        if len(fitting) > 1:
            raise UserError("This account holds several invitations to that server. Give this farm's with --invite.")
        return fitting[0].invitation if fitting else None

    def _keep(self, code: str) -> Invitation:
        invitation = Invitation.from_code(code)
        path = self._path(invitation)
        held = load_private_file(_Held, path) if path.exists() else _Held(invitation=invitation)
        held.farms[self._farm] = time.time()
        held.save(path)
        return invitation

    def _path(self, invitation: Invitation) -> Path:
        return self._folder / f"{short_hash(invitation.code().encode())}.json"


def local_invitation(pin: str) -> Invitation | None:
    """If that is the key of a server on this machine and account."""
    local = load_private_file(LocalKey, local_key_file()).invitation if local_key_file().exists() else None
    return local if local and local.pin == pin else None


def _other_server(server: Address) -> str:
    return (
        f"{server} is not the server that invited this farm, so nothing was sent to it. Check the address, "
        "or ask its operator for an invitation and give it with --invite."
    )
