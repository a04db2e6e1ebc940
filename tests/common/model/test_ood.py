"""The out-of-distribution detector."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds

from farmfed.common.arrays import require_shapes
from farmfed.common.model import ood
from farmfed.common.model.readout import ReadOut


@given(seeds, st.floats(0, 0.2))
def test_the_ood_detectors_limit_takes_in_its_photos_and_not_the_junk_among_them(seed, junk):
    classes = np.random.default_rng(seed).lognormal([[1], [2]], 0.3, (2, 1000))
    with_junk = np.hstack([classes, np.full((2, int(1000 * junk)), 300)])
    counts = np.array([np.histogram(own, [0, *ood.DISTANCE_BINS])[0] for own in with_junk])
    limits = ood.fit_limits(counts).T
    assert (classes <= limits).mean(axis=1).min() >= 0.93
    assert (limits < 8 * np.exp([[1], [2]])).all()


def photos(seed, count, width=1024):
    """Features that vary mostly along three directions, which the seed decides."""
    rng = np.random.default_rng(seed)
    axes = rng.standard_normal((3, width))
    return (rng.standard_normal((count, 3)) @ axes + 0.3 * rng.standard_normal((count, width))).astype(np.float32)


def with_limit(region, features, readout):
    return replace(region, limit=1.1 * region.distances(features, readout).max(keepdims=True))


@pytest.mark.parametrize(("count", "directions"), [(10, 0), (119, 0), (120, 1), (600, 9), (3000, ood.MOST_DIRECTIONS)])
def test_a_region_has_far_fewer_directions_than_photos(count, directions):
    [found] = ood.Regions.of_photos(photos(0, count)).directions
    assert np.trace(found @ found.T) == pytest.approx(directions, abs=1e-3)


def test_a_photo_counts_by_its_weight():
    features = photos(0, 30)
    region = ood.Regions.of_photos(features)
    directions = photos(1, 2, region.centre.size)
    weights = np.arange(30) % 3
    repeated = region.spread(directions, [(features.repeat(weights, axis=0), np.ones(30))])
    batches = [(features[:7], weights[:7]), (features[7:], weights[7:])]
    assert region.spread(directions, batches) == pytest.approx(repeated, abs=1e-4)


def test_an_odd_photo_gets_no_direction_to_itself():
    features = photos(0, 600)
    features[0] = 30 * photos(1, 1)
    features[1:] += photos(2, 599) + photos(3, 599)
    region = ood.Regions.of_photos(features)
    odd = (features[0, : region.centre.size] - region.centre[0]) / region.scale[0]
    assert np.linalg.norm(region.directions[0] @ odd) < 0.5 * np.linalg.norm(odd)


def test_a_union_knows_the_photos_of_each_region_of_either_kind():
    readout = ReadOut(np.zeros(1024), np.ones(1024))
    few, many, earlier, strange = photos(0, 300), photos(1, 600), photos(2, 100), photos(3, 100)
    least = np.linalg.svd(earlier)[2][None, -256:]
    regions = [ood.Regions.of_photos(few), ood.SketchRegions(np.zeros((1, 1024)), None, least)]
    regions.append(ood.Regions.of_photos(many))
    own = [few, earlier, many]
    parts = [ood.OodDetector((with_limit(*pair, readout),)) for pair in zip(regions, own, strict=True)]
    union = ood.OodDetector.read(ood.OodDetector.union(*parts, ood.OodDetector()).named())
    require_shapes(union.named(), union.expected_shapes(1, 1024))

    def novelty(detector, features):
        return detector.novelty(features, readout, np.zeros(len(features), int))

    for part, features in zip(parts, own, strict=True):
        assert novelty(union, features) == pytest.approx(novelty(part, features), rel=1e-3)
    assert np.median(novelty(union, strange)) > 1
