"""Store the invitations that this account holds, and choose which one a farm shows to which server."""

import sys
import time
from getpass import getpass
from pathlib import Path

from pydantic import Field

from ...common.errors import UserError
from ...common.io.credentials import Invitation, LocalKey, local_key_file
from ...common.io.disk import remove_file
from ...common.io.files import data_folder
from ...common.io.hashing import short_hash
from ...common.io.private_file import PrivateFile, load_private_file
from ...common.protocol.link import Address


class _StoredInvitation(PrivateFile):
    invitation: Invitation
    farms: dict[str, float] = Field(default_factory=dict)
    """When each farm on this machine was last given it."""


class Keyring:
    """One farm's access to the invitations that are stored for this account.

    Args:
        farm: An id that tells apart the farms that run on one account.
        code: An invitation's code. If given, it is stored, and no other is used.
    """

    def __init__(self, farm: str, code: str | None) -> None:
        self._farm = farm
        self._folder = data_folder() / "invitations"
        self._given = self._store(code) if code else None

    def invitation_for(self, pin: str, server: Address) -> Invitation:
        """Return the invitation to show a server, prompting for a code if none fits and there is a terminal.

        Args:
            pin: The pin of the key that the server presented.
            server: Its address, for messages.

        Raises:
            UserError: There is no invitation for that key, or several and none is known to be this farm's.
        """
        if self._given is None:
            stored = [load_private_file(_StoredInvitation, path) for path in self._folder.glob("*.json")]
            if known := self._best_for(pin, stored):
                return known
            if not sys.stdin.isatty():
                if stored:
                    raise UserError(_wrong_server_message(server))
                raise UserError(
                    f"This farm has no invitation to {server}. Ask its operator to run `farm-server invite NAME`, "
                    "and give the code once with --invite."
                )
            self._given = self._store(getpass(f"Invitation code for {server} (it stays hidden): "))
        if self._given.pin != pin:
            raise UserError(_wrong_server_message(server))
        return self._given

    def forget(self, invitation: Invitation) -> None:
        """Remove a stored invitation, such as one that the server has refused."""
        remove_file(self._path(invitation))

    def _best_for(self, pin: str, stored: list[_StoredInvitation]) -> Invitation | None:
        """Choose this farm's latest invitation, else the key of a server on this account, else the only fitting one."""
        for_server = [entry for entry in stored if entry.invitation.pin == pin]
        if given_to_farm := [entry for entry in for_server if self._farm in entry.farms]:
            return max(given_to_farm, key=lambda entry: entry.farms[self._farm]).invitation
        if local := local_invitation(pin):
            return local
        if len(for_server) > 1:
            raise UserError("This account holds several invitations to that server. Give this farm's with --invite.")
        return for_server[0].invitation if for_server else None

    def _store(self, code: str) -> Invitation:
        invitation = Invitation.from_code(code)
        path = self._path(invitation)
        stored = (
            load_private_file(_StoredInvitation, path) if path.exists() else _StoredInvitation(invitation=invitation)
        )
        stored.farms[self._farm] = time.time()
        stored.save(path)
        return invitation

    def _path(self, invitation: Invitation) -> Path:
        return self._folder / f"{short_hash(invitation.code().encode())}.json"


def local_invitation(pin: str) -> Invitation | None:
    """Return the local key of the server on this machine and account, if `pin` is that server's, and else None."""
    local = load_private_file(LocalKey, local_key_file()).invitation if local_key_file().exists() else None
    return local if local and local.pin == pin else None


def _wrong_server_message(server: Address) -> str:
    return (
        f"{server} is not the server that invited this farm, so nothing was sent to it. Check the address, "
        "or ask its operator for an invitation and give it with --invite."
    )
