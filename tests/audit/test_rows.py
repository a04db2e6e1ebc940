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
from farmfed.common.data.tables.examples import hash64
from farmfed.common.errors import UserError
from farmfed.common.metrics.ranges import range_marks
from farmfed.common.secagg.blinding import PRIME

EXACT = 0.01


@pytest.fixture(params=["control", "product"])
def is_control(request, monkeypatch):
    if request.param == "control":
        monkeypatch.setattr(Context, "blur", lambda *_: Blur())
        monkeypatch.setattr(Batches, "admit", lambda *_: None)
    return request.param == "control"


@pytest.fixture
def server(tmp_path):
    return KeepingServer(tmp_path)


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


def distances_from_span(rows, span):
    """Return how far each row lies from the span of some orthonormal columns, as a share of its length."""
    return np.linalg.norm(rows - rows @ span @ span.T, axis=1) / np.linalg.norm(rows, axis=1)


def lost_farms_classes(whole, without):
    """Estimate a lost farm's count of the second of two classes, from each cohort's size and its first gradients."""
    counts = [len(run.columns()) * (1 + run.gram()[0, -1] / run.gram()[0, 0]) / 2 for run in (whole, without)]
    return counts[0] - counts[1]


def trials(rows=300):
    """Make records in which each variety has six rows, so that many are alone in their fold."""
    return harvests(rows).assign(variety=[f"kind {number // 6}" for number in range(rows)])


def with_tests(frame, tests):
    return frame.assign(**{f"test {n}": harvests(len(frame), n + 1).rain for n in range(tests)})


def numbers_in(run, rows):
    """Keep of each row the terms that are numbers."""
    return rows[:, [1 + start for _, start in run.model.card.columns.ranged()]]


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
    run = server.run(frame, **keys)
    errors = lone_rows_of_folds(run, run.fold_grams())
    assert len(errors) > 50
    assert recovered(errors) == (len(errors) if is_control else 0)
    assert is_control or errors[:, -1].std() > 1


def test_a_number_takes_no_sum_over_a_fold_by_default(server):
    run = server.run(trials())
    assert run.fold_grams() is None
    assert not len(lone_rows(run.gram(), run.columns()))


@pytest.mark.parametrize("is_control", [True, False])
def test_a_row_that_is_alone_in_its_fold_in_many_runs(server, is_control, monkeypatch):
    if is_control:
        monkeypatch.setattr("farmfed.client.protection.table_rows.LASTING_JITTER", 0)
    frame = with_tests(trials(180), 6)
    runs = [server.run(frame, hold_out_by=["year"]) for _ in range(8)]
    grams = np.mean([in_units_of(runs[0], run, run.fold_grams()) for run in runs], axis=0)
    rows, folds = runs[0].columns(), runs[0].folds()
    errors = [
        grams[fold, term] - lone[0]
        for fold, term in np.ndindex(grams.shape[:2])
        if len(lone := rows[(folds == fold) & (rows[:, term] == 1)]) == 1
    ]
    error = np.sqrt(np.mean(numbers_in(runs[0], np.array(errors)) ** 2))
    # One run leaves a variance of 1, of which a third lasts through any number of runs. So eight should leave
    # 1/3 + 2/3 / 8, an error of 0.65, and about 0.4 if none lasted. These 550 cells measure it to about 0.02.
    assert (error > np.sqrt(1 / 3)) != is_control


def with_a_new_season(rows):
    """Make records whose first fold has only these few rows, when whole years are held out."""
    frame = with_tests(harvests(900), 12).drop(columns="variety")
    first = 2025 - hash64("") % 5
    return frame.assign(year=but_for(first - 1 - frame.index % 4, rows, first))


@pytest.mark.parametrize("is_control", [True, False])
@pytest.mark.parametrize("as_target", [pd.DataFrame, graded], ids=["number", "classes"])
def test_the_only_row_of_a_fold(server, is_control, as_target, monkeypatch):
    if is_control:
        monkeypatch.setattr("farmfed.server.stages.tables.fit._fold_sizes", lambda *_: (180,) * 5)
    run = server.run(as_target(with_a_new_season([7])), hold_out_by=["year"], penalty=1)
    gram = run.fold_grams()[0]
    error = np.sqrt(np.mean(numbers_in(run, gram[:1] / gram[0, 0] - run.columns()[7]) ** 2))
    assert error < 0.15 if is_control else error > 0.5


def test_a_network_is_not_scored_on_a_few_rows(server):
    with pytest.raises(UserError, match="Fewer than 5 rows would be held out"):
        server.run(with_a_new_season(range(4)), hold_out_by=["year"], network=True, rounds=1)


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
    "numbers that differ slightly once, on a small farm": BASE.assign(
        water=but_for(BASE.rain, [7], BASE.rain[7] + 1), site=but_for(BASE.site, range(9), "west")
    ),
    "numbers that differ by a gap": BASE.assign(water=but_for(BASE.rain, [7], None)),
    "as many terms as rows": with_tests(BASE[:12], 9),
}


@pytest.mark.parametrize("case", STANDING_OUT)
def test_a_row_that_a_mix_of_terms_singles_out_of_the_total(server, is_control, case):
    run = server.run(STANDING_OUT[case])
    errors = lone_rows(run.gram(), run.columns())
    assert len(errors)
    assert recovered(errors) == (len(errors) if is_control else 0)


@pytest.mark.parametrize(
    ("frame", "few"),
    [
        (BASE.assign(variety=but_for(BASE.variety, range(4), "Heirloom")), [0, 1, 2, 3]),
        (BASE.assign(lime=but_for([2.0] * 300, range(4), 3.5)), [0, 1, 2, 3]),
        (BASE.assign(water=BASE.rain + BASE.index.isin([0, 3])), [0, 3]),
        (BASE.assign(harvest=BASE.rain + 100 * BASE.nitrogen + (BASE.index == 7)), [7]),
    ],
    ids=["the rest", "a number", "numbers that differ slightly", "a target that nearly follows a rule"],
)
def test_the_sum_of_a_few_rows(server, is_control, frame, few):
    run = server.run(frame)
    rows = run.columns()
    mix = np.linalg.pinv(rows, rcond=1e-9)[:, few].sum(axis=1)
    assert (abs(run.gram() @ mix - rows[few].sum(axis=0)).max() < EXACT) == is_control


@pytest.mark.parametrize("is_control", [True, False])
def test_the_five_rows_of_a_category_from_an_exact_sum_and_blurred_ones(server, is_control, monkeypatch):
    if is_control:
        monkeypatch.setattr("farmfed.client.protection.table_rows.JITTER", 0)
    frame = with_tests(BASE, 12).assign(variety=but_for(BASE.variety, range(5), "Heirloom"))
    runs = [server.run(frame) for _ in range(4)]
    assert runs[0].is_exact()
    rows = runs[0].columns()
    mix = np.linalg.pinv(rows, rcond=1e-9)[:, :5].sum(axis=1)
    sums = [in_units_of(runs[0], run, gram) @ mix for run in runs for gram in run.grams()]
    # With weights alone, five sums would span the rows, and so confirm a guess at any of them.
    errors = distances_from_span(rows[:5], np.linalg.svd(sums, full_matrices=False)[2].T)
    assert errors.max() < EXACT if is_control else errors.min() > 0.25


@pytest.fixture(params=["control", "product"])
def is_unblinded(request, monkeypatch):
    if request.param == "control":
        monkeypatch.setattr("farmfed.client.handlers.table_fit._on_any_farm", lambda holds, *_: 1 * holds[..., None])
    return request.param == "control"


def test_the_only_row_of_a_farm_from_the_ranges(server, is_unblinded):
    frame = with_tests(BASE, 6).drop(columns="variety")
    run = server.run(frame.assign(site=but_for(frame.site, [7], "west")))
    # The marks that all four farms pass end at the row.
    passed = (run.totals("ranges")[0][..., 0] % PRIME == 4).sum(axis=2)
    estimate = np.r_[0, range_marks(len(frame))][passed] @ [-1, 1]
    errors = abs(estimate - numbers_in(run, run.columns())[7])
    assert errors.max() < 0.15 if is_unblinded else errors.mean() > 0.5


def test_whether_a_new_farm_has_a_row_that_stands_out(server, is_unblinded):
    frame = BASE.drop(columns="variety")
    server.run(frame)
    guesses = []
    for farm, rain in {"west": 1000, "far west": 10**5}.items():
        new = frame[:30].assign(site=farm, rain=but_for(frame.rain[:30], [7], rain))
        # The three others object, since this is not their first cohort.
        guesses.append(server.run(pd.concat([frame, new])).totals("objects")[0].item() % PRIME - 3)
    assert guesses == [0, 1] if is_unblinded else not {0, 1} & set(guesses)


def test_a_row_of_a_class_that_is_too_rare(server, is_control, monkeypatch):
    if is_control:
        monkeypatch.setattr("farmfed.client.handlers.table_schema.class_numbers", lambda labels, _: [0] * len(labels))
    frame = graded(BASE)
    run = server.run(frame.assign(harvest=but_for(frame.harvest, [7], "ruined")))
    # An exact Gram matrix has the sums of the other rows, about the means that the moments gave.
    rows = run.columns()
    others = np.delete(rows, 7, axis=0).sum(axis=0)
    assert (abs(others + rows[7])[1:3].max() < EXACT) == is_control


@pytest.mark.parametrize("frame", [BASE, graded(BASE)], ids=["number", "classes"])
@pytest.mark.parametrize("change", ["added", "deleted"])
def test_a_row_that_only_one_of_two_runs_has(server, is_control, frame, change):
    frames = [frame.drop(columns="variety"), frame.drop(columns="variety").drop(7)]
    order = -1 if change == "added" else 1
    with_row, without = [server.run(one) for one in frames[::order]][::order]
    error = miss(changed_row([with_row], [without]), with_row.columns()[7])
    assert error < EXACT if is_control else error > 0.5


def test_the_rows_of_an_added_batch(server, is_control):
    frame = with_tests(BASE, 12).drop(columns="variety")
    batch = [0, 3, 6, 9, 12]
    without, whole = server.run(frame.drop(batch)), server.run(frame)
    difference = whole.gram() - in_units_of(whole, without, without.gram())
    # The difference's five main directions would span the rows, and so confirm a guess at any of them.
    errors = distances_from_span(whole.columns()[batch], np.linalg.eigh(difference)[1][:, -5:])
    assert errors.max() < EXACT if is_control else errors.min() > 0.25


def test_a_lost_farms_class_counts(server, is_control):
    frame = graded(harvests(600)).drop(columns="variety").assign(site=[f"farm {number % 10}" for number in range(600)])
    whole = server.run(frame, penalty=1)
    errors = []
    for farm in frame.site.unique()[:5]:
        without = server.run(frame[frame.site != farm], penalty=1)
        errors.append(lost_farms_classes(whole, without) - (frame.harvest[frame.site == farm] == "poor").sum())
    # Guessing from the overall shares misses by the binomial spread of the farm's 60 rows.
    assert np.abs(errors).max() < EXACT if is_control else np.linalg.norm(errors) / np.sqrt(5) > np.sqrt(60 / 4)
