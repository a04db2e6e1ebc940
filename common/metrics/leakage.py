"""Detecting target leakage: a column that only repeats the target, and so would make a perfect and useless model."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..config.plan import Plan
from ..data.tables.headings import heading_key
from ..data.tables.schema import Input
from ..io.console import say
from ..model.linear import centred, gram_of

UNEXPLAINED = 2e-4
"""A copy leaves at most this share of the target's variance unexplained, which allows for rounding in other units."""
SPARE_ROWS = 10
"""With fewer rows than this beyond the terms, an exact fit could be chance."""


def is_copy(gram: np.ndarray, terms: int) -> bool:
    """Tell whether one column is the target in other units, or spells or numbers its classes.

    Args:
        gram: `gram_of` the column's terms and of the target, which is standardised or one-hot.
        terms: How many terms the column has.
    """
    if gram[0, 0] < terms + SPARE_ROWS:
        return False
    own, targets = np.arange(1, terms + 1), np.arange(terms + 1, len(gram))
    return explains(gram, own, targets) or _numbers_classes(gram, targets)


def is_copy_in(column: Input, terms: np.ndarray, targets: np.ndarray) -> bool:
    """Do as `is_copy` for rows that are at hand. A column with gaps is also judged by the rows that have it."""
    return any(
        is_copy(gram_of(terms[rows], targets[rows]), column.width) for rows in (slice(None), filled(column, terms))
    )


def filled(column: Input, terms: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in which a column's terms say anything of its cell."""
    return np.count_nonzero(terms[:, : column.width - column.marks_missing], axis=1) > 0


def explains(gram: np.ndarray, given: np.ndarray, wanted: np.ndarray) -> bool:
    """Tell whether the `wanted` columns of a Gram matrix vary, and are a linear function of the `given` ones."""
    products = centred(gram)[1]
    crossed = products[np.ix_(given - 1, wanted - 1)]
    slopes = np.linalg.pinv(products[np.ix_(given - 1, given - 1)], rcond=1e-9, hermitian=True) @ crossed
    variation = products.diagonal()[wanted - 1].sum()
    return bool(variation > 1e-6 * gram[0, 0] and (slopes * crossed).sum() > (1 - UNEXPLAINED) * variation)


def without_copies(inputs: Iterable[str], copies: Sequence[str], plan: Plan) -> list[str]:
    """Return the inputs but for the target's copies, and say so. One that the plan's columns name is kept."""
    named = set(map(heading_key, plan.columns))
    if kept := [name for name in copies if heading_key(name) in named]:
        say(f"The plan's columns name {named_copies(kept, plan)}. The scores will be perfect, and will prove nothing.")
    if dropped := [name for name in copies if name not in kept]:
        say(f"Leaving out {named_copies(dropped, plan)}. To use such a column all the same, name it in --columns.")
    return [name for name in inputs if name not in dropped]


def named_copies(copies: Sequence[str], plan: Plan) -> str:
    """Name the target's copies, as part of a sentence."""
    return f"{', '.join(copies)}, which only {'repeats' if len(copies) == 1 else 'repeat'} {plan.target}"


def _numbers_classes(gram: np.ndarray, targets: np.ndarray) -> bool:
    """Tell whether the first term has one value in each class, and another in every other."""
    classes = targets[gram[0, targets] > 0.5]
    if len(classes) < 3:
        return False
    values = np.sort(gram[1, classes] / gram[0, classes])
    return bool(np.diff(values).min() > 1e-4) and explains(gram, classes, np.array([1]))
