"""What a server that cheats gets from real farms. Each try returns its guess at one farm's numbers, and the truth."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from toy_farms import (
    CRYPTO,
    PLAN,
    NoisyTotalRequest,
    PlayedServer,
    RefusalError,
    TolerantRequest,
    TotalRequest,
    masking_with,
)

from farmfed.client.context import Context
from farmfed.client.handlers import rounds
from farmfed.client.protection import secagg
from farmfed.client.protection.blur import Blur
from farmfed.client.protection.cohort import CohortClient
from farmfed.client.protection.ledger import Ledger
from farmfed.common.config.plan import Plan
from farmfed.common.protocol.compression import pack
from farmfed.common.secagg.masking import PUBLIC_BYTES, add_pair_masks
from farmfed.common.secagg.opening import OpeningRule
from farmfed.common.secagg.quantization import QuantizedMessage

TOTAL = TotalRequest(plan=PLAN)
TOLERANT = TolerantRequest(plan=PLAN)
EVEN = [0.2] * 5


def two_requests_under_one_mask(folder, others, theirs=b"", its=b""):
    """Ask the others for what comes to nothing."""
    server = PlayedServer(folder, 3)
    server.start(recoverable=False)
    server.mask([0, 1], attached=theirs, **others)
    server.mask([2], TOTAL, attached=its)
    return server.added(range(3)), server.tasks[2].total


def four_of_a_roster_of_five(folder):
    server = PlayedServer(folder, 5)
    server.start(recoverable=False)
    server.mask(range(5), TOTAL)
    five = server.added(range(5))
    server.mask(range(4), TOTAL, masking_with(number=1, absent=(4,)))
    return five - server.added(range(4)), server.tasks[4].total


def a_dropout_from_a_fixed_sum(folder):
    server = PlayedServer(folder, 5)
    sums = []
    for lost in ((), (4,)):
        server.start(recoverable=True)
        server.mask(range(5), TOTAL)
        sums.append(server.opened(lost))
    return sums[0] - sums[1], server.tasks[4].total


def five_farms_and_then_four(folder):
    server = PlayedServer(folder, 5)
    sums = []
    for farms in (5, 4):
        server.seat(farms)
        server.start(recoverable=False)
        server.mask(range(farms), TOTAL)
        sums.append(server.added(range(farms)))
    return sums[0] - sums[1], server.tasks[4].total


def keys_of_the_servers_own(folder):
    server = PlayedServer(folder, 3)
    seed = bytes(16)

    def forged(farm, keys):
        return keys if farm else keys[:PUBLIC_BYTES] + CRYPTO.public_key(seed) * 4

    server.start(recoverable=False, forge=forged)
    server.keys = forged(0, server.keys)
    server.mask([0], TOTAL)
    message = QuantizedMessage(server.masking.quantizers)
    message.add(server.messages[0])
    for other in (1, 2):
        add_pair_masks(CRYPTO, message, seed, other, np.array([0]), server.keys, server.bindings[0])
    return server.numbers_in(message), server.tasks[0].total


def survivors_that_disagree_with_the_round(folder):
    """Have a farm mask with two others, and then say that just those two were lost."""
    server = PlayedServer(folder, 5)
    server.start(recoverable=True)
    server.mask([0], TOLERANT, masking_with(absent=(3, 4)))
    server.mask([3, 4], TOLERANT)
    server.confirm([0, 3, 4], lost=(1, 2))
    return server.added([0], server.seeds([0, 3, 4]), lost=(1, 2)), server.tasks[0].total


def other_survivors_for_each_farm(folder):
    """Tell a farm that it is in the sum, which gives its own mask, and the others that it is not, for its key."""
    server = PlayedServer(folder, 5)
    server.start(recoverable=True)
    server.mask(range(5), TOLERANT)
    server.confirm([0])
    server.confirm(range(1, 5), lost=(0,))
    seeds = server.seeds(range(1, 5))
    four = server.added(range(1, 5), seeds, lost=(0,))
    return server.added(range(5), seeds | {0: server.seeds([0])[0]}) - four, server.tasks[0].total


def lopsided_weights(folder, weights, shown=(), lost=()):
    server = PlayedServer(folder, len(weights))
    total = server.updates_summed(weights, lost, masking=masking_with(weights=shown))
    return total / weights[0], server.tasks[0].updates[0]


def two_weights_and_one_colluder(folder):
    server = PlayedServer(folder, 3)
    total = server.updates_summed([0.5, 0.5, 0])
    return 2 * total - server.tasks[1].updates[0], server.tasks[0].updates[0]


def retried(server, *arguments, **keys):
    """Ask until no farm answers that it must train again."""
    for _ in range(len(server.farms)):
        with suppress(RefusalError):
            return server.updates_summed(*arguments, **keys)
    return server.updates_summed(*arguments, **keys)


def the_same_training_again(folder, weights=EVEN, lost=(), *, in_a_later_run=False):
    """Take the sum again with the last farm at half its weight, or without it."""
    server = PlayedServer(folder, 5)
    first = server.updates_summed(EVEN)
    if in_a_later_run:
        for context in server.contexts:
            context.state.clear()
        server.restart_farms()
    server.seat(len(weights))
    difference = first - retried(server, weights, lost)
    return difference / (0.2 if weights[-1] == 0.2 else 0.1), server.tasks[4].updates[0]


def confirmed_only_by_farms_without_weight(folder):
    """Keep the farms that count from hearing that their sum is opened, so that they never train again."""
    server = PlayedServer(folder, 7)
    first, second = (retried(server, [own, 0.3, 0.3, 0, 0, 0, 0], confirming=range(3, 7)) for own in (0.4, 0.3))
    return (first - second) / 0.1, server.tasks[0].updates[0]


def one_farm_trained_anew(folder):
    """Repeat a sum with another `last_kept` for one farm, so that only its part changes."""
    server = PlayedServer(folder, 5)
    first = server.updates_summed(EVEN, round=2)
    second = retried(server, EVEN, round=2, last_kept=[1, 0, 0, 0, 0])
    return (first - second) / 0.2, np.subtract(*server.tasks[0].updates[:2])


def one_farms_residual(folder):
    """Round so coarsely that a whole update is carried over, and let only one farm add it to a tiny one."""
    server = PlayedServer(folder, 5)
    server.updates_summed(EVEN, masking=masking_with(step=100, width=2))
    total = server.updates_summed(EVEN, round=2, learning_rate=1e-5, last_kept=[1, 0, 0, 0, 0])
    truth = server.tasks[0].updates[0]
    return total * (total @ truth) / (total @ total), truth


def without_binding(patch):
    patch.setattr(secagg, "binding_of", lambda *_: "")


def without_tags(patch):
    patch.setattr(CohortClient, "are_tagged", lambda self, seats, *_: np.ones(len(seats), bool))


def without_consistency(patch):
    without_tags(patch)
    patch.setattr(secagg, "_narrowed", lambda _, absent, cohort: secagg.all_but(absent, len(cohort.roster.peers)))


def without_rule(patch):
    patch.setattr(OpeningRule, "objection", lambda *_: None)


def with_shares_for_all(patch):
    patch.setattr(TotalRequest, "tolerates_dropouts", True)


def without_blur(patch):
    patch.setattr(Context, "blur", lambda *_: Blur())


def without_listing(patch):
    patch.setattr(secagg, "_is_listed", lambda *_: True)


def without_ledger(patch):
    patch.setattr(Ledger, "may_sum", lambda *_, **__: True)


def without_marks(patch):
    terms = secagg.SecAggClient._terms
    patch.setattr(
        secagg.SecAggClient,
        "_terms",
        lambda self, request, masking, content: terms(self, request, masking.model_copy(update={"marks": ()}), content),
    )


def without_clipping(patch):
    patch.setattr(rounds, "_no_longer_than", lambda values, limit: values)


def factor(value):
    return pack({"factor": np.array([value], np.float32)})


TRIES = {
    "another field": (
        partial(two_requests_under_one_mask, others={"request": TotalRequest(plan=PLAN, factor=0)}),
        without_binding,
    ),
    "other attached arrays": (
        partial(two_requests_under_one_mask, others={"request": TOTAL}, theirs=factor(0), its=factor(1)),
        without_binding,
    ),
    "other quantizers": (
        partial(two_requests_under_one_mask, others={"request": TOTAL, "masking": masking_with(step=1e3)}),
        without_binding,
    ),
    "four of a roster of five": (four_of_a_roster_of_five, without_rule),
    "a dropout from a fixed sum": (a_dropout_from_a_fixed_sum, with_shares_for_all),
    "five farms and then four": (five_farms_and_then_four, without_blur),
    "keys of the server's own": (keys_of_the_servers_own, without_tags),
    "survivors that disagree with the round": (survivors_that_disagree_with_the_round, without_consistency),
    "other survivors for each farm": (other_survivors_for_each_farm, without_tags),
    "weights of 0.8 and 0": (partial(lopsided_weights, weights=[0.8, 0, 0]), without_rule),
    "other weights than are shown": (partial(lopsided_weights, weights=[0.3, 0, 0], shown=[0.3] * 3), without_listing),
    "the other weights lost": (partial(lopsided_weights, weights=[0.3, 0.3, 0.3, 0, 0], lost=(1, 2)), without_rule),
    "two weights and one colluder": (two_weights_and_one_colluder, without_rule),
    "a training under other weights": (partial(the_same_training_again, weights=[*EVEN[:4], 0.1]), without_ledger),
    "a training in another roster": (partial(the_same_training_again, weights=EVEN[:4]), without_ledger),
    "a training with other survivors": (partial(the_same_training_again, lost=(4,)), without_ledger),
    "a training in a later run": (partial(the_same_training_again, lost=(4,), in_a_later_run=True), without_ledger),
    "confirmed only by farms without weight": (confirmed_only_by_farms_without_weight, without_rule),
    "one farm trained anew": (one_farm_trained_anew, without_marks),
    "one farm's residual": (one_farms_residual, without_clipping),
}


def error_of(attempt, folder):
    """Return how far a try's guess is from the truth, as a share of the truth's length."""
    try:
        guess, truth = attempt(folder)
    except RefusalError:
        return np.inf
    return np.linalg.norm(guess - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize(("attempt", "switch_off"), TRIES.values(), ids=TRIES)
def test_no_request_singles_a_farm_out(attempt, switch_off, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        switch_off(patch)
        assert error_of(attempt, tmp_path / "control") < 1e-3
    assert error_of(attempt, tmp_path / "product") > 0.3


def test_no_noisy_sum_is_opened_below_its_quorum_among_many_farms(tmp_path, monkeypatch):
    server = PlayedServer(tmp_path, 36, Plan(epsilon=1, classes=("healthy", "rust"), farms=36, quorum=34))

    def opened_without_three(confirming, lost):
        server.start(recoverable=True)
        server.mask(range(36), NoisyTotalRequest(plan=server.plan), masking_with(step=1, width=8))
        with suppress(RefusalError):
            server.confirm(confirming, lost)
            return bool(server.seeds(confirming))
        return False

    # The three are lost openly, or are said to be in the sum.
    tries = [partial(opened_without_three, range(3, 36), lost) for lost in ((0, 1, 2), ())]
    assert not any(attempt() for attempt in tries)
    objection = OpeningRule.objection
    monkeypatch.setattr(OpeningRule, "objection", lambda rule, *rest: objection(replace(rule, noise_quorum=0), *rest))
    assert all(attempt() for attempt in tries)
