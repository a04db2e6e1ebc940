"""The size of a neighbourhood, against SciPy's hypergeometric distribution and against rings drawn at random."""

import itertools
from math import comb

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.stats import hypergeom

from farmfed.common.config.plan import MAX_FARMS
from farmfed.common.secagg.neighbourhood import Ring, hypergeometric_tail, neighbours_and_threshold


def share_exposed(ring_with):
    """The share of the others whose seeds 49 colluding farms of 100 hold, on 30 rings."""
    rng = np.random.default_rng(0)
    rings = [ring_with(rng.permutation(100)) for _ in range(30)]
    return np.mean(
        [(ring.neighbourhood(seat) < 49).sum() >= ring.threshold for ring in rings for seat in range(49, 100)]
    )


def test_49_of_100_farms_expose_no_other_where_32_neighbours_let_them_expose_39_percent(monkeypatch):
    assert share_exposed(lambda places: Ring(places, recoverable=True)) == 0
    assert hypergeometric_tail(99, 49, 32, 17) == pytest.approx(0.39, abs=0.005)
    monkeypatch.setattr("farmfed.common.secagg.neighbourhood.neighbours_and_threshold", lambda *_, **__: (32, 17))
    assert share_exposed(lambda places: Ring(places, recoverable=True)) == pytest.approx(0.39, abs=0.04)


def test_the_bounds_hold_at_every_size():
    for farms in [*range(34, 130), *range(130, MAX_FARMS + 1, 29)]:
        colluding, dropping = (farms - 1) // 2, farms // 10
        neighbours, threshold = neighbours_and_threshold(farms, recoverable=True)
        held = farms * hypergeom.sf(threshold - 1, farms - 1, colluding, neighbours)
        cut = comb(farms, 2) * hypergeom.pmf(neighbours, farms, colluding + dropping, neighbours)
        assert held + cut < 2**-40
        assert farms * hypergeom.sf(neighbours - threshold, farms - 1, dropping, neighbours) < 1e-3
        fewer, needed = neighbours_and_threshold(farms, recoverable=False)
        assert comb(farms, 2) * hypergeom.pmf(fewer, farms, colluding, fewer) < 2**-40
        assert needed - 1 == fewer <= min(neighbours, 58)


def test_among_few_farms_all_are_neighbours_and_a_majority_is_needed():
    for farms in range(1, 34):
        ring = Ring(np.arange(farms)[::-1], recoverable=True)
        assert sorted(ring.neighbourhood(0)) == list(range(farms))
        assert [ring.holds(np.arange(farms) < left) for left in (farms // 2, farms // 2 + 1)] == [False, True]


def test_survivors_that_a_ring_holds_are_connected():
    places = np.random.default_rng(0).permutation(200)
    ring = Ring(places, recoverable=True)
    edges = np.array([np.isin(range(200), ring.neighbourhood(seat)) for seat in range(200)])
    outcomes = set()
    for gap, start in itertools.product(range(0, 50, 5), range(50, 150, 25)):
        left = (places >= gap) & ((places < start) | (places >= start + gap))
        outcomes.add((bool(ring.holds(left)), connected_components(edges[left][:, left])[0]))
    assert outcomes == {(True, 1), (False, 1), (False, 2)}
