"""The fixed-point numbers that secure aggregation adds up."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from farmfed.common.protocol.specs import ArraySpec
from farmfed.common.secagg.quantization import OutOfRangeError, QuantizedMessage, quantizer_for


@given(st.integers(0, 2**32 - 1), st.integers(1, 1000), st.integers(-25, 25), st.integers(-6, 12), st.integers(2, 14))
def test_fixed_point_never_wraps_or_clips_silently(seed, farms, exponent, underestimate, digits):
    scale = 10.0**exponent
    rng = np.random.default_rng(seed)
    # Many farms send the same, which is the worst case for the total.
    parts = [(rng.normal(0, scale, 9), copies) for copies in (1, farms - 1) if copies]
    terms = {"x": ArraySpec((9,), scale * 10.0**-underestimate, scale * 10.0**-digits)}

    def add_up(terms):
        quantizers = {"x": quantizer_for(terms["x"], farms)}
        total = QuantizedMessage(quantizers)
        for values, copies in parts:
            (words := QuantizedMessage(quantizers)).write({"x": values})
            for _ in range(copies):
                total.add(words.content)
        return total.read(farms)["x"], quantizers["x"].step

    try:
        total, step = add_up(terms)
    except OutOfRangeError as error:
        total, step = add_up(error.widened(terms))
    assert step <= scale * max(10.0**-digits, 1e-9)
    np.testing.assert_allclose(total, sum(v * copies for v, copies in parts), atol=farms * (step + 1e-14 * scale))


def test_what_is_not_a_number_is_never_summed():
    (words := QuantizedMessage({"x": quantizer_for(ArraySpec((2,), 1, 0.1), 1)})).write({"x": np.array([0, np.nan])})
    with pytest.raises(ValueError, match="not finite"):
        words.read(1)
