"""Finding the columns and cells that may identify someone, and so never leave a farm in any form."""

import re

import numpy as np

from ...class_names import plain_words
from .column import Column
from .schema import LONGEST_LEVEL

_IDENTIFYING = set(
    plain_words("""
    id ids uuid guid iban passport unnamed phone telephone tel mobile whatsapp email mail address postcode zip
    """)
)
_PERSONAL = set(
    plain_words("""
    name names surname firstname lastname fullname farmer farm owner grower operator worker employee person contact
    customer buyer manager agent enumerator by note notes comment comments remark remarks description observations
    nom nombre nome naam jina propietario agricultor productor besitzer landwirt mkulima notas bemerkung
    """)
)
_OF_THINGS = set(
    plain_words("variety cultivar crop product fertiliser fertilizer treatment soil disease pest type system")
)
MOST_WORDS = 4
FEW_VALUES = 20


def why_withheld(column: Column) -> str | None:
    """Return why a column must stay on the farm, as a clause for a message, or None if it may be used."""
    words = set(plain_words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.heading)))
    if words & _IDENTIFYING:
        return "it seems to hold identifiers"
    if column.kind != "category":
        return None
    if words & _PERSONAL and not (words & _OF_THINGS and words & _PERSONAL <= {"name", "farm"}):
        return "it seems to hold names or remarks"
    names, codes = column.levels
    if len(names) > max(FEW_VALUES, len(codes) / 2) and np.bincount(codes).max() < 2:
        return "no two of its cells are alike"
    return None


def may_leave(level: str) -> bool:
    """Return whether a category's name may leave the farm. A sentence, an email address or a phone number may not."""
    is_short = len(level.encode(errors="replace")) <= LONGEST_LEVEL and len(level.split()) <= MOST_WORDS
    return bool(level) and is_short and "@" not in level and sum(map(str.isdigit, level)) < 9 and level.isprintable()
