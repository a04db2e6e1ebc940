import numpy as np
import pytest

pytest.importorskip("tenseal", reason="The vertical extra is not installed.")

from farmfed.vertical import encryption


@pytest.mark.parametrize("copies", [1, 2])
def test_the_products_are_exact_and_the_slots_show_nothing_else(copies):
    rng = np.random.default_rng(0)
    layout = encryption.SlotLayout(3, copies)
    key_holder = encryption.KeyHolder(layout)
    ours, theirs = rng.integers(-(2**17), 2**17, (2, 5000, 3))
    theirs[:, 2] = 0
    multiplier = encryption.Multiplier(key_holder.public_key, layout, 3)
    multiplier.add(key_holder.encrypt(ours), theirs)
    products = multiplier.products()
    np.testing.assert_equal(key_holder.decrypt(products)[:, :3], ours.T @ theirs)
    key_holder.layout = encryption.SlotLayout(encryption.SLOTS, 1)
    assert np.abs(key_holder.decrypt(products)[:8190]).mean() == pytest.approx(2**48, rel=0.05)


def test_few_keys_share_a_ciphertext_among_many_products():
    assert encryption.SlotLayout.smallest(keys=57, width=15, other_width=40).copies >= 8
    assert encryption.SlotLayout.smallest(keys=100_000, width=20, other_width=22).copies == 1
