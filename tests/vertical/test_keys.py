import pytest
from hypothesis import given
from hypothesis import strategies as st

from farmfed.common.errors import BadMessageError
from farmfed.vertical.keys import PsiClient, PsiServer

keys = st.sets(st.text("ab\té", max_size=3))


@given(keys, keys)
def test_the_intersection_is_exact(ours, theirs):
    client, server = PsiClient(sorted(ours)), PsiServer(sorted(theirs))
    assert client.intersection(server.setup, server.respond(client.request)) == ours & theirs


def test_the_same_key_never_looks_the_same_twice():
    assert len({PsiClient(["north"]).request, PsiClient(["north"]).request, PsiServer(["north"]).setup}) == 3


@pytest.mark.parametrize("message", [b"short", b"\xff" * 32])
def test_what_is_no_point_is_refused(message):
    with pytest.raises(BadMessageError, match="cannot be read"):
        PsiServer(["north"]).respond(message)
