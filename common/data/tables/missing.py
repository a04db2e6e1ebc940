"""Recognising the marks and the numeric codes that people write where a value is missing."""

import numpy as np

MISSING = (
    r"|[(\[<]?(n\.? ?a\.?|n/a)[)\]>]?|nan|null|\\n|\?+|\.+|\u2026|:|/{2,}|[-\u2013\u2014]+"
    r"|#([nн]/?[avdд]|[¡¿]?[\w/]+[!?])|err:\d{3}"
    r"|-?(1(\.0*)?e\+?[23]0|9\.969\d*e\+?36|3\.40\d*e\+?38)"
)
"""A pattern for the ways of writing nothing in any column, in any letter case.

It ends with spreadsheets' errors, and with the fill values of gridded weather data.
"""
NO_NUMBER = (
    r"\([DHLSX]\)|\[[cuwxz]\]|MM?|NaT|: ?[a-z]{1,3}|\*+|/|_+"
    r"|(?i:x|n[./]?[dr]\.?|s[./][di]\.?|k\. ?a\.?|н[./]?д\.?|missing|unknown|(no|sin) dat(a|os?)"
    r"|not (available|applicable|measured|recorded|reported))"
)
"""A pattern for the marks that mean nothing among numbers or dates, but may be a category's name.

Capitals matter, since `(m)` and `mm` are units. Marks for a small amount, such as `T` and `(Z)`, are not among them.
"""

_NINES = [10**digits - rest for digits in range(3, 10) for rest in (1, 0.1, 0.01)]
_PLAIN_CODES = {-code for code in (*_NINES, 888, 8888, 7777, 6999, 7999, 9998, 32767, 32768)}
_DOUBTFUL_CODES = {-99, -99.9, -99.99, 99.99, 32767, 65535, *_NINES}
"""Codes that are often real values too, and so count only beside enough other values."""
_CODES = _PLAIN_CODES | _DOUBTFUL_CODES
FEWEST_OTHERS = 5
FAR_ABOVE = 5


def missing_code(numbers: np.ndarray) -> float | None:
    """Return the number, such as -999, that stands for a missing value in a column, or None.

    A code must lie far outside the column's other values. A loss of 999 among other losses is real, and so is a yield
    of 9999 among yields of 8000.
    """
    for code in (float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))):
        if code in _CODES and _stands_apart(code, numbers[~np.isnan(numbers) & ~np.isin(numbers, list(_CODES))]):
            return code
    return None


def _stands_apart(code: float, others: np.ndarray) -> bool:
    if code in _DOUBTFUL_CODES and len(others) < FEWEST_OTHERS:
        return False
    if code > 0:
        return code > FAR_ABOVE * np.abs(others).max() > 0
    if not (others < 0).any():
        return True
    return others.min() > code / 2 and others.min() - code > np.ptp(others) / 2
