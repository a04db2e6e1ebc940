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


def test_a_column_with_a_very_long_heading_is_found_by_the_name_that_the_model_keeps(tmp_path):
    (path := tmp_path / "survey.csv").write_text(f"{'How much rain fell? ' * 20},harvest\n1,2\n3,5\n")
    examples = examples_in(read_table(path), Plan(target="harvest"))
    (name,) = examples.inputs
    assert examples.input_table.numbers(name).tolist() == [1, 3]
