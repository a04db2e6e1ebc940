import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from safetensors import safe_open

from farmfed.common.class_names import class_numbers, distinct_classes
from farmfed.common.errors import BadMessageError, UserError
from farmfed.common.io.cache import Cache
from farmfed.common.io.console import printable
from farmfed.common.io.credentials import Invitation
from farmfed.common.model.file import load_model
from farmfed.common.model.patches import PatchStore, make_patch
from farmfed.common.protocol.compression import (
    dequantize,
    pack,
    quantize_rows,
    quantize_with_feedback,
    size_limit,
    unpack,
)
from farmfed.common.protocol.link import parse_address

tensors = arrays(np.float32, array_shapes(min_dims=0), elements=st.floats(-1e6, 1e6, width=32))
invitations = st.builds(
    Invitation,
    pin=st.binary(min_size=20, max_size=20).map(bytes.hex),
    secret=st.binary(min_size=16, max_size=16).map(bytes.hex),
)


@given(st.dictionaries(st.text("abc.", min_size=1, max_size=40), tensors))
def test_arrays_survive_packing_within_their_limit(named):
    back = unpack(pack(named), size_limit({name: array.shape for name, array in named.items()}))
    np.testing.assert_equal(back, named)


@given(st.integers(0, 2**32 - 1), st.floats(0, 4))
def test_rounding_delays_error_and_loses_none(seed, coarseness):
    changes, carry, arrived = np.random.default_rng(seed).standard_t(2, (6, 300)).astype(np.float32), {}, 0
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


@given(invitations)
def test_an_invitation_survives_being_typed(invitation):
    assert Invitation.from_code(" " + invitation.code().upper().replace("-", " \n")) == invitation


@given(invitations, st.integers(0, 63))
def test_a_typo_in_an_invitation_is_noticed(invitation, place):
    code = invitation.code().replace("-", "")
    with pytest.raises(UserError, match="mistyped"):
        Invitation.from_code(code[:place] + ("a" if code[place] != "a" else "b") + code[place + 1 :])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("Coop.org:9", "coop.org:9"), ("coop.org", "coop.org:8080"), ("https://a:1/", "a:1"), ("[::1]:5", "[::1]:5")],
)
def test_addresses(typed, meant):
    assert str(parse_address(typed)) == meant


def test_spellings_of_a_class_are_one_class():
    names = ["leaf_blight", "Leaf Blight", "Leaf Blight", "leaf-blight ", "caf\u00e9", "cafe\u0301"]
    assert distinct_classes(names) == ("caf\u00e9", "Leaf Blight")
    assert class_numbers([*names, "rust"], distinct_classes(names)) == [1, 1, 1, 1, 0, 0, -1]


def test_names_cannot_steer_the_terminal():
    assert printable("a\x1b[2J\n\u53f6") == "a\\x1b[2J\\n\u53f6"


def test_the_model_file_describes_itself_and_is_written_the_same_each_time(simulated):
    with safe_open(simulated / "model.safetensors", "numpy") as file:
        assert set(file.metadata()) > {"format_version", "architecture", "classes", "preprocessing", "calibration"}
    assert load_model(simulated).to_bytes() == (simulated / "model.safetensors").read_bytes()


def test_a_newer_or_damaged_model_is_explained(simulated, tmp_path):
    safetensors.numpy.save_file({}, tmp_path / "newer", {"format_version": "2"})
    (tmp_path / "cut").write_bytes((simulated / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(UserError, match="Upgrade farmfed"):
        load_model(tmp_path / "newer")
    with pytest.raises(UserError, match="damaged"):
        load_model(tmp_path / "cut")


def test_a_farm_rebuilds_the_model_from_the_patches_that_it_lacks(simulated, tmp_path):
    model, server, farm = load_model(simulated), PatchStore(tmp_path / "server"), PatchStore(tmp_path / "farm")
    root = server.add(make_patch(None, None, replace=model.weights))
    tip = server.add(make_patch(root, model.card, replace={}, add={"readout.bias": np.ones(4, np.float32)}))
    fetched = []
    while missing := farm.first_missing(tip):
        fetched.append(farm.add(server.patch(missing)))
    assert fetched == [tip, root]
    np.testing.assert_equal(farm.model(tip).weights["readout.bias"], model.weights["readout.bias"] + 1)
    farm.forget_older_than(-1)
    assert (PatchStore(tmp_path / "farm").first_missing(tip), farm.first_missing(root)) == (tip, None)


def test_a_full_cache_keeps_what_is_in_use_and_drops_what_is_not(tmp_path):
    limit, value = 1_000_000, bytes(10_000)
    first = Cache(tmp_path, limit)
    for number in range(300):
        first.put(f"old {number}", value)
    assert (first.get("old 0"), first.get("old 299")) == (value, None)

    second = Cache(tmp_path, limit)
    second.get("old 1")
    for number in range(25):
        second.put(f"new {number}", value)
    assert (second.get("new 24"), second.get("old 1"), second.get("old 2")) == (value, value, None)
    assert (tmp_path / "photos-1.sqlite").stat().st_size <= limit
