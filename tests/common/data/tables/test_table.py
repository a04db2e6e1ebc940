"""Tables as people save them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from farmfed.common.data.tables.table import read_table
from farmfed.common.data.tables.values import date_of
from farmfed.common.errors import UserError

SAME = {
    "clean": "plot,rain,sown\nA,1234.5,2024-03-14\nB,,2024-04-02\nC,-0.25,2024-04-03\n",
    "German": (
        "\ufeffErnte;;\r\n\r\nPlot;RAIN;Sown\r\nA;1.234,5;14.3.24\r\n;;\r\nB;-;02.04.2024\r\nC;-0,25;3.4.24\r\n"
    ),
    "American": 'sown,plot,rain\n3/14/2024,A,"1,234.50"\n4/2/2024 10:30,B,NA\n4/3/2024,C,(0.25)\nTotal,,"1,234.25"\n',
    "French": "plot\train\tsown\rA\t1\u202f234,5\t14/03/2024\rB\tn/a\t02/04/2024\rC\t\u22120,25\t03/04/2024",
    "printed": "sep=,\nplot, rain, sown,\n,(mm),\nA, 1234.5 ,14 Mar 2024,\n"
    'plot, rain, sown,\nB,#N/A,"April 2, 2024",\nC,-.25,03-Apr-24',
}


def table(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "records.csv").write_bytes(text.encode(encoding))
    return read_table(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("style", SAME)
def test_every_style_gives_the_same_cells(tmp_path, style, encoding):
    found = table(tmp_path, SAME[style].removeprefix("\ufeff" * (encoding != "utf-8")), encoding)
    np.testing.assert_equal(found.numbers("Rain"), [1234.5, np.nan, -0.25])
    assert [str(date_of(one)) for one in found.numbers("sown", "date")] == ["2024-03-14", "2024-04-02", "2024-04-03"]
    assert found.column("plot").levels[0] == ["A", "B", "C"]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("Title\n\nplot,x\nA,1\n\nB,wet\nC,3\n", "In row 6 .* 'wet' under x is not a number"),
        ("plot;x\nA;12\nB;1.234\n", "In row 3 .* '1.234' under x can be read in two ways"),
        ('plot,x\nA,12\nB,"1,234"\n', "'1,234' under x can be read in two ways"),
        ("plot,x\nA,01/02/2024\nB,03/04/2024\n", "year first"),
        ("plot,x\nA,1,5\nB,2,5\n", "Row 2 .* more cells than headings"),
        ("x,X\n1,2\n", "two columns named"),
        ("1,2\n3,4\n", "no row of headings"),
        ("plot,x\n\n", "no rows below"),
        ("plot,x\nA,1\nB,inf\nC,2\n", "'inf' under x is not a number"),
        ("plot,x\nA,12%\nB,13\n", "row 3 .* '13' under x has no percent sign"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_row(tmp_path, text, why):
    with pytest.raises(UserError, match=why):
        table(tmp_path, text).numbers("x")


def test_a_workbooks_own_numbers_are_not_taken_for_thousands(tmp_path):
    pd.DataFrame({"typed": ["1,5", "2,25"], "x": [1.234, 5.678]}).to_excel(tmp_path / "records.xlsx", index=False)
    found = read_table(tmp_path / "records.xlsx")
    assert [*found.numbers("typed"), *found.numbers("x")] == [1.5, 2.25, 1.234, 5.678]


@given(st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=20), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_survive_any_marks(tmp_path_factory, cents, marks):
    cells = [f"{one / 100:,.2f}".translate(str.maketrans(",.", marks)) for one in cents]
    found = table(tmp_path_factory.mktemp("marks"), "plot;x\n" + "".join(f"A;{cell}\n" for cell in cells))
    assert found.numbers("x").tolist() == [one / 100 for one in cents]


@pytest.mark.parametrize(
    "headings", ["2019,2020,2021", "2019/20,2020/21,2021/22", "1.5.2024,9.5.2024,2.6.2024", "1,2,3", "0,50,200"]
)
@pytest.mark.parametrize("title", ["", "Yields\n"])
def test_numbers_as_headings_do_not_make_a_record_the_headings(tmp_path, title, headings):
    text = (
        f"{title}site,variety,{headings}\nnorth,alpha,31.5,28,35\nnorth,beta,,,\nsouth,beta,NA,NA,NA\nsouth,alpha,1,2,3"
    )
    found = table(tmp_path, text)
    assert [column.heading for column in found.columns.values()] == ["site", "variety", *headings.split(",")]
    assert len(found) == 4


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "сорт пшеница ячмень"),
        ("cp1254", "çeşit buğday mısır"),  # noqa: RUF001
        ("gbk", "品种 小麦 玉米"),
        ("cp932", "品種 小麦 とうもろこし"),
        ("cp1252", "variété blé maïs"),
        ("cp1252", "año maíz trigo"),
        ("cp1252", "°C a b"),
        ("cp1252", "Größe Weizen Rübe"),
        ("utf-8", "°C a b"),
    ],
)
@pytest.mark.parametrize("rows", [4, 3000])
def test_excels_encodings_give_the_words_as_written(tmp_path, encoding, words, rows):
    heading, *names = words.split()
    found = table(tmp_path, f"{heading},yield\n" + "".join(f"{names[i % 2]},{i}\n" for i in range(rows)), encoding)
    assert found.column(heading).heading == heading
    assert set(found.column(heading).levels[0]) == set(names)


def test_a_file_that_is_not_text_is_refused_for_its_encoding(tmp_path):
    (path := tmp_path / "records.csv").write_bytes(bytes(range(256)) * 9)
    with pytest.raises(UserError, match="encoding"):
        read_table(path)
