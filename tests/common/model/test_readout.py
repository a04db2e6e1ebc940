import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds

from farmfed.common.model import readout


@given(seeds, st.integers(2, 8))
def test_adapting_never_changes_an_answer_outside_the_farms_classes(seed, classes):
    rng = np.random.default_rng(seed)
    shared, local = rng.normal(size=(2, 50, classes)) * [[[1]], [[9]]]
    held = rng.permutation(classes) < rng.integers(1, classes + 1)
    before = shared.argmax(axis=1)
    after = readout.adapted(shared, local, held.astype(float)).argmax(axis=1)
    among_held = np.where(held, shared + local, -np.inf).argmax(axis=1)
    np.testing.assert_equal(after, np.where(held[before], among_held, before))
