"""The steps of secure aggregation that come before and after a masked sum. Their replies are bytes."""

from ...secagg.masking import Seats, SessionId
from ...secagg.roster import Digest, Roster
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
    """Have a farm make fresh secrets for a session.

    It returns its place on the ring, its public keys, and a tag by which each neighbour knows that the keys are its.
    """

    kind = "keys"

    session: SessionId
    cohort: Digest
    recoverable: bool
    """The secrets will be shared, so that the sum can be opened without farms that drop out."""


class SharesRequest(Request):
    """Hand a farm all seats' keys and its neighbours' tags, which are attached.

    In a recoverable session it encrypts, for each of its neighbours, a Shamir share of its two seeds.
    """

    kind = "shares"

    session: SessionId
    absent: Seats
    """The farms that gave no keys."""


class ConfirmRequest(Request):
    """Have a farm tell every other, by a tag, which farms it takes to be in the sum. This is the consistency round."""

    kind = "confirm"

    session: SessionId
    lost: Seats
    """The farms that are not."""


class UnmaskRequest(Request):
    """Have a farm check the attached confirmations, and return one share from each attached box.

    That is the share of the sender's own mask if the sender is in the sum, and else the share of its key.
    For its own box the farm returns the seed of its own mask.
    """

    kind = "unmask"

    session: SessionId
