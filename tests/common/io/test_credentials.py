import pytest
from hypothesis import given
from hypothesis import strategies as st

from farmfed.common.errors import UserError
from farmfed.common.io.credentials import Invitation

invitations = st.builds(
    Invitation,
    pin=st.binary(min_size=20, max_size=20).map(bytes.hex),
    secret=st.binary(min_size=16, max_size=16).map(bytes.hex),
)


@given(invitations)
def test_an_invitation_survives_being_typed(invitation):
    assert Invitation.from_code(" " + invitation.code().upper().replace("-", " \n")) == invitation


@given(invitations, st.integers(0, 63))
def test_a_typo_in_an_invitation_is_noticed(invitation, place):
    code = invitation.code().replace("-", "")
    with pytest.raises(UserError, match="mistyped"):
        Invitation.from_code(code[:place] + ("a" if code[place] != "a" else "b") + code[place + 1 :])
