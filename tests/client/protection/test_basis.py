import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds

from farmfed.client.protection.basis import SecretBasis


@given(seeds, st.integers(64, 700))
def test_a_basis_keeps_inner_products_and_is_undone_only_by_its_own_key(seed, terms):
    rows = np.random.default_rng(seed).normal(size=(3, terms)).astype(np.float32)
    basis, other = (SecretBasis(f"{seed} {number}".encode(), terms) for number in range(2))
    turned = basis.into(rows)
    np.testing.assert_allclose(turned @ turned.T, rows @ rows.T, atol=1e-3)
    np.testing.assert_allclose(basis.out_of(turned), rows, atol=1e-5)
    assert abs(np.corrcoef(other.out_of(turned).ravel(), rows.ravel())[0, 1]) < 0.3
