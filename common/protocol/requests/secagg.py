"""The steps of secure aggregation that come before and after a masked sum. Their replies are bytes."""

from pydantic import Field

from ...config.plan import MAX_FARMS
from ...secagg.neighbourhood import Neighbourhood, SessionId
from ...secagg.roster import Roster
from ..request import Request


class GroupSecretRequest(Request):
    """Have the first farm of a roster encrypt a group secret for each of its farms."""

    kind = "group_secret"

    roster: Roster


class RosterRequest(Request):
    """Tell a farm with whom its next sums are taken. Its box with the group secret is attached."""

    kind = "roster"

    roster: Roster


class KeysRequest(Request):
    """Have a farm make fresh secrets for a session, and return its public keys."""

    kind = "keys"

    session: SessionId
    recoverable: bool
    """The secrets will be shared, so that the sum can be opened without farms that drop out."""


class SharesRequest(Request):
    """Have a farm encrypt, for each of its neighbours, a Shamir share of its two seeds."""

    kind = "shares"

    neighbourhood: Neighbourhood


class UnmaskRequest(Request):
    """Have a farm return one share from each attached box.

    That is the share of the sender's own mask if the sender is in the sum, and else the share of its key.
    """

    kind = "unmask"

    neighbourhood: Neighbourhood
    senders: tuple[int, ...]
    in_sum: tuple[int, ...]
    farms_in_sum: int = Field(ge=1, le=MAX_FARMS)
