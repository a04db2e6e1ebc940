import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds
from scipy.stats import rankdata

from farmfed.common.secagg.blinding import PRIME, Blinder, is_reached, ranks_in, texts_in
from farmfed.common.secagg.crypto import derive_key, keystream

farm_counts = st.integers(1, 12)


def blinders(seed, farms):
    def draw(purpose, size):
        return keystream(derive_key(str(seed).encode(), purpose), size)

    return [Blinder(draw, seat, farms) for seat in range(farms)]


@given(seeds, farm_counts, st.integers(1, 6))
def test_a_threshold_is_tested_exactly_and_its_proof_cannot_be_forged(seed, farms, fewest):
    counts = np.random.default_rng(seed).choice([0, 0, 0, 0, 1, 2, 10**6], (farms, 50))
    everyone = blinders(seed, farms)
    total = sum(blinder.threshold_part(own, fewest) for blinder, own in zip(everyone, counts, strict=True))
    np.testing.assert_equal(is_reached(total), counts.sum(axis=0) >= fewest)
    np.testing.assert_equal(everyone[-1].proven_counts(total), counts.clip(max=fewest).sum(axis=0))
    if fewest > 1:
        assert not everyone[0].proven_counts(total + 1).any()


@given(seeds, farm_counts, st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=10)))
def test_a_text_comes_out_whichever_farms_give_it(seed, farms, texts):
    holds = np.random.default_rng(seed).random((farms, len(texts))) < 0.4
    parts = (
        blinder.spelling_part([text if has else None for text, has in zip(texts, own, strict=True)], 40)
        for blinder, own in zip(blinders(seed, farms), holds, strict=True)
    )
    assert texts_in(sum(parts)) == [text * bool(has) for text, has in zip(texts, holds.any(axis=0), strict=True)]


@given(seeds, farm_counts, st.integers(2, 30))
def test_the_order_of_the_totals_comes_out_with_its_ties(seed, farms, size):
    sevenths = np.random.default_rng(seed).integers(0, 3, (farms, size))
    total = sum(blinder.order_part(own / 7) for blinder, own in zip(blinders(seed, farms), sevenths, strict=True))
    np.testing.assert_equal(ranks_in(total, size), rankdata(sevenths.sum(axis=0), "min") - 1)


@given(seeds, farm_counts)
def test_only_the_farms_can_read_a_sealed_total(seed, farms):
    values = np.random.default_rng(seed).integers(2**40, size=(farms, 8))
    everyone = blinders(seed, farms)
    total = sum(blinder.sealed_part(own) for blinder, own in zip(everyone, values, strict=True))
    np.testing.assert_equal(everyone[-1].unsealed(total), values.sum(axis=0) % PRIME)
    assert (total % PRIME != values.sum(axis=0) % PRIME).all()
