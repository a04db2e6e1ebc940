import numpy as np
import pytest
from damage import punch_hole

from farmfed.common.io.cache import FILE_NAME, Cache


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
    assert (tmp_path / FILE_NAME).stat().st_size <= limit


@pytest.mark.parametrize("at", [0, 0.02, 0.3, 0.7])
def test_a_damaged_cache_gives_no_wrong_value_and_fills_again(tmp_path, at):
    values = {f"photo {n}": np.random.default_rng(n).bytes(50_000) for n in range(40)}
    cache = Cache(tmp_path)
    for key, value in values.items():
        cache.put(key, value)
    cache._db.close()
    (file,) = tmp_path.glob("*.sqlite")
    punch_hole(file, 2000, at)

    cache = Cache(tmp_path)
    assert all(cache.get(key) in (value, None) for key, value in values.items())
    for key, value in [*values.items()] * 2:
        cache.put(key, value)
    assert {key: cache.get(key) for key in values} == values
