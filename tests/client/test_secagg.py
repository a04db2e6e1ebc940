"""What a farm refuses to do in secure aggregation."""

import json

import numpy as np
import pytest

from farmfed.client.consent import Consent, DeclinedError
from farmfed.client.secagg import SecAggClient, StaleSessionError
from farmfed.common.config.plan import Plan
from farmfed.common.protocol.messages import Keys, Reveal, Share, Update
from farmfed.common.secagg.crypto import BOX_BYTES, Cryptography
from farmfed.common.secagg.neighbourhood import Masking, Neighbourhood
from farmfed.common.secagg.quantization import ArraySpec, quantizer_for


@pytest.fixture
def wary(tmp_path):
    """Five farms that do not trust the server, at the start of a session. The first keeps its secrets on disk."""
    clients = [SecAggClient(Cryptography(), None if n else tmp_path, Consent(trusts_server=False)) for n in range(5)]
    keys = {n: one.answer(Keys(session="0" * 32, recoverable=True), b"").hex() for n, one in enumerate(clients)}
    neighbourhoods = [Neighbourhood(session="0" * 32, me=n, keys=keys, threshold=3) for n in range(5)]
    masking = Masking(
        neighbourhood=neighbourhoods[0],
        among=range(5),
        number=1,
        quantizers={"x": quantizer_for(ArraySpec((4,), 9, 0.1), 5)},
    )
    return clients, neighbourhoods, masking


def test_a_farm_never_uses_a_mask_twice_even_after_a_restart(wary, tmp_path):
    (farm, *_), _, masking = wary
    sent = farm.masked({"x": np.ones(4)}, masking)
    restarted = SecAggClient(Cryptography(), tmp_path, Consent(trusts_server=False))
    assert restarted.masked({"x": np.ones(4)}, masking) == sent
    for values, requested in ((np.zeros(4), masking), (np.ones(4), masking.model_copy(update={"number": 2}))):
        with pytest.raises(StaleSessionError):
            restarted.masked({"x": values}, requested)


def test_a_farm_never_reveals_both_shares_of_another(wary):
    clients, neighbourhoods, _ = wary
    boxes = b"".join(
        m.answer(Share(neighbourhood=c), b"")[:BOX_BYTES] for m, c in zip(clients, neighbourhoods, strict=True)
    )
    reveal = Reveal(neighbourhood=neighbourhoods[0], senders=range(5), in_sum=range(4), farms_in_sum=4)
    clients[0].answer(reveal, boxes)
    with pytest.raises(StaleSessionError):
        clients[0].answer(reveal.model_copy(update={"in_sum": (0, 1, 2, 3, 4)}), boxes)


def test_a_farm_declines_what_would_show_its_part(wary):
    (farm, *_), (neighbourhood, *_), masking = wary
    pair = neighbourhood.model_copy(update={"keys": {n: neighbourhood.keys[n] for n in (0, 1)}, "threshold": 2})
    for change in ({"among": (0, 1)}, {"among": (0, 1), "neighbourhood": pair}):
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
