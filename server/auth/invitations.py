"""Issue, look up and revoke the invitations that let farms join. Only a hash of each secret is kept."""

import hashlib
import secrets
from pathlib import Path

from ...common.errors import UserError
from ...common.io.credentials import SECRET_BYTES, Invitation, checked_farm_name, server_folder
from ...common.io.private_file import PrivateFile, load_private_file


class IssuedInvitation(PrivateFile):
    """The server's record of one invitation, in a file that is named by the hash of its secret."""

    farm: str
    pin: str
    revoked: bool = False


def invite(farm: str, pin: str) -> Invitation:
    """Issue a new invitation for a farm. Its earlier codes stay valid until it is revoked.

    Args:
        farm: The name that the farm will have in runs.
        pin: The server's `Identity.pin`, by which the farm will recognise it.
    """
    invitation = Invitation(pin=pin, secret=secrets.token_hex(SECRET_BYTES))
    IssuedInvitation(farm=checked_farm_name(farm), pin=pin).save(_path(invitation.secret))
    return invitation


def revoke(farm: str) -> None:
    """Revoke all of a farm's invitations, or raise `UserError` if it never had one."""
    by_path = {path: issued for path, issued in _load_all().items() if issued.farm == farm.strip()}
    if not by_path:
        raise UserError(f"No farm named '{farm}' was invited. `farm-server status` lists those that were.")
    for path, issued in by_path.items():
        issued.revoked = True
        issued.save(path)


def look_up(secret: str) -> IssuedInvitation | None:
    """Return the invitation that has this secret, revoked or not, or None if there is none."""
    path = _path(secret)
    return load_private_file(IssuedInvitation, path) if path.exists() else None


def invited_farms() -> dict[str, bool]:
    """Return every farm that was invited, with whether it has a code that is not revoked."""
    invitations = _load_all().values()
    valid = {issued.farm for issued in invitations if not issued.revoked}
    return {issued.farm: issued.farm in valid for issued in invitations}


def needing_new_codes(pin: str) -> list[str]:
    """Return the farms whose valid codes all pin another key than `pin`, and so cannot connect."""
    valid = [issued for issued in _load_all().values() if not issued.revoked]
    return sorted({issued.farm for issued in valid} - {issued.farm for issued in valid if issued.pin == pin})


def _load_all() -> dict[Path, IssuedInvitation]:
    return {path: load_private_file(IssuedInvitation, path) for path in (server_folder() / "invited").glob("*.json")}


def _path(secret: str) -> Path:
    return server_folder() / "invited" / f"{hashlib.sha256(secret.encode()).hexdigest()}.json"
