"""Marks and codes for a missing value leave a gap, and real values do not."""

import numpy as np
import pytest

from farmfed.common.data.tables.table import read_table

SUN = [4.5, 0, 6.25, 7, 3, 5.5]


@pytest.fixture
def column(tmp_path):
    def table_with(cells):
        (path := tmp_path / "records.csv").write_text("plot,x\n" + "".join(f"A,{cell}\n" for cell in cells), "utf-8")
        return read_table(path)

    return table_with


@pytest.mark.parametrize(
    "mark",
    [
        *["-999", "-999.0", "-9999", "-99.9", "-999.99", "-32768", "9999", "999.9", "99.99", "1e+20", "-3.4028235e38"],
        *["(NA)", "<NA>", "(D)", "[x]", "..", "\u2026", ":", ": c", "M", "***", "///", "n.d.", "k.A.", "missing"],
        *["#NV", "#¡DIV/0!", "#ЗНАЧ!", "Err:502", "\\N"],
    ],
)
def test_a_mark_among_numbers_is_a_gap(column, mark):
    np.testing.assert_equal(column([mark, *SUN, mark]).numbers("x"), [np.nan, *SUN, np.nan])


@pytest.mark.parametrize("mark", ["-999", "(D)"])
def test_a_mark_is_a_gap_where_most_cells_or_all_have_it(column, mark):
    np.testing.assert_equal(column([mark, mark, 2]).numbers("x"), [np.nan, np.nan, 2])
    np.testing.assert_equal(column([mark]).numbers("x"), [np.nan])


def test_several_codes_are_gaps_among_frosts_and_are_reported(column):
    table = column([-9999, -99, -30, -12, 0, 5, 21])
    assert np.isnan(table.numbers("x")).tolist() == [True, True] + [False] * 5
    assert table.notes == tuple(f"Taking {code} under x for a missing value." for code in (-9999, -99))


@pytest.mark.parametrize(
    "values",
    [
        [-999, -1500, -200, 300, 2500, 40],
        [-999, -300, 800, 5000, 2500, 40],
        [9999, 8200, 7400, 9100, 6800, 7700],
        [-99.9, -97.1, -95.2, -98.4, -96, -93],
        [99, 0, 2, 5, 1, 3],
        [-99.9],
        [999],
    ],
)
def test_real_values_that_look_like_codes_are_kept(column, values):
    assert column(values).numbers("x").tolist() == values


def test_categories_that_look_like_marks_are_kept(column):
    assert column(["M", "F", "M", "ND", "x"]).column("x").levels[0] == ["F", "M", "ND", "x"]
