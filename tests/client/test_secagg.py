"""What a farm refuses to do in secure aggregation, with or without differential privacy."""

import json

import numpy as np
import pytest

from farmfed.client.consent import Consent, DeclinedError
from farmfed.client.protection.cohort import StaleSessionError
from farmfed.client.protection.secagg import SecAggClient
from farmfed.client.tasks.photos import PHOTO_HANDLERS
from farmfed.common.config.plan import Plan
from farmfed.common.privacy import Trust
from farmfed.common.protocol.request import PlanRequest
from farmfed.common.protocol.requests.dp import NoisyScoreRequest
from farmfed.common.protocol.requests.rounds import UpdateRequest
from farmfed.common.protocol.requests.secagg import KeysRequest, SharesRequest, UnmaskRequest
from farmfed.common.protocol.specs import ArraySpec
from farmfed.common.secagg.crypto import BOX_BYTES, Cryptography
from farmfed.common.secagg.neighbourhood import Masking, Neighbourhood
from farmfed.common.secagg.quantization import quantizer_for


@pytest.fixture
def wary(tmp_path):
    """Five farms that do not trust the server, at the start of a session. The first keeps its secrets on disk."""
    clients = [SecAggClient(Cryptography(), None if n else tmp_path, Consent(Trust())) for n in range(5)]
    keys = {n: one.public_keys(KeysRequest(session="0" * 32, recoverable=True)).hex() for n, one in enumerate(clients)}
    neighbourhoods = [Neighbourhood(session="0" * 32, me=n, keys=keys, threshold=3) for n in range(5)]
    masking = Masking(
        neighbourhood=neighbourhoods[0],
        among=range(5),
        number=1,
        quantizers={"x": quantizer_for(ArraySpec((4,), 9, 0.1), 5)},
    )
    return clients, neighbourhoods, masking


def boxes_for_the_first(clients, neighbourhoods):
    pairs = zip(clients, neighbourhoods, strict=True)
    return b"".join(client.encrypted_shares(SharesRequest(neighbourhood=own))[:BOX_BYTES] for client, own in pairs)


def test_a_farm_never_uses_a_mask_twice_even_after_a_restart(wary, tmp_path):
    (farm, *_), _, masking = wary
    sent = farm.masked({"x": np.ones(4)}, masking)
    restarted = SecAggClient(Cryptography(), tmp_path, Consent(Trust()))
    assert restarted.masked({"x": np.ones(4)}, masking) == sent
    for values, requested in ((np.zeros(4), masking), (np.ones(4), masking.model_copy(update={"number": 2}))):
        with pytest.raises(StaleSessionError):
            restarted.masked({"x": values}, requested)


def test_a_farm_never_reveals_both_shares_of_another(wary):
    clients, neighbourhoods, _ = wary
    boxes = boxes_for_the_first(clients, neighbourhoods)
    unmask = UnmaskRequest(neighbourhood=neighbourhoods[0], senders=range(5), in_sum=range(4), farms_in_sum=4)
    clients[0].unmasking_shares(unmask, boxes)
    with pytest.raises(StaleSessionError):
        clients[0].unmasking_shares(unmask.model_copy(update={"in_sum": (0, 1, 2, 3, 4)}), boxes)


def test_a_farm_declines_what_would_show_its_part(wary):
    (farm, *_), (neighbourhood, *_), masking = wary
    pair = neighbourhood.model_copy(update={"keys": {n: neighbourhood.keys[n] for n in (0, 1)}, "threshold": 2})
    for change in ({"among": (0, 1)}, {"among": (0, 1), "neighbourhood": pair}):
        with pytest.raises(DeclinedError, match="too few farms"):
            farm.masked({"x": np.ones(4)}, masking.model_copy(update=change))
    update = UpdateRequest(plan=Plan(), model="0" * 64, round=1, learning_rate=0.1, weight=0.8, last_kept=0)
    consent = Consent(Trust(trusts_server=True))
    consent.require(update, masking)
    with pytest.raises(DeclinedError, match=r"weight over 0\.8"):
        consent.require(update.model_copy(update={"weight": 0.81}), masking)
    with pytest.raises(DeclinedError, match="does not fit"):
        consent.require(update, None)
    assert "farm-" not in json.dumps(masking.model_dump())


def test_a_farm_declines_a_noisy_sum_over_fewer_farms_than_its_noise_needs(wary):
    clients, neighbourhoods, masking = wary
    with pytest.raises(DeclinedError, match="too few farms"):
        clients[0].masked({"x": np.ones(4)}, masking, noise_quorum=4)

    boxes = boxes_for_the_first(clients, neighbourhoods)
    clients[0].masked({"x": np.ones(4)}, masking, noise_quorum=3)
    unmask = UnmaskRequest(neighbourhood=neighbourhoods[0], senders=range(5), in_sum=range(3), farms_in_sum=2)
    with pytest.raises(DeclinedError, match="too few farms"):
        clients[0].unmasking_shares(unmask, boxes)
    assert clients[0].unmasking_shares(unmask.model_copy(update={"farms_in_sum": 3}), boxes)


def test_under_differential_privacy_a_farm_declines_all_but_noisy_whole_numbers(wary):
    _, _, masking = wary
    consent = Consent(Trust(trusts_server=True))
    plan = Plan(epsilon=3, classes=("healthy", "rust"))
    whole = masking.model_copy(update={"quantizers": {"total": quantizer_for(ArraySpec.of_integers((4,), 9), 5)}})

    def is_withheld(request_type):
        try:
            consent.require(request_type.model_construct(plan=plan, weight=0.1, rho=0.1), whole)
        except DeclinedError as refusal:
            return "differential privacy withholds" in str(refusal)
        return False

    answered = {one.kind for one in PHOTO_HANDLERS if issubclass(one, PlanRequest) and not is_withheld(one)}
    assert answered == {"handshake", "finish", "noisy_moments", "noisy_gradient", "noisy_score"}

    noisy = NoisyScoreRequest(plan=plan, model="0" * 64, rho=0.1, most_examples=100)
    consent.require(noisy, whole)
    with pytest.raises(DeclinedError, match="noise in a form that would not protect"):
        consent.require(noisy, masking)
    with pytest.raises(DeclinedError, match="does not fit"):
        consent.require(noisy, None)
