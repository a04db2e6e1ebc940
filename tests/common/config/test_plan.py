import pytest

from farmfed.common.config.plan_file import load_plan
from farmfed.common.errors import UserError
from farmfed.simulation.data.leaves import DISEASES


def test_the_default_of_secure_aggregation_is_never_weakened():
    with pytest.raises(UserError, match="trusted-server"):
        load_plan(None, {"contributions": True})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"recipe": "default"}, "default recipe's rounds cannot honour it"),
        ({"recipe": "paper"}, "paper recipe's rounds cannot honour it"),
        ({"classes": ()}, "must list its classes"),
        ({"privacy": "trusted-server"}, "must be masked"),
    ],
)
def test_a_plan_that_cannot_honour_epsilon_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        load_plan(None, {"epsilon": 3, "classes": DISEASES} | keys)
