import shutil
from dataclasses import replace
from datetime import datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from photo_runs import run

from farmfed.client.tasks.photos import PhotoTask
from farmfed.common.config.plan import Plan
from farmfed.common.data.images.catalogue import Photo
from farmfed.common.data.images.holdout import cross_fit_units, held_out_order


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 60)), min_size=1, max_size=60))
def test_groups_and_copies_are_held_out_whole(members):
    photos = [Photo(None, "rust", f"plant {group}", key="", thumbnail=b"") for group, _ in members]
    order = held_out_order(photos, np.array([picture / 61 for _, picture in members]))
    for one, place in zip(members, order, strict=True):
        assert {o for other, o in zip(members, order, strict=True) if other[0] == one[0] or other[1] == one[1]} == {
            place
        }


def test_a_few_groups_still_leave_one_to_score_on():
    photos = [Photo(None, "rust", f"plot {number % 4}", key="", thumbnail=b"") for number in range(40)]
    assert (held_out_order(photos, np.arange(40) / 40) < 0.1).sum() == 10


def test_copies_are_never_on_both_sides(leaves, tmp_path):
    _, plain = run(leaves / "train", recipe="quick")
    doubled = shutil.copytree(leaves / "train", tmp_path / "doubled")
    for path in list(doubled.glob("*/*")):
        path.with_stem(f"copy of {path.stem}").write_bytes(path.read_bytes() + b"\0")
    assert run(doubled, recipe="quick")[1]["scored_examples"] == 2 * plain["scored_examples"] > 0


def outing(day, count, label="rust"):
    start = datetime(2024, 1, 1, 9) + timedelta(days=day)
    return [Photo(None, label, key="", thumbnail=b"", taken=start + timedelta(seconds=7 * n)) for n in range(count)]


def pictures_of(photos):
    return np.random.default_rng(0).random(len(photos))


def test_an_outing_is_on_one_side_on_every_farm():
    photos = [photo for day in range(200) for photo in outing(day, 12, ("rust", "healthy")[day % 2])]
    pictures = pictures_of(photos)
    is_held_out = np.empty(len(photos), bool)
    for rows in np.array_split(np.random.default_rng(1).permutation(len(photos)), 5):
        is_held_out[rows] = held_out_order([photos[row] for row in rows], pictures[rows]) < 0.1
    assert set(is_held_out.reshape(200, 12).sum(axis=1)) == {0, 12}
    assert is_held_out.mean() == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize("outings", [1, 2])
def test_photos_without_times_or_of_too_few_outings_are_split_by_picture(outings):
    photos = [photo for day in range(outings) for photo in outing(day, 50)]
    for variant in (photos, [replace(photo, taken=None) for photo in photos]):
        assert held_out_order(variant, pictures_of(photos)).tolist() == pictures_of(photos).tolist()


def test_a_class_from_one_outing_is_both_learnt_and_scored():
    for day in range(30):
        photos = outing(day, 50, "mildew") + [photo for other in range(30) for photo in outing(other, 10)]
        assert 0 < (held_out_order(photos, pictures_of(photos))[:50] < 0.1).sum() < 15


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_a_few_outings_leave_some_to_score_on_and_some_to_learn_from(share):
    for first in range(40):
        photos = [photo for day in range(first, first + 3) for photo in outing(day, 10)]
        assert (held_out_order(photos, pictures_of(photos)) < share).sum() in (10, 20)


def test_a_copy_that_lost_its_time_goes_with_its_outing():
    photos = [photo for day in range(20) for photo in outing(day, 5)]
    copies = [replace(photo, taken=None) for photo in photos]
    order = held_out_order(photos + copies, np.tile(pictures_of(photos), 2))
    assert order[:100].tolist() == order[100:].tolist() == order[:100:5].repeat(5).tolist()


def test_a_farm_holds_out_by_outing_but_by_the_file_alone_under_differential_privacy():
    rng = np.random.default_rng(0)
    timed = [replace(photo, key=rng.bytes(16).hex()) for day in range(20) for photo in outing(day, 5)]
    tasks = [
        PhotoTask(photos, None, pictures_of(photos))
        for photos in (timed, [replace(photo, taken=None) for photo in timed])
    ]
    card = SimpleNamespace(numbers=lambda labels: [0] * len(labels))
    assert len({task.stamp for task in tasks}) == len({task.split(card, Plan()).key for task in tasks}) == 2
    assert (
        len({task.split(card, Plan(recipe="quick", epsilon=8, classes=("rust", "healthy"))).key for task in tasks}) == 1
    )


def test_a_cross_fit_leaves_out_whole_outings():
    photos = [photo for day in range(6) for photo in outing(day, 8)]
    units = cross_fit_units(photos, pictures_of(photos)).reshape(6, 8)
    assert (units == units[:, :1]).all()
    assert len(set(units[:, 0])) == 6
