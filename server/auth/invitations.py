"""Which farms may join. Only a hash of each secret is kept."""

import hashlib
import secrets
from pathlib import Path

from ...common.errors import UserError
from ...common.io.credentials import SECRET_BYTES, Invitation, checked_farm_name, server_home
from ...common.io.private_file import PrivateFile, load_private_file


class Issued(PrivateFile):
    farm: str
    pin: str
    revoked: bool = False


def invite(farm: str, pin: str) -> Invitation:
    """The farm's earlier codes stay valid until it is revoked."""
    invitation = Invitation(pin=pin, secret=secrets.token_hex(SECRET_BYTES))
    Issued(farm=checked_farm_name(farm), pin=pin).save(_path(invitation.secret))
    return invitation


def revoke(farm: str) -> None:
    theirs = {path: issued for path, issued in _all().items() if issued.farm == farm.strip()}
    if not theirs:
        raise UserError(f"No farm named '{farm}' was invited. `farm-server status` lists those that were.")
    for path, issued in theirs.items():
        issued.revoked = True
        issued.save(path)


def look_up(secret: str) -> Issued | None:
    path = _path(secret)
    return load_private_file(Issued, path) if path.exists() else None


def invited_farms() -> dict[str, bool]:
    """Whether each has a code that is not revoked."""
    issued = _all().values()
    return {one.farm: False for one in issued} | {one.farm: True for one in issued if not one.revoked}


def needing_new_codes(pin: str) -> list[str]:
    """Farms whose codes all pin another key."""
    valid = [one for one in _all().values() if not one.revoked]
    return sorted({one.farm for one in valid} - {one.farm for one in valid if one.pin == pin})


def _all() -> dict[Path, Issued]:
    return {path: load_private_file(Issued, path) for path in (server_home() / "invited").glob("*.json")}


def _path(secret: str) -> Path:
    return server_home() / "invited" / f"{hashlib.sha256(secret.encode()).hexdigest()}.json"
