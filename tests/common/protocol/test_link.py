import pytest

from farmfed.common.protocol.link import parse_address


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("Coop.org:9", "coop.org:9"), ("coop.org", "coop.org:8080"), ("https://a:1/", "a:1"), ("[::1]:5", "[::1]:5")],
)
def test_addresses(typed, meant):
    assert str(parse_address(typed)) == meant
