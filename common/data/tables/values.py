"""Numbers and dates, however a column spells them. What could be read two ways is never guessed."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from typing import Literal, NamedTuple

import polars as pl
from dateutil import parser

Mark = Literal[".", ","]

LARGEST = 1e12
"""A longer number is an identifier."""
DAYS_A_YEAR = 365.2425
EPOCH = date(2000, 1, 1)

_DATE = re.compile(
    r"(?P<day>(\d{4}[-/.]\d\d?[-/.]\d\d?)|(\d\d?[-/.] ?\d\d?[-/.] ?(\d{4}|\d\d))"
    r"|([a-z]+,? )?(\d\d?(st|nd|rd|th|\.)?[- ][a-z]{3,}\.?|[a-z]{3,}\.? \d\d?(st|nd|rd|th)?),?[- ](\d{4}|\d\d))"
    r"(,?[ t]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)


class Parsed(NamedTuple):
    values: pl.Series
    """Null where a cell is no such thing."""
    ambiguous: pl.Series


def _written_with(cells: pl.Series, mark: Mark) -> pl.Series:
    other = "," if mark == "." else "."
    grouped = rf"[1-9]\d{{0,2}}((\{other}\d{{3}})+|(,\d\d)+,\d{{3}})" if mark == "." else r"[1-9]\d{0,2}(\.\d{3})+"
    fits = cells.str.contains(rf"^[+-]?(\d+|{grouped})?(\{mark}\d*)?([eE][+-]?\d+)?$")
    plain = cells.str.replace_all(other, "", literal=True).str.replace(mark, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~fits.fill_null(False), None)


def _both_ways(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    bare = (
        cells.str.normalize("NFKC")
        .str.replace_all(r"[\u2212\u2013]", "-")
        .str.replace_all(r"^'|\s*(\p{Sc}|%)\s*", "")
        .str.replace_all(r"[\s'\u2019](\d{3})", "${1}")
        .str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    )
    return _written_with(bare, "."), _written_with(bare, ",")


def decimal_mark(cells: pl.Series) -> Mark | None:
    """The one that more of these cells can only be read with."""
    return _evident(*_both_ways(cells))


def _evident(by_point: pl.Series, by_comma: pl.Series) -> Mark | None:
    lead = by_comma.null_count() - by_point.null_count()
    return "." if lead > 0 else "," if lead < 0 else None


def numbers_in(cells: pl.Series, usual: Mark | None) -> Parsed:
    """`usual` is the mark of the rest of the table, for a column whose own cells do not tell."""
    by_point, by_comma = _both_ways(cells)
    mark = _evident(by_point, by_comma) or usual
    first, second = (by_comma, by_point) if mark == "," else (by_point, by_comma)
    return Parsed(first.fill_null(second), ((by_point != by_comma) & (mark is None)).fill_null(False))


def dates_in(cells: Sequence[str]) -> Parsed:
    """As years, so that 2024.5 is midsummer."""
    days = [match["day"] if (match := _DATE.fullmatch(cell)) else "" for cell in cells]
    readings = {day: (_date(day, day_first=True), _date(day, day_first=False)) for day in set(days)}
    # With a first part above 12 the day must come first, and with a second one the month.
    parts = [[int(part) for part in re.findall(r"\d+", day)] for day in readings if re.match(r"\d\d?[-/.] ?\d", day)]
    day_first = any(first > 12 for first, *_ in parts) or any(re.match(r"\d\d?\.", day) for day in readings)
    month_first = any(second > 12 for _, second, *_ in parts)
    chosen = [readings[day][month_first] for day in days]
    years = [one and EPOCH.year + (one - EPOCH).days / DAYS_A_YEAR for one in chosen]
    doubtful = [day_first == month_first and readings[day][0] != readings[day][1] for day in days]
    return Parsed(pl.Series(years, dtype=pl.Float64), pl.Series(doubtful, dtype=pl.Boolean))


def date_of(years: float) -> date:
    return date.fromordinal(max(EPOCH.toordinal() + round((min(years, 9999) - EPOCH.year) * DAYS_A_YEAR), 1))


def _date(text: str, *, day_first: bool) -> date | None:
    try:
        year_first = bool(re.match(r"\d{4}", text))
        return parser.parse(text, dayfirst=day_first and not year_first, default=datetime(2000, 1, 1)).date()
    except (ValueError, OverflowError):
        return None
