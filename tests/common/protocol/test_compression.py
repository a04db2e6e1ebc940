import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from farmfed.common.errors import BadMessageError
from farmfed.common.protocol.compression import (
    dequantize,
    pack,
    quantize_int8,
    quantize_rows,
    quantize_with_feedback,
    size_limit,
    unpack,
)

tensors = arrays(np.float32, array_shapes(min_dims=0), elements=st.floats(-1e6, 1e6, width=32))


@given(st.dictionaries(st.text("abc.", min_size=1, max_size=40), tensors))
def test_arrays_survive_packing_within_their_limit(named):
    back = unpack(pack(named), size_limit({name: array.shape for name, array in named.items()}))
    np.testing.assert_equal(back, named)


@given(st.integers(0, 2**32 - 1), st.floats(0, 4))
def test_error_feedback_delays_rounding_error_and_loses_none(seed, coarseness):
    changes = np.random.default_rng(seed).standard_t(2, (6, 300)).astype(np.float32)
    carry = {}
    arrived = 0
    for change in changes:
        sent, carry = quantize_with_feedback({"w": change}, carry, coarseness)
        arrived += unpack(pack(sent), 10**6)["w"]
    np.testing.assert_allclose(arrived + carry.get("w", 0), changes.sum(axis=0), atol=1e-3)


@given(arrays(np.float32, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e6, 1e6, width=32)))
def test_rounded_rows_keep_their_own_precision(matrix):
    error = np.abs(unpack(pack(quantize_rows("m", matrix)), 10**6)["m"] - matrix)
    assert (error.max(axis=1) <= 2e-5 * np.abs(matrix).max(axis=1) + 1e-37).all()


def test_a_rounded_update_is_small_and_batch_norm_stays_exact():
    values = np.random.default_rng(0).normal(size=200_000).astype(np.float32)
    sent, _ = quantize_with_feedback({"conv.weight": values, "bn.running_var": values[:9]}, {}, 2)
    assert len(pack(sent)) * 8 / len(values) < 1.9
    np.testing.assert_equal(dequantize(sent)["bn.running_var"], values[:9])


@pytest.mark.parametrize(
    "packed",
    [
        b"",
        b"not compressed",
        pack({"w": np.ones(9)})[:-5],
        pack({"w": np.zeros(10**5)}),
        pack({"w": np.array([np.inf])}),
        pack({"w": np.ones(3, np.int8)}),
        pack({"w": np.ones(3, np.int8), "w@step": np.array(np.nan, np.float32)}),
        pack({"w": np.ones(3, np.int8), "w@step": np.ones(0, np.float32)}),
    ],
    ids=["empty", "garbage", "cut", "too large", "infinite", "no step", "NaN step", "empty step"],
)
def test_bad_arrays_are_refused(packed):
    with pytest.raises(BadMessageError):
        unpack(packed, 10**5)


def test_eight_bits_keep_each_number_to_half_a_step():
    change = {"w": np.random.default_rng(0).normal(size=500).astype(np.float32)}
    assert np.abs(dequantize(quantize_int8(change))["w"] - change["w"]).max() <= np.abs(change["w"]).max() / 253
