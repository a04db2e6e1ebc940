from farmfed.common.io.cache import Cache


def test_a_full_cache_keeps_what_is_in_use_and_drops_what_is_not(tmp_path):
    limit = 1_000_000
    value = bytes(10_000)
    first = Cache(tmp_path, limit)
    for number in range(300):
        first.put(f"old {number}", value)
    assert (first.get("old 0"), first.get("old 299")) == (value, None)

    second = Cache(tmp_path, limit)
    second.get("old 1")
    for number in range(25):
        second.put(f"new {number}", value)
    assert (second.get("new 24"), second.get("old 1"), second.get("old 2")) == (value, value, None)
    assert (tmp_path / "photos-1.sqlite").stat().st_size <= limit
