"""Working out a table's rows from the sums that an honest server opens, in one run and across runs.

Each try is told which mix of terms to take, or which row to look for. Errors are in spreads of the columns.
"""

import numpy as np
import pandas as pd
import pytest
from opened_sums import KeepingServer
from records import harvests

from farmfed.client.context import Context
from farmfed.client.protection.batches import Batches
from farmfed.client.protection.blur import Blur

EXACT = 0.01


@pytest.fixture(params=["control", "product"])
def is_control(request, monkeypatch):
    if request.param == "control":
        monkeypatch.setattr(Context, "blur", lambda *_: Blur())
        monkeypatch.setattr(Batches, "admit", lambda *_: None)
    return request.param == "control"


@pytest.fixture
def server(tmp_path, monkeypatch):
    return KeepingServer(tmp_path, monkeypatch)


def lone_rows(gram, rows):
    """Return the errors of each row that some mix of the terms singles out among the `rows` that made `gram`."""
    mixes = np.linalg.pinv(rows[:, :-1], rcond=1e-9)
    is_lone = np.einsum("ij,ji->i", rows[:, :-1], mixes) > 1 - 1e-6
    return (gram[:, :-1] @ mixes[:, is_lone]).T - rows[is_lone]


def lone_rows_of_folds(run, grams):
    rows, folds = run.columns(), run.folds()
    return np.concatenate([lone_rows(gram, rows[folds == fold]) for fold, gram in enumerate(grams)])


def recovered(errors):
    return int((abs(errors).max(axis=1) < EXACT).sum())


def in_units_of(run, other, gram):
    """Restate a Gram matrix of the `other` run in the means and scales of this one."""
    change = np.linalg.lstsq(other.columns(), run.columns(other.path), rcond=1e-9)[0]
    return change.T @ gram @ change


def changed_row(before, after):
    """Estimate the row that only the runs `before` have, as the main direction of the difference in their Grams."""
    means = [np.mean([in_units_of(before[0], run, run.gram()) for run in runs], axis=0) for runs in (before, after)]
    eigenvalues, eigenvectors = np.linalg.eigh(means[0] - means[1])
    return eigenvectors[:, -1] * np.sqrt(abs(eigenvalues[-1]))


def miss(estimate, row):
    """Return the RMS error of an estimate of either sign, as a share of that of guessing the average row."""
    return min(np.linalg.norm((sign * estimate - row)[1:]) for sign in (1, -1)) / np.linalg.norm(row[1:])


def lost_farms_classes(whole, without):
    """Estimate a lost farm's count of the second of two classes, from each cohort's size and its first gradients."""
    counts = [len(run.columns()) * (1 + run.gram()[0, -1] / run.gram()[0, 0]) / 2 for run in (whole, without)]
    return counts[0] - counts[1]


def trials(rows=300):
    """Make records in which each variety has six rows, so that many are alone in their fold."""
    return harvests(rows).assign(variety=[f"kind {number // 6}" for number in range(rows)])


def graded(frame):
    return frame.assign(harvest=np.where(frame.harvest > frame.harvest.median(), "good", "poor"))


@pytest.mark.parametrize(
    ("frame", "keys"),
    [
        (trials(), {"hold_out_by": ["year"]}),
        (trials(), {"network": True, "rounds": 1}),
        (graded(trials()), {}),
    ],
    ids=["groups", "network", "classes"],
)
def test_a_row_that_is_alone_in_its_fold(server, is_control, frame, keys):
    run = server.run(frame, by="site", **keys)
    errors = lone_rows_of_folds(run, run.fold_grams())
    assert len(errors) > 50
    assert recovered(errors) == (len(errors) if is_control else 0)
    assert is_control or errors[:, -1].std() > 1


def test_a_number_takes_no_sum_over_a_fold_by_default(server):
    run = server.run(trials(), by="site")
    assert run.fold_grams() is None
    assert not len(lone_rows(run.gram(), run.columns()))


@pytest.mark.parametrize("is_control", [True, False])
def test_a_row_that_is_alone_in_its_fold_in_many_runs(server, is_control, monkeypatch):
    if is_control:
        monkeypatch.setattr("farmfed.client.protection.table_rows.LASTING_JITTER", 0)
    runs = [server.run(trials(120), by="site", hold_out_by=["year"]) for _ in range(12)]
    grams = np.mean([in_units_of(runs[0], run, run.fold_grams()) for run in runs], axis=0)
    assert (lone_rows_of_folds(runs[0], grams)[:, -1].std() < 0.45) == is_control


def but_for(values, rows, other):
    return pd.Series(values).mask(np.isin(np.arange(len(values)), rows), other)


BASE = harvests()
STANDING_OUT = {
    "the rest of a column": BASE.assign(variety=but_for(BASE.variety, [7], "Heirloom")),
    "a missing category": BASE.assign(variety=but_for(BASE.variety, [7], None)),
    "a number that differs once": BASE.assign(lime=but_for([2.0] * 300, [7], 3.5)),
    "categories that differ by a row": BASE.assign(
        soil=but_for(BASE.variety == "Comet", [7], BASE.variety[7] != "Comet").map({True: "clay", False: "loam"})
    ),
    "numbers that differ slightly once": BASE.assign(water=but_for(BASE.rain, [7], BASE.rain[7] + 1)),
    "numbers that differ by a gap": BASE.assign(water=but_for(BASE.rain, [7], None)),
    "as many terms as rows": BASE[:12].assign(**{f"test {n}": harvests(12, n + 1).rain for n in range(9)}),
}


@pytest.mark.parametrize("case", STANDING_OUT)
def test_a_row_that_a_mix_of_terms_singles_out_of_the_total(server, is_control, case):
    run = server.run(STANDING_OUT[case], by="site")
    errors = lone_rows(run.gram(), run.columns())
    assert len(errors)
    assert recovered(errors) == (len(errors) if is_control else 0)


@pytest.mark.parametrize(
    "frame",
    [
        BASE.assign(variety=but_for(BASE.variety, range(4), "Heirloom")),
        BASE.assign(lime=but_for([2.0] * 300, range(4), 3.5)),
    ],
    ids=["the rest", "a number"],
)
def test_the_sum_of_four_rows(server, is_control, frame):
    run = server.run(frame, by="site")
    rows = run.columns()
    mix = np.linalg.pinv(rows, rcond=1e-9)[:, :4].sum(axis=1)
    assert (abs(run.gram() @ mix - rows[:4].sum(axis=0)).max() < EXACT) == is_control


def test_a_row_of_a_class_that_is_too_rare(server, is_control, monkeypatch):
    if is_control:
        monkeypatch.setattr("farmfed.client.handlers.table_schema.class_numbers", lambda labels, _: [0] * len(labels))
    frame = graded(BASE)
    run = server.run(frame.assign(harvest=but_for(frame.harvest, [7], "ruined")), by="site")
    # An exact Gram matrix has the sums of the other rows, about the means that the moments gave.
    rows = run.columns()
    others = np.delete(rows, 7, axis=0).sum(axis=0)
    assert (abs(others + rows[7])[1:3].max() < EXACT) == is_control


@pytest.mark.parametrize("frame", [BASE, graded(BASE)], ids=["number", "classes"])
@pytest.mark.parametrize("change", ["added", "deleted"])
def test_a_row_that_only_one_of_two_runs_has(server, is_control, frame, change):
    frames = [frame.drop(columns="variety"), frame.drop(columns="variety").drop(7)]
    order = -1 if change == "added" else 1
    with_row, without = [server.run(one, by="site") for one in frames[::order]][::order]
    error = miss(changed_row([with_row], [without]), with_row.columns()[7])
    assert error < EXACT if is_control else error > 0.5


def test_the_rows_of_an_added_batch(server, is_control):
    frame = BASE.assign(**{f"test {n}": harvests(300, n + 1).rain for n in range(12)}).drop(columns="variety")
    batch = [0, 3, 6, 9, 12]
    without, whole = server.run(frame.drop(batch), by="site"), server.run(frame, by="site")
    difference = whole.gram() - in_units_of(whole, without, without.gram())
    # The difference's five main directions would span the rows, and so confirm a guess at any of them.
    span = np.linalg.eigh(difference)[1][:, -5:]
    rows = whole.columns()[batch]
    errors = np.linalg.norm(rows - rows @ span @ span.T, axis=1) / np.linalg.norm(rows, axis=1)
    assert errors.max() < EXACT if is_control else errors.min() > 0.25


def test_a_lost_farms_class_counts(server, is_control):
    frame = graded(harvests(600)).drop(columns="variety").assign(site=[f"farm {number % 10}" for number in range(600)])
    whole = server.run(frame, by="site", penalty=1)
    errors = []
    for farm in frame.site.unique()[:5]:
        without = server.run(frame[frame.site != farm], by="site", penalty=1)
        errors.append(lost_farms_classes(whole, without) - (frame.harvest[frame.site == farm] == "poor").sum())
    # Guessing from the overall shares misses by the binomial spread of the farm's 60 rows.
    assert np.abs(errors).max() < EXACT if is_control else np.linalg.norm(errors) / np.sqrt(5) > np.sqrt(60 / 4)
