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
    return gram[0, 0] >= terms + SPARE_ROWS and _fits_exactly(gram, terms)


def is_copy_in(column: Input, terms: np.ndarray, targets: np.ndarray) -> bool:
    """Do as `is_copy` for rows that are at hand. A column with gaps is also judged by the rows that have it."""
    if is_copy(gram_of(terms, targets), column.width):
        return True
    is_filled = filled(column, terms)
    return not is_filled.all() and is_copy(gram_of(terms[is_filled], targets[is_filled]), column.width)


def copy_votes(column: Input, terms: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return one farm's evidence that a column repeats the target, for `is_voted_copy`. It holds no cell's value.

    The column's filled cells, by their `weights`, are in the first place if it does not, in the second if it does, and
    in the third if there are too few to be sure. The last place has the spare rows of an exact fit to so few.
    """
    is_filled = filled(column, terms)
    cells = weights @ is_filled
    if is_copy_in(column, terms, targets):
        return np.array([0, cells, 0, 0])
    if is_filled.sum() >= column.width + SPARE_ROWS:
        return np.array([cells, 0, 0, 0])
    gram = gram_of(terms[is_filled], targets[is_filled])
    spare = is_filled.sum() - np.linalg.matrix_rank(gram[: column.width + 1, : column.width + 1])
    if not spare or not np.ptp(targets[is_filled], axis=0).any():
        return np.array([0, 0, cells, 0])
    return np.array([0, 0, cells, spare] if _fits_exactly(gram, column.width) else [cells, 0, 0, 0])


def is_voted_copy(votes: np.ndarray) -> bool:
    """Tell from a total of `copy_votes` whether a column repeats the target in most cells, or on every farm."""
    against, certain, unsure, spare = votes
    return bool(certain > against + unsure + 1e-3 or (against < 1e-3 and certain + spare > SPARE_ROWS - 0.5))


def filled(column: Input, terms: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in which a column's terms say anything of its cell."""
    return terms[:, : column.width - column.marks_missing].any(axis=1)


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


def _fits_exactly(gram: np.ndarray, terms: int) -> bool:
    own, targets = np.arange(1, terms + 1), np.arange(terms + 1, len(gram))
    return explains(gram, own, targets) or _numbers_classes(gram, targets)


def _numbers_classes(gram: np.ndarray, targets: np.ndarray) -> bool:
    """Tell whether the first term has one value in each class, and another in every other."""
    classes = targets[gram[0, targets] > 0.5]
    if len(classes) < 3:
        return False
    values = np.sort(gram[1, classes] / gram[0, classes])
    return bool(np.diff(values).min() > 1e-4) and explains(gram, classes, np.array([1]))
