import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds

from farmfed.common.errors import DamagedError
from farmfed.common.io.tensor_file import decode_tensors, encode_tensors


@given(seeds, st.text(), st.floats(0, 1, exclude_max=True))
def test_a_file_reads_back_and_no_changed_byte_changes_what_is_read(seed, text, place):
    arrays = {"a": np.random.default_rng(seed).normal(size=(9, 7)), "b": np.arange(3)}
    content = encode_tensors(arrays, {"note": text})
    found, metadata = decode_tensors(content)
    np.testing.assert_equal(found, arrays)
    np.testing.assert_equal(safetensors.numpy.load(content), arrays)
    assert metadata["note"] == text

    damaged = bytearray(content)
    damaged[int(place * len(content))] ^= 1
    if b"farmfed-sha256:" in damaged:
        with pytest.raises(DamagedError):
            decode_tensors(bytes(damaged))
    else:
        np.testing.assert_equal(decode_tensors(bytes(damaged))[0], arrays)
