import numpy as np
import pytest
import torch
from scipy.special import log_softmax

from farmfed.client.task import Split
from farmfed.client.training import learner
from farmfed.common.config.plan import Plan


def test_balanced_sampling_draws_the_classes_alike():
    labels = np.repeat([0, 2], [1900, 100])
    drawn = learner.epoch(Split(labels, np.arange(2000), np.arange(0)), "sampling", np.random.default_rng(0))
    assert (labels[drawn] == 2).mean() == pytest.approx(0.5, abs=0.05)


def accuracy_after_training(plan):
    """Train a linear network to tell the sign of its first input."""
    inputs = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    network = torch.nn.Linear(2, 2)
    split = Split((inputs[:, 0] > 0).astype(int), np.arange(200), np.arange(0))
    start = {name: np.zeros(p.shape, np.float32) for name, p in network.named_parameters()}
    trainer = learner.NetworkLearner(network, network, lambda rows, _: [inputs[rows]], start, plan)
    trainer.load(start)
    trainer.train(split, 0.05, learner.Correction(), np.random.default_rng(0), lambda _: None)
    return (trainer.logits(split.training).argmax(axis=1) == split.labels).mean()


def test_float16_with_scaled_gradients_learns_as_on_an_older_gpu(monkeypatch):
    monkeypatch.setattr(learner, "mixed_precision", lambda device: torch.float16)
    assert accuracy_after_training(Plan(epochs=5)) > 0.95


def test_training_goes_on_beside_a_card_that_cannot_be_started(monkeypatch):
    def start():
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", start)
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", start)
    monkeypatch.setattr(learner, "best_device", learner.best_device.__wrapped__)
    assert accuracy_after_training(Plan(epochs=5)) > 0.95


def test_a_gpu_trains_photos_in_16_bits_and_tables_in_32(monkeypatch):
    monkeypatch.setattr(learner, "mixed_precision", lambda device: torch.bfloat16)
    card = torch.device("cuda")
    assert learner.training_precision(card, Plan(recipe="paper")) == torch.bfloat16
    assert learner.training_precision(card, Plan(target="yield", network=True)) is None


@pytest.mark.parametrize(("label", "chance"), [(0, 0.6), (1, 1 / 3), (2, 1 / 15)])
def test_logit_adjustment_gives_a_network_that_knows_nothing_the_farms_class_shares(label, chance):
    # Half an example is added to each count: 4.5, 2.5 and 0.5 of 7.5.
    counts = torch.tensor([4.0, 2, 0])
    loss = learner.balanced_loss("logit-adjustment", torch.zeros(1, 3), torch.tensor([label]), counts)
    assert loss.item() == pytest.approx(-np.log(chance))


@pytest.mark.parametrize(
    ("balance", "prior", "class_weights"),
    [
        ("logit-adjustment", [30.5, 10.5, 0.5], [1, 1, 1]),
        ("class-weights", [1, 1, 1], [1 / 30, 1 / 10, 0]),
        ("sampling", [1, 1, 1], [1, 1, 1]),
        ("none", [1, 1, 1], [1, 1, 1]),
    ],
)
def test_each_loss_follows_its_formula_on_a_farm_that_lacks_a_class(balance, prior, class_weights):
    logits = np.random.default_rng(0).normal(size=(5, 3))
    labels = np.array([0, 0, 1, 0, 1])
    losses = -log_softmax(logits + np.log(prior), axis=1)[np.arange(5), labels]
    counts = torch.tensor([30, 10, 0], dtype=torch.float64)
    found = learner.balanced_loss(balance, torch.tensor(logits), torch.tensor(labels), counts)
    assert found.item() == pytest.approx(np.average(losses, weights=np.take(class_weights, labels)))
