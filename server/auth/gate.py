"""Decide whether a farm may connect, from its greeting, before the server says or reads anything else."""

import hmac

import grpc
from pydantic import BaseModel, ValidationError

from ...common.errors import UserError
from ...common.io.credentials import checked_farm_name
from ...common.protocol.link import PROTOCOL, Greeting
from .invitations import invited_farms, look_up

ASK_OPERATOR = "Ask the operator for an invitation, and give it with --invite."


class RefusalError(Exception):
    """A farm is not let in, for a reason that it is told.

    Args:
        reason: The message for the farm.
        about_secret: Whether its secret is at fault. The gRPC status then tells the farm to forget that invitation.
    """

    def __init__(self, reason: str, *, about_secret: bool = False) -> None:
        super().__init__(reason)
        self.code = grpc.StatusCode.UNAUTHENTICATED if about_secret else grpc.StatusCode.FAILED_PRECONDITION


class _AnyGreeting(BaseModel):
    """The one field that a greeting has in every version of the protocol."""

    protocol: int


def read_greeting(content: str | bytes) -> Greeting:
    """Parse a farm's greeting, and raise `RefusalError` if it is malformed or of another protocol."""
    try:
        protocol = _AnyGreeting.model_validate_json(content).protocol
        if protocol != PROTOCOL:
            older = "on this farm" if protocol < PROTOCOL else "on the server"
            raise RefusalError(f"It speaks protocol {PROTOCOL} and this farm {protocol}. Upgrade farmfed {older}.")
        return Greeting.model_validate_json(content)
    except ValidationError:
        raise RefusalError(f"Only farm-client can join. {ASK_OPERATOR}", about_secret=True) from None


def authenticate(greeting: Greeting, local_secret: str) -> str:
    """Check the secret in a greeting, and return the farm's name.

    An invited farm has the name on its invitation. One on the server's own account names itself.

    Args:
        greeting: What the farm sent.
        local_secret: The secret that farms on the server's own account show in place of an invitation's.

    Raises:
        RefusalError: The secret is unknown or revoked, or a local farm's name is not allowed.
    """
    if hmac.compare_digest(greeting.secret.encode(), local_secret.encode()):
        try:
            name = checked_farm_name(greeting.name)
        except UserError as error:
            raise RefusalError(str(error)) from None
        if name in invited_farms():
            raise RefusalError(f"The name {name} belongs to an invitation. Give that code, or another --name.")
        return name
    issued = look_up(greeting.secret)
    if issued is None or issued.revoked:
        problem = "was revoked" if issued else "is not one that this server gave"
        raise RefusalError(f"Its invitation {problem}. {ASK_OPERATOR}", about_secret=True)
    return issued.farm
