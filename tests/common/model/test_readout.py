import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds

from farmfed.common.model.readout import ReadOut, reorder_held_classes


@given(seeds, st.integers(0, 150), st.sampled_from([1, 2]), st.booleans())
def test_the_gram_product_is_that_of_the_terms(seed, rows, terms_per_feature, gradient):
    rng = np.random.default_rng(seed)
    shapes = ((rows, 20), (3, 20 * terms_per_feature), (2, 20), (1, 3))
    features, directions, (mean, scale), (bias,) = (rng.uniform(0.5, 2, shape).astype("f") for shape in shapes)
    labels = rng.integers(3, size=rows)
    readout = ReadOut(mean, scale, bias=bias)
    batches = [(features[start : start + 64], np.arange(rows)[start : start + 64]) for start in range(0, rows, 64)]
    z = readout.terms(features.astype(float), magnitudes=terms_per_feature == 2)
    targets = np.eye(3)[labels] - bias
    weights = rng.uniform(0.2, 3, rows)
    expected = (z @ directions.T - gradient * targets).T * weights @ z
    found = readout.gram_product(directions, batches, weights, targets if gradient else None)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@given(seeds, st.integers(2, 8))
def test_adapting_never_changes_an_answer_outside_the_farms_classes(seed, classes):
    rng = np.random.default_rng(seed)
    shared, local = rng.normal(size=(2, 50, classes)) * [[[1]], [[9]]]
    held = rng.permutation(classes) < rng.integers(1, classes + 1)
    before = shared.argmax(axis=1)
    after = reorder_held_classes(shared, local, held.astype(float)).argmax(axis=1)
    among_held = np.where(held, shared + local, -np.inf).argmax(axis=1)
    np.testing.assert_equal(after, np.where(held[before], among_held, before))
