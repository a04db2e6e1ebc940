import numpy as np
import pytest
import torch

from farmfed.client.task import Split
from farmfed.client.training import learner
from farmfed.common.config.plan import Plan


def test_balanced_sampling_draws_the_classes_alike():
    labels = np.repeat([0, 2], [1900, 100])
    drawn = learner.epoch(Split(labels, np.arange(2000), np.arange(0)), "sampling", np.random.default_rng(0))
    assert (labels[drawn] == 2).mean() == pytest.approx(0.5, abs=0.05)


def test_float16_with_scaled_gradients_learns_as_on_an_older_gpu(monkeypatch):
    monkeypatch.setattr(learner, "mixed_precision", lambda device: torch.float16)
    inputs = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    network = torch.nn.Linear(2, 2)
    split = Split((inputs[:, 0] > 0).astype(int), np.arange(200), np.arange(0))
    start = {name: np.zeros(p.shape, np.float32) for name, p in network.named_parameters()}
    trainer = learner.NetworkLearner(network, network, lambda rows, _: [inputs[rows]], start, Plan(epochs=5))
    trainer.take(start)
    trainer.train(split, 0.05, learner.Correction(), np.random.default_rng(0), lambda _: None)
    assert (trainer.logits(split.training).argmax(axis=1) == split.labels).mean() > 0.95
