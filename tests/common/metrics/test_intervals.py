import numpy as np
import pytest
from scipy.stats import binomtest

from farmfed.common.data.tables.schema import Input
from farmfed.common.metrics.intervals import share_interval
from farmfed.common.metrics.regression import error_sums, regression_scores
from farmfed.common.metrics.scores import RegressionScores, Scores, scores_from

TARGET = Input(name="yield", kind="number", mean=30, scale=4)


@pytest.mark.parametrize(("right", "wrong"), [(0, 1), (6, 0), (153, 20), (7, 9000)])
def test_the_accuracys_interval_is_scipys_wilson_interval(right, wrong):
    scores = scores_from(np.array([[right, wrong], [0, 0]]), "ab")
    assert scores.accuracy_interval == pytest.approx(binomtest(right, right + wrong).proportion_ci(method="wilson"))


def test_the_interval_of_noisy_counts_takes_in_the_truth():
    rng = np.random.default_rng(0)
    right = rng.binomial(400, 0.8, 1000)
    noisy = np.array([right, 400 - right]).T + rng.normal(0, 25, (1000, 2))
    intervals = [share_interval(counts[0] / counts.sum(), counts.sum(), noise=25) for counts in noisy]
    assert np.mean([low <= 0.8 <= high for low, high in intervals]) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("rows", [20, 300])
def test_the_intervals_of_errors_take_in_the_truth(rows):
    errors = np.random.default_rng(0).normal(0, 0.5, (1000, rows))
    scores = [regression_scores(error_sums(sample, np.zeros(rows)), TARGET) for sample in errors]
    for key, truth in {"rmse_interval": 2, "mae_interval": 2 * np.sqrt(2 / np.pi)}.items():
        low, high = np.array([getattr(one, key) for one in scores]).T
        assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.95, abs=0.025)


def test_one_row_has_no_interval_and_exact_predictions_have_no_width():
    assert regression_scores(error_sums(np.ones(1), np.zeros(1)), TARGET).rmse_interval is None
    assert regression_scores(error_sums(np.ones(9), np.ones(9)), TARGET).mae_interval == (0, 0)


def test_a_line_gives_the_interval_if_the_scores_have_one():
    scores = scores_from(np.array([[80, 10], [10, 73]]), "ab")
    assert str(scores).startswith("accuracy 88.4% (95% interval 82.8% to 92.4%), macro F1")
    released = Scores.model_validate(scores.model_dump(exclude={"accuracy_interval"}))
    assert str(released).startswith("accuracy 88.4%, macro F1")
    numbers = RegressionScores(rmse=2, mae=1.5, rmse_interval=(1.8, 2.25), scored_examples=50)
    assert numbers.describe("row") == "RMSE 2 (95% interval 1.8 to 2.25), MAE 1.5 on 50 rows"
