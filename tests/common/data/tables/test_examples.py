import numpy as np
from records import harvests, saved

from farmfed.common.config.plan import Plan
from farmfed.common.data.tables.examples import examples_in
from farmfed.common.data.tables.table import read_table


def test_a_rows_fold_does_not_depend_on_its_farm_or_its_spelling(tmp_path):
    frame = harvests()
    plan = Plan(target="harvest")
    other = frame.iloc[100:, ::-1].rename(columns=str.upper).replace("Blue Star", "blue-star")
    whole, part = (examples_in(read_table(saved(one, tmp_path / "t.csv")), plan).folds for one in (frame, other))
    assert part.tolist() == whole[100:].tolist()
    assert np.bincount(whole).min() > 40
