import numpy as np
import pytest

pytest.importorskip("private_set_intersection", reason="The library has no build for this system.")

from farmfed.vertical import sealed


def test_the_products_are_exact_and_the_slots_show_nothing_else():
    rng = np.random.default_rng(0)
    sealer = sealed.Sealer()
    ours, theirs = rng.integers(-(2**17), 2**17, (2, 5000, 3))
    theirs[:, 2] = 0
    multiplier = sealed.Multiplier(sealer.public_key, 3, 3)
    multiplier.add(sealer.sealed(ours), theirs)
    products = multiplier.products()
    np.testing.assert_equal(sealer.opened(products, 3), ours.T @ theirs)
    slots = sealer.opened(products, sealed.SLOTS)[:8190]
    assert np.abs(slots).mean() == pytest.approx(2**48, rel=0.05)
