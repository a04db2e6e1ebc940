"""The checks on a reply, which follow from its request's description alone."""

import numpy as np
import pytest

from farmfed.common.errors import BadMessageError
from farmfed.common.protocol.requests.scoring import review_specs
from farmfed.common.protocol.specs import ArraySpec
from farmfed.server.aggregation.screening import require_sound


@pytest.mark.parametrize(
    ("spec", "honest", "impossible"),
    [
        (ArraySpec.of_counts((2,), 10), [4, 6], [5, 6]),
        (ArraySpec.of_counts((2,), 10, axes=()), [10, 10], [11, 0]),
        (ArraySpec.of_counts((2, 2), 10, axes=(1,)), [[4, 6], [10, 0]], [[5, 6], [0, 0]]),
        (ArraySpec.of_counts((2,), 10), [0, 0], [-1, 1]),
        (ArraySpec.of_counts((2,), 10), [1, 1], [0.5, 1]),
    ],
)
def test_counts_are_checked_under_any_name(spec, honest, impossible):
    require_sound({"anything": np.array(honest)}, {"anything": spec}, 10)
    with pytest.raises(BadMessageError, match="not counts of 10 examples"):
        require_sound({"anything": np.array(impossible)}, {"anything": spec}, 10)


def test_the_roc_histograms_count_each_example_once_for_each_class():
    specs = review_specs(classes=3, examples=10)
    roc = np.zeros(specs["roc"].shape)
    roc[:, 0, 0] = 10
    require_sound({"roc": roc}, specs, 10)
    roc[1, 1, -1] = 1
    with pytest.raises(BadMessageError, match="not counts"):
        require_sound({"roc": roc}, specs, 10)
