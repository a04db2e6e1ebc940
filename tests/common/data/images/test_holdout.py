import shutil

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from photo_runs import run

from farmfed.common.data.images.catalogue import Photo
from farmfed.common.data.images.holdout import held_out_order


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
