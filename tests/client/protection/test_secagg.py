"""What a farm refuses to do in secure aggregation, with or without differential privacy."""

import json

import numpy as np
import pytest
from toy_farms import PLAN, PlayedServer, RefusalError, TolerantRequest, TotalRequest, masking_with

from farmfed.client.consent import Consent, DeclinedError
from farmfed.client.protection import ledger
from farmfed.client.tasks.photos import PHOTO_HANDLERS
from farmfed.common.config.plan import Plan
from farmfed.common.privacy import Trust
from farmfed.common.protocol.request import PlanRequest
from farmfed.common.protocol.requests.dp import NoisyScoreRequest

TOLERANT = TolerantRequest(plan=PLAN)
EVEN = [0.2] * 5


@pytest.fixture
def server(tmp_path):
    """Five farms that do not trust the server, at the start of a session with shares."""
    server = PlayedServer(tmp_path, 5)
    server.start(recoverable=True)
    return server


def test_a_farm_never_uses_a_mask_twice_even_after_a_restart(server):
    server.mask([0], TOLERANT)
    sent = server.messages[0]
    server.restart_farms()
    server.mask([0], TOLERANT)
    assert server.messages[0] == sent
    with pytest.raises(RefusalError, match="stale"):
        server.mask([0], TOLERANT, masking_with(number=2))
    server.tasks[0].rows += 1
    with pytest.raises(RefusalError, match="stale"):
        server.mask([0], TOLERANT)


def test_a_sum_is_opened_though_the_farms_restart_at_every_step(server):
    for step in (lambda: server.mask(range(5), TOLERANT), lambda: server.confirm(range(4), lost=(4,))):
        server.restart_farms()
        step()
    server.restart_farms()
    total = server.added(range(4), server.seeds(range(3)), lost=(4,))
    np.testing.assert_allclose(total, sum(task.total for task in server.tasks[:4]), atol=1e-5)


def test_a_farm_confirms_one_set_of_survivors_and_gives_no_share_before(server):
    server.mask(range(5), TOLERANT)
    server.confirm(range(1, 5))
    with pytest.raises(RefusalError, match="stale"):
        server.seeds([0])
    with pytest.raises(RefusalError, match="stale"):
        server.confirm([1], lost=(4,))
    for lost in ((0,), (2, 3, 4)):
        with pytest.raises(RefusalError, match="too few farms"):
            server.confirm([0], lost)


def test_confirmations_from_an_earlier_session_of_the_same_name_do_not_count(server):
    name = server.session
    server.mask(range(5), TOLERANT)
    server.confirm(range(5))
    earlier = server.tags
    server.start(recoverable=True)
    server.start(recoverable=True, session=name)
    server.mask([0], TOLERANT)
    server.tags = earlier
    server.confirm([0])
    with pytest.raises(RefusalError, match="too few farms"):
        server.seeds([0])


def test_a_farm_declines_a_roster_of_two(server):
    server.seat(2)
    server.start(recoverable=False)
    with pytest.raises(RefusalError, match="too few farms"):
        server.mask([0], TotalRequest(plan=PLAN))


def test_masks_do_not_cancel_between_plans_that_give_the_same_reply(server):
    server.start(recoverable=False)
    server.mask(range(4), TotalRequest(plan=PLAN))
    server.mask([4], TotalRequest(plan=PLAN.model_copy(update={"patience": 7})))
    assert np.abs(server.added(range(5)) - sum(task.total for task in server.tasks)).mean() > 50


def test_the_ring_follows_from_the_group_secret(server):
    cohort = server.contexts[0].cohorts.current()
    assert all(np.array_equal(one.cohorts.current().places, cohort.places) for one in server.contexts)
    assert len({tuple(type(cohort)(cohort.roster, 0, bytes([n])).places) for n in range(10)}) > 5


def test_the_identical_sum_gives_the_same_bits_and_another_needs_one_new_training(server):
    first = server.updates_summed(EVEN)
    server.restart_farms()
    np.testing.assert_equal(server.updates_summed(EVEN, plan=PLAN.model_copy(update={"patience": 7})), first)
    assert len(server.tasks[0].updates) == 1

    server.start(recoverable=True)
    server.mask_updates(EVEN)
    for farm in range(4):
        with pytest.raises(RefusalError, match="stale"):
            server.confirm([farm], lost=(4,))
    server.seat(4)
    server.updates_summed([0.25] * 4)
    assert not np.allclose(*server.tasks[0].updates)


def test_a_sum_that_was_never_confirmed_leaves_its_training_free(server):
    server.mask_updates(EVEN)
    server.updates_summed([0.3, 0.3, 0.4, 0, 0])
    assert len(server.tasks[0].updates) == 1


def test_an_update_in_a_sum_without_shares_is_also_summed_once(server):
    server.start(recoverable=False)
    server.mask_updates(EVEN)
    with pytest.raises(RefusalError, match="stale"):
        server.mask_updates([0.1, *EVEN[1:]], masking=masking_with(number=1))


def test_an_update_is_summed_on_no_more_than_a_first_and_a_wider_grid(server):
    server.updates_summed(EVEN)
    server.updates_summed(EVEN, masking=masking_with(step=1e-6, is_widened=True))
    with pytest.raises(RefusalError, match="stale"):
        server.updates_summed(EVEN, masking=masking_with(step=1e-5, is_widened=True))


def test_the_ledger_stays_small_and_never_gives_a_forgotten_order_again(tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "TRAININGS_KEPT", 3)
    number, mark = ledger.Ledger(tmp_path).order_of("first", "training")
    for series in "abcd":
        ledger.Ledger(tmp_path).order_of(series, "training")
    assert len(json.loads((tmp_path / "ledger.json").read_text())["trainings"]) == 3
    assert not ledger.Ledger(tmp_path).may_sum(mark, {}, is_final=False)
    assert ledger.Ledger(tmp_path).order_of("first", "training")[0] > number


def test_under_differential_privacy_a_farm_declines_all_but_noisy_whole_numbers():
    masking = masking_with()
    consent = Consent(Trust(trusts_server=True))
    plan = Plan(epsilon=3, classes=("healthy", "rust"))
    whole = masking_with(step=1)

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
