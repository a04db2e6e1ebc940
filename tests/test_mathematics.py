import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import jensenshannon
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support, roc_auc_score

from farmfed.client.crossfit import DesignMatrix, cross_fit
from farmfed.client.handlers.readout import FeatureRows, product
from farmfed.common.config.plan import Plan
from farmfed.common.io.console import no_progress
from farmfed.common.metrics.calibration import best_temperature, calibration_error, calibration_losses, log_softmax
from farmfed.common.metrics.roc import roc_counts, roc_curves
from farmfed.common.metrics.scores import confusion_counts, jensen_shannon, scores_from
from farmfed.common.model import ood, readout
from farmfed.common.model.card import ModelCard
from farmfed.common.model.model import Model
from farmfed.field.export import to_int8
from farmfed.server.stages.photos.conjugate_gradients import from_scratch, ridge_steps
from farmfed.server.stages.rounds.schedule import learning_rate, reason_to_stop
from farmfed.server.state import Round
from farmfed.simulation.partition import dirichlet_partition
from farmfed.simulation.study.statistics import beyond_chance, paired

seeds = st.integers(0, 2**32 - 1)


def ridge_problem(seed, rows, features, classes):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, features)) + rng.normal(size=(rows, features))
    return z - z.mean(axis=0), np.eye(classes)[rng.integers(classes, size=rows)]


def solved(z, y, start, penalty, steps=None):
    def gram_times(directions, error):
        (steps if steps is not None else []).append(1)
        return (directions @ z.T @ z).astype(np.float32)

    for solution in ridge_steps(gram_times, lambda w: (z @ w.T - y).T @ z, start, penalty):
        if solution.error < 1e-4:
            break
    return solution


@given(seeds, st.integers(1, 80), st.integers(1, 50), st.integers(2, 6), st.floats(1, 1000))
def test_the_solver_finds_the_ridge_fit(seed, rows, features, classes, penalty):
    z, y = ridge_problem(seed, rows, features, classes)
    weights = solved(z, y, from_scratch(classes, features), penalty).weights
    np.testing.assert_allclose(weights, Ridge(alpha=penalty).fit(z, y).coef_, atol=2e-4)


def test_an_earlier_solution_saves_steps():
    z, y = ridge_problem(0, 600, 200, 5)
    z *= np.geomspace(0.1, 10, 200)
    earlier, cold, warm = solved(z[:540] - z[:540].mean(0), y[:540], from_scratch(5, 200), 50), [], []
    exact = solved(z, y, from_scratch(5, 200), 50, cold).weights
    np.testing.assert_allclose(solved(z, y, earlier, 50, warm).weights, exact, atol=1e-5)
    assert len(warm) < 0.7 * len(cold)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1), st.integers(0, 20))
def test_scores_from_summed_counts_are_scikit_learns(pairs, cut):
    truth, predicted = np.array(pairs).T
    counts = confusion_counts(truth[:cut], predicted[:cut], 5) + confusion_counts(truth[cut:], predicted[cut:], 5)
    scores = scores_from(counts, "abcde")
    assert scores.accuracy == pytest.approx(accuracy_score(truth, predicted))
    assert scores.macro_f1 == pytest.approx(f1_score(truth, predicted, average="macro"))
    assert list(scores.per_class_f1.values()) == pytest.approx(f1_score(truth, predicted, average=None))


@pytest.mark.parametrize("temperature", [0.05, 0.3, 2])
def test_calibration_recovers_the_temperature(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 4)) * 2
    truth = (log_softmax(logits) + rng.gumbel(size=logits.shape)).argmax(axis=1)
    losses = calibration_losses(logits * temperature, truth)
    assert best_temperature(losses, len(truth)) == pytest.approx(temperature, rel=0.06)


def test_a_few_right_answers_do_not_give_certainty():
    temperature = best_temperature(calibration_losses(np.eye(3), np.arange(3)), 3)
    assert 0.7 < np.exp(log_softmax(np.eye(3) / temperature)).max() < 0.95


@given(seeds, st.integers(1, 25), st.floats(0.01, 100))
def test_a_partition_deals_every_row_once_and_keeps_groups_whole(seed, farms, alpha):
    rng = np.random.default_rng(seed)
    labels, groups = list(rng.choice(list("abc"), 120)), np.concatenate([np.arange(30), rng.integers(30, size=90)])
    partition = dirichlet_partition(labels, groups, farms, alpha, seed)
    assert sorted(row for rows in partition.values() for row in rows) == list(range(120))
    assert len(partition) == farms
    assert all(partition.values())
    assert sum(len(set(groups[rows])) for rows in partition.values()) == 30
    assert partition == dirichlet_partition(labels, groups, farms, alpha, seed)


def test_a_low_alpha_makes_farms_unlike():
    labels = np.repeat(list("abcde"), 400)

    def commonest_share(alpha):
        partition = dirichlet_partition(list(labels), np.arange(len(labels)), 5, alpha, 0)
        return np.mean([np.unique(labels[r], return_counts=True)[1].max() / len(r) for r in partition.values()])

    assert commonest_share(100) < 0.3 < 0.5 < commonest_share(0.1)


def test_the_schedules():
    paper = [learning_rate(Plan(recipe="Paper"), number, 10**5) for number in (1, 2, 6, 7, 13)]
    assert paper == [0.0005, 0.001, 0.001, 0.0005, 0.00025]
    cosine = [learning_rate(Plan(learning_rate=1), *case) for case in ((1, 100), (4, 100), (1, 4000))]
    assert cosine == pytest.approx([1, 0.5, 0.5])


@pytest.mark.parametrize(
    ("keys", "accuracies", "stops"),
    [
        ({"stop_at": 0.9}, [0.8, 0.89], False),
        ({"stop_at": 0.9}, [0.8, 0.9], True),
        ({"plateau": 2}, [0.8, 0.7, 0.81, 0.8], False),
        ({"plateau": 2}, [0.7, 0.8, 0.8, 0.79], True),
        ({"plateau": 1}, [None, None], False),
        ({}, [0.9, 0.5, 0.5], False),
    ],
)
def test_early_stopping(keys, accuracies, stops):
    rest = {"round": 1, "weights": {}, "hard_classes": [], "left_out": {}, "kept": True, "seconds": 1}
    done = [Round(accuracy=accuracy, **rest) for accuracy in accuracies]
    assert bool(reason_to_stop(Plan(rounds=10, **keys), done)) == stops


@given(seeds, st.integers(2, 30), st.integers(1, 20) | st.just(1500), st.sampled_from([1, 2]))
def test_a_cross_fit_equals_refitting_without_each_unit(seed, rows, columns, kinds):
    rng = np.random.default_rng(seed)
    features, y, units = rng.normal(size=(rows, columns)), rng.normal(size=(rows, 3)), np.arange(rows) % 4
    terms = DesignMatrix(features, magnitudes=kinds == 2)
    z = readout.terms(terms.moments, features, kinds * columns)
    fit, ridge = cross_fit(terms, y, units, 2), Ridge(alpha=2, fit_intercept=False)
    np.testing.assert_allclose(fit.weights, ridge.fit(z, y).coef_, atol=1e-4)
    expected = ridge.fit(z[units > 0], y[units > 0]).predict(z[units == 0])
    np.testing.assert_allclose(fit.held_out[units == 0], expected, atol=1e-6)


@given(seeds, st.integers(2, 8))
def test_adapting_never_changes_an_answer_outside_the_farms_classes(seed, classes):
    rng = np.random.default_rng(seed)
    shared, local = rng.normal(size=(2, 50, classes)) * [[[1]], [[9]]]
    held = rng.permutation(classes) < rng.integers(1, classes + 1)
    before, after = shared.argmax(axis=1), readout.adapted(shared, local, held.astype(float)).argmax(axis=1)
    among_held = np.where(held, shared + local, -np.inf).argmax(axis=1)
    np.testing.assert_equal(after, np.where(held[before], among_held, before))


@given(seeds, st.floats(0, 0.2))
def test_a_homes_limit_takes_in_its_photos_and_not_the_junk_among_them(seed, junk):
    classes = np.random.default_rng(seed).lognormal([[1], [2]], 0.3, (2, 1000))
    with_junk = np.hstack([classes, np.full((2, int(1000 * junk)), 300)])
    counts = np.array([np.histogram(own, [0, *ood.DISTANCES])[0] for own in with_junk])
    limits = ood.limit_of_home(counts)["readout.home_limit"].T
    assert (classes <= limits).mean(axis=1).min() >= 0.93
    assert (limits < 8 * np.exp([[1], [2]])).all()


@given(seeds)
def test_the_calibration_error_is_the_gap_between_confidence_and_accuracy(seed):
    rng = np.random.default_rng(seed)
    confidence = rng.uniform(0.4, 1, 50_000)
    for gap in (0, 0.2):
        assert calibration_error(confidence, rng.random(50_000) < confidence - gap) == pytest.approx(gap, abs=0.012)


@given(seeds, st.sampled_from([(5, 70), (2, 3, 40), (6, 30, 1, 1)]))
def test_int8_weights_are_within_a_step_and_keep_their_sums(seed, shape):
    weights = np.random.default_rng(seed).standard_t(3, shape).astype(np.float32)
    levels, step = to_int8(weights)
    error = (levels * step - weights) / step
    assert np.abs(error).max() < 1
    assert np.abs(error.sum(axis=1 if len(shape) == 4 else -1)).max() < 0.501


@given(seeds, st.integers(2, 8), st.floats(0.3, 6))
def test_sums_over_farms_give_scikit_learns_precision_recall_and_auc(seed, classes, boldness):
    rng, names = np.random.default_rng(seed), "abcdefgh"[:classes]
    truth = np.arange(600) % classes
    chances = np.exp(log_softmax(boldness * (rng.normal(size=(600, classes)) + np.eye(classes)[truth])))
    answers, farms = chances.argmax(axis=1), np.array_split(rng.permutation(600), 4)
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


@given(seeds, st.integers(3, 12))
def test_paired_differences_are_scipys(seed, count):
    one, other = np.random.default_rng(seed).normal(size=(2, count))
    found, expected = paired(one, other), stats.ttest_rel(one, other)
    assert (found.p, found.cohens_d) == pytest.approx((expected.pvalue, expected.statistic / count**0.5))
    assert (found.spread.low, found.spread.high) == pytest.approx(tuple(expected.confidence_interval()))
    above = stats.wilcoxon(one, other, alternative="greater").statistic
    assert found.rank_biserial == pytest.approx(4 * above / (count * (count + 1)) - 1)


def test_one_seed_or_one_lucky_row_of_many_proves_nothing():
    assert paired([0.9], [0.1]).p == paired([0.9, 0.8], [0.8, 0.7]).p == 1
    assert beyond_chance([0.04, 0.001, 0.03]) == [False, True, False]


@given(seeds, st.integers(0, 150), st.sampled_from([1, 2]), st.booleans())
def test_a_farms_product_is_that_of_the_read_outs_terms(seed, rows, kinds, gradient):
    rng = np.random.default_rng(seed)
    features, directions, (mean, scale), (bias,) = (
        rng.uniform(0.5, 2, shape).astype("f") for shape in ((rows + 5, 20), (3, 20 * kinds), (2, 20), (1, 3))
    )
    weights = {"readout.mean": mean, "readout.scale": scale, "head.bias": bias, "readout.bias": bias}
    model, labels = (
        Model(ModelCard(architecture={"backbone": "x"}, classes=tuple("abc")), weights),
        rng.integers(3, size=rows + 5),
    )
    found = product(FeatureRows([features], labels, "", no_progress), rows, model, directions, gradient=gradient)
    z = readout.terms(weights, features[:rows].astype(float), 20 * kinds)
    expected = (z @ directions.T - gradient * (np.eye(3)[labels[:rows]] - bias)).T @ z
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
