import numpy as np
import pytest
from hypothesis import given
from properties import seeds

from farmfed.common.metrics.calibration import best_temperature, calibration_error, calibration_losses, log_softmax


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


@given(seeds)
def test_the_calibration_error_is_the_gap_between_confidence_and_accuracy(seed):
    rng = np.random.default_rng(seed)
    confidence = rng.uniform(0.4, 1, 50_000)
    for gap in (0, 0.2):
        assert calibration_error(confidence, rng.random(50_000) < confidence - gap) == pytest.approx(gap, abs=0.012)
