import numpy as np
import pytest

pytest.importorskip("private_set_intersection", reason="The library has no build for this system.")

from farmfed.vertical import encryption


def test_the_products_are_exact_and_the_slots_show_nothing_else():
    rng = np.random.default_rng(0)
    key_holder = encryption.KeyHolder()
    ours, theirs = rng.integers(-(2**17), 2**17, (2, 5000, 3))
    theirs[:, 2] = 0
    multiplier = encryption.Multiplier(key_holder.public_key, 3, 3)
    multiplier.add(key_holder.encrypt(ours), theirs)
    products = multiplier.products()
    np.testing.assert_equal(key_holder.decrypt(products, 3), ours.T @ theirs)
    slots = key_holder.decrypt(products, encryption.SLOTS)[:8190]
    assert np.abs(slots).mean() == pytest.approx(2**48, rel=0.05)
