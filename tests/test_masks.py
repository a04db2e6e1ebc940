"""The masked sum by itself: farms that only count, with real cryptography."""

import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from virtual import MaskingRoster, tamper_with, with_payload

from farmfed.client.consent import Consent, DeclinedError
from farmfed.client.secagg import SecAggClient, StaleSessionError
from farmfed.common.config.plan import Plan
from farmfed.common.protocol.messages import Count, DatasetInfo, Keys, Reveal, Share, Update
from farmfed.common.secagg.crypto import BOX_BYTES, Cryptography
from farmfed.common.secagg.neighbourhood import Masking, Neighbourhood
from farmfed.common.secagg.quantization import ArraySpec, OutOfRangeError, QuantizedMessage, quantizer_for
from farmfed.server.aggregation.dispatch import TooFewFarmsError, payload_of
from farmfed.server.aggregation.federation import BadSumError
from farmfed.server.checkpoint import RunFolder
from farmfed.server.run import RunContext
from farmfed.server.state import RunState
from farmfed.server.transport.client_manager import FarmLostError

CLASSES = "abcde"
STEPS = ("keys", "share", "count", "reveal")


def labelled(labels):
    holdings = DatasetInfo(examples=len(labels), classes=tuple(CLASSES))
    return SimpleNamespace(labels=labels, prepare=lambda plan: None, holdings=lambda: holdings)


def counting(folder, farms, tampers):
    """Gives each farm's true counts, and a way to ask for their sum."""
    counts = {f"farm-{n:02}": np.random.default_rng(n).integers(1, 60, len(CLASSES)) for n in range(farms)}
    tasks = {farm: labelled(list(np.repeat(list(CLASSES), own))) for farm, own in counts.items()}
    state, run_folder = RunState(plan=Plan(), source=""), RunFolder(folder)
    clients = MaskingRoster(tasks, run_folder)
    run = RunContext(clients, run_folder, state)
    run.membership.admit_arrivals()
    for number, tamper in tampers.items():
        tamper_with(clients.farms[f"farm-{number:02}"], tamper)
    ask = Count(plan=state.plan, places={name: at for at, name in enumerate(CLASSES)}, classes=5, alone_in=())

    def add_up(need=None, names=counts, bound=10**4):
        return run.federation.sum(dict.fromkeys(names, ask), {"counts": ArraySpec.of_counts((5,), bound)}, need=need)

    return counts, add_up


def lost_at(step):
    def tamper(ask, reply):
        if ask["kind"] == step:
            raise FarmLostError("it is out of reach")
        return reply

    return tamper


@pytest.mark.parametrize("farms", [5, 40], ids=["all neighbours", "a sparse ring"])
def test_the_sum_is_exact_whichever_farms_are_lost_at_whichever_step(tmp_path, farms):
    few = itertools.product([(0, 4), (3, 2)], itertools.product(STEPS, repeat=2))
    many = [(range(0, 40, 4), STEPS * 3)]
    for case, (lost, steps) in enumerate(few if farms == 5 else many):
        when = dict(zip(lost, steps, strict=False))
        counts, add_up = counting(tmp_path / str(case), farms, {n: lost_at(step) for n, step in when.items()})
        total = add_up(need=3)
        assert total.farms == [farm for n, farm in enumerate(counts) if when.get(n, "reveal") == "reveal"]
        np.testing.assert_equal(total.value["counts"], sum(counts[farm] for farm in total.farms))


def test_below_the_threshold_or_in_a_solve_no_share_is_asked_for(tmp_path):
    seen = set()
    tampers = {n: lost_at("count") for n in range(3)} | {4: lambda ask, reply: seen.add(ask["kind"]) or reply}
    _, add_up = counting(tmp_path, 5, tampers)
    for need in (1, None):
        with pytest.raises(TooFewFarmsError):
            add_up(need)
    assert seen == {"keys", "share", "count"}


def test_a_sum_taken_again_without_a_farm_does_not_give_it_away(tmp_path):
    counts, add_up = counting(tmp_path, 5, {})
    lost, *rest = counts
    first, second = add_up().value["counts"], add_up(names=rest).value["counts"]
    assert 20 < (first - second - counts[lost]).sum() < 0.2 * second.sum()
    _, after_a_restart = counting(tmp_path, 5, {})
    np.testing.assert_equal(after_a_restart(need=3, names=rest).value["counts"], second)
    assert not np.array_equal(after_a_restart().value["counts"], first)


def test_a_bound_that_proves_too_low_is_raised_and_garbage_is_noticed(tmp_path):
    counts, add_up = counting(tmp_path / "low", 9, {})
    np.testing.assert_equal(add_up(need=3, bound=100).value["counts"], sum(counts.values()))

    def flip_a_bit(ask, reply):
        payload = bytearray(payload_of(reply))
        payload[9] ^= ask["kind"] == "count"
        return with_payload(reply, payload)

    with pytest.raises(BadSumError):
        counting(tmp_path / "garbage", 3, {1: flip_a_bit})[1]()


@given(st.integers(0, 2**32 - 1), st.integers(1, 1000), st.integers(-25, 25), st.integers(-6, 12), st.integers(2, 14))
def test_fixed_point_never_wraps_or_clips_silently(seed, farms, exponent, underestimate, digits):
    scale, rng = 10.0**exponent, np.random.default_rng(seed)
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


@pytest.fixture
def wary(tmp_path):
    """Five farms that do not trust the server, at the start of a session. The first keeps its secrets on disk."""
    maskers = [SecAggClient(Cryptography(), None if n else tmp_path, Consent(trusts_server=False)) for n in range(5)]
    keys = {n: one.answer(Keys(session="0" * 32, recoverable=True), b"").hex() for n, one in enumerate(maskers)}
    neighbourhoods = [Neighbourhood(session="0" * 32, me=n, keys=keys, threshold=3) for n in range(5)]
    masking = Masking(
        neighbourhood=neighbourhoods[0],
        among=range(5),
        number=1,
        quantizers={"x": quantizer_for(ArraySpec((4,), 9, 0.1), 5)},
    )
    return maskers, neighbourhoods, masking


def test_a_farm_never_uses_a_mask_twice_even_after_a_restart(wary, tmp_path):
    (farm, *_), _, masking = wary
    sent = farm.masked({"x": np.ones(4)}, masking)
    restarted = SecAggClient(Cryptography(), tmp_path, Consent(trusts_server=False))
    assert restarted.masked({"x": np.ones(4)}, masking) == sent
    for values, asked in ((np.zeros(4), masking), (np.ones(4), masking.model_copy(update={"number": 2}))):
        with pytest.raises(StaleSessionError):
            restarted.masked({"x": values}, asked)


def test_a_farm_never_reveals_both_shares_of_another(wary):
    maskers, neighbourhoods, _ = wary
    boxes = b"".join(
        m.answer(Share(neighbourhood=c), b"")[:BOX_BYTES] for m, c in zip(maskers, neighbourhoods, strict=True)
    )
    reveal = Reveal(neighbourhood=neighbourhoods[0], senders=range(5), in_sum=range(4), farms_in_sum=4)
    maskers[0].answer(reveal, boxes)
    with pytest.raises(StaleSessionError):
        maskers[0].answer(reveal.model_copy(update={"in_sum": (0, 1, 2, 3, 4)}), boxes)


def test_a_farm_declines_what_would_show_its_part(wary):
    (farm, *_), (neighbourhood, *_), masking = wary
    pair = neighbourhood.model_copy(update={"keys": {n: neighbourhood.keys[n] for n in (0, 1)}, "threshold": 2})
    for change in ({"among": (0, 1)}, {"among": (0, 1), "circle": pair}):
        with pytest.raises(DeclinedError, match="too few farms"):
            farm.masked({"x": np.ones(4)}, masking.model_copy(update=change))
    update = Update(plan=Plan(), model="0" * 64, round=1, learning_rate=0.1, weight=0.8, last_kept=0)
    consent = Consent(trusts_server=True)
    consent.require(update, masking)
    with pytest.raises(DeclinedError, match=r"weight over 0\.8"):
        consent.require(update.model_copy(update={"weight": 0.81}), masking)
    with pytest.raises(DeclinedError, match="does not fit"):
        consent.require(update, None)
    assert "farm-" not in json.dumps(masking.model_dump())
