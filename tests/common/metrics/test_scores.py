import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds
from scipy.spatial.distance import jensenshannon
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support, roc_auc_score

from farmfed.common.metrics.calibration import log_softmax
from farmfed.common.metrics.roc import roc_counts, roc_curves
from farmfed.common.metrics.scores import confusion_counts, jensen_shannon, scores_from


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1), st.integers(0, 20))
def test_scores_from_summed_counts_are_scikit_learns(pairs, cut):
    truth, predicted = np.array(pairs).T
    counts = confusion_counts(truth[:cut], predicted[:cut], 5) + confusion_counts(truth[cut:], predicted[cut:], 5)
    scores = scores_from(counts, "abcde")
    assert scores.accuracy == pytest.approx(accuracy_score(truth, predicted))
    assert scores.macro_f1 == pytest.approx(f1_score(truth, predicted, average="macro"))
    assert list(scores.per_class_f1.values()) == pytest.approx(f1_score(truth, predicted, average=None))


@given(seeds, st.integers(2, 8), st.floats(0.3, 6))
def test_sums_over_farms_give_scikit_learns_precision_recall_and_auc(seed, classes, boldness):
    rng = np.random.default_rng(seed)
    names = "abcdefgh"[:classes]
    truth = np.arange(600) % classes
    chances = np.exp(log_softmax(boldness * (rng.normal(size=(600, classes)) + np.eye(classes)[truth])))
    answers = chances.argmax(axis=1)
    farms = np.array_split(rng.permutation(600), 4)
    scores = scores_from(sum(confusion_counts(truth[rows], answers[rows], classes) for rows in farms), names)
    curves = roc_curves(sum(roc_counts(chances[rows], truth[rows]) for rows in farms), names)

    precision, recall, *_ = precision_recall_fscore_support(truth, answers)
    assert list(scores.per_class_precision.values()) == pytest.approx(precision)
    assert list(scores.per_class_recall.values()) == pytest.approx(recall)
    assert scores.mean_recall(["B", "a"]) == pytest.approx(recall[:2].mean())
    weighted = precision_recall_fscore_support(truth, answers, average="weighted")[:3]
    assert (scores.weighted_precision, scores.weighted_recall, scores.weighted_f1) == pytest.approx(weighted)
    for place, curve in enumerate(curves.values()):
        assert curve.auc == pytest.approx(roc_auc_score(truth == place, chances[:, place]), abs=0.002)
        assert (curve.points[0], curve.points[-1]) == ((0, 0), (1, 1))


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 50)), min_size=2).filter(lambda c: c[0][0]))
def test_the_divergence_is_scipys(counts):
    own, others = np.array(counts).T
    shares = (own + others) / (own + others).sum()
    assert jensen_shannon(own, shares) == pytest.approx(np.nan_to_num(jensenshannon(own, shares, 2)) ** 2, abs=1e-9)


def test_a_line_says_when_some_classes_were_not_scored():
    assert str(scores_from(np.array([[5, 1, 0], [0, 0, 0], [0, 0, 4]]), "abc")).endswith("photos of 2 of the 3 classes")
    assert str(scores_from(np.eye(3, dtype=int), "abc")).endswith("on 3 photos")
