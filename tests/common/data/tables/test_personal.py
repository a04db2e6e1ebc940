"""Telling private columns from agronomic ones by their headings."""

import pytest
from records import harvests, learnt, saved

from farmfed.client.tools.check_table import check_table, table_lines
from farmfed.common.data.tables.personal import why_sensitive
from farmfed.common.data.tables.table import read_table
from farmfed.common.errors import UserError

SENSITIVE = {
    "locate": "Latitude, lon, long, GPS_x, fieldLatitude, northing, Längengrad, latitud, longitud, coordonnées, kijiji",
    "money": "income, netIncome2024, seed cost, Price ($/t), margin €, wage, debt, Düngerkosten, coût, preço, bei",
    "people": "age, farmer age, age of crop owner, Gender, household size, date of birth, edad, Alter, leeftijd, umri",
}
AGRONOMIC = """
    plant age, age of stand, Age (days), tree_age, edad de la planta, âge des arbres, umri wa mmea, cow age, Costa,
    Acosta index, precipitation, precipitación, longitud de espiga, long grain, lateral roots, leaf margin, N credit,
    ETa, cash crop, planting geometry, birth weight, sewage, forage, tillage, percentage, time (hh:mm), x, y, location,
    Ertrag bei Ernte, current, profile depth, latent heat, taxon
"""


@pytest.mark.parametrize("kind", SENSITIVE)
def test_headings_about_place_money_and_people_need_approval(kind):
    assert [heading for heading in SENSITIVE[kind].split(", ") if kind not in (why_sensitive(heading) or "")] == []


def test_agronomic_headings_need_none():
    assert list(filter(why_sensitive, map(str.strip, AGRONOMIC.split(",")))) == []


@pytest.mark.parametrize("heading", ["phone2", "Teléfono", "farmer no", "plot id"])
def test_an_identifier_is_no_target_and_holds_no_rows_out(tmp_path, heading):
    path = saved(harvests().assign(**{heading: range(300)}), tmp_path / "all.csv")
    for keys in ({"target": heading}, {"hold_out_by": [heading]}):
        with pytest.raises(UserError, match="seems to hold identifiers"):
            learnt(path, **keys)


def test_a_simulation_uses_a_sensitive_column_only_if_the_plan_names_it(tmp_path, capsys):
    path = saved(harvests().assign(price=harvests(seed=1).rain), tmp_path / "all.csv")
    assert "price" not in [column.name for column in learnt(path)[0].card.columns.inputs]
    assert "Leaving out price, as real farms do" in capsys.readouterr().err
    assert "price" in [column.name for column in learnt(path, columns=["rain", "price"])[0].card.columns.inputs]
    assert learnt(path, target="price")[0].card.columns.target.name == "price"
    assert "Real farms must approve the column price" in capsys.readouterr().err
    assert any("price" in line and "unless approved" in line for line in table_lines(check_table(read_table(path))))
