"""The out-of-distribution detector."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds

from farmfed.common.model import ood


@given(seeds, st.floats(0, 0.2))
def test_the_ood_detectors_limit_takes_in_its_photos_and_not_the_junk_among_them(seed, junk):
    classes = np.random.default_rng(seed).lognormal([[1], [2]], 0.3, (2, 1000))
    with_junk = np.hstack([classes, np.full((2, int(1000 * junk)), 300)])
    counts = np.array([np.histogram(own, [0, *ood.DISTANCE_BINS])[0] for own in with_junk])
    limits = ood.fit_limits(counts).T
    assert (classes <= limits).mean(axis=1).min() >= 0.93
    assert (limits < 8 * np.exp([[1], [2]])).all()
