import pytest

from farmfed.common.config.plan import Plan
from farmfed.server.stages.rounds.schedule import learning_rate, reason_to_stop
from farmfed.server.stages.rounds.state import Round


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
