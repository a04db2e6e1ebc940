"""The least-squares model, and an estimate of its error on new keys, from the one matrix that is opened.

Cross-validation would open a matrix for each fold, and a fold has too few keys to hide them.
"""

from typing import NamedTuple

import numpy as np

from ..common.model.linear import PENALTIES, centred, ridge_path, squared_errors

# A partner's columns rest on keys and not on rows, so they may need this many times the farm's penalty.
CAUTIONS = (1, 2, 4, 8, 16, 64, 256)


class Fit(NamedTuple):
    penalty: float
    partners_penalty: float
    """Both on standardised terms."""
    weights: np.ndarray
    errors: np.ndarray
    """For each output, the summed squares to expect on as many rows of new keys."""


def fit(gram: np.ndarray, within: np.ndarray, keys: int, own: int, outputs: int, penalty: float) -> Fit:
    """`within` is the part of `gram` that comes from differences between the rows of one key.

    The first `own` terms are the farm's. The penalties are those that make the keys' means and the rows within them
    likeliest, each with noise of its own.
    """
    rows, penalties = gram[0, 0], np.array([penalty] if penalty else PENALTIES)
    spreads = np.sqrt(centred(gram)[1].diagonal()[:-outputs].clip(1e-9) / rows)
    is_partners, choices = np.arange(len(spreads)) >= own, []
    for caution in CAUTIONS if is_partners.any() and not penalty else [1]:
        units = np.r_[1, 1 / (spreads * np.where(is_partners, np.sqrt(caution), 1)), np.ones(outputs)]
        whole, inner = (matrix * np.outer(units, units) for matrix in (gram, within))
        surprise = _surprise(centred(whole - inner)[1], keys - 1, outputs, penalties)
        surprise += _surprise(inner[1:, 1:], rows - keys, outputs, penalties) if rows > keys + 0.5 else 0
        choices.append((surprise.min(), float(penalties[surprise.argmin()]), caution, units))
    _, best, caution, units = min(choices, key=lambda choice: choice[0])
    whole, inner = (matrix * np.outer(units, units) for matrix in (gram, within))
    weights = ridge_path(whole, [best], outputs)[0]
    return Fit(best, best * caution, weights * units[:-outputs], _errors(whole, inner, keys, weights, best))


def _surprise(products: np.ndarray, freedom: float, outputs: int, penalties: np.ndarray) -> np.ndarray:
    """For each penalty, -2 times the log of the marginal likelihood, but for a constant."""
    strengths, directions = np.linalg.eigh(products[:-outputs, :-outputs])
    strengths, along = strengths.clip(0), (products[-outputs:, :-outputs] @ directions) ** 2
    left = products.diagonal()[-outputs:] - 1 / (strengths + penalties[:, None]) @ along.T
    return freedom * np.log(left.clip(1e-6)).sum(axis=1) + outputs * np.log1p(strengths / penalties[:, None]).sum(
        axis=1
    )


def _errors(gram: np.ndarray, within: np.ndarray, keys: int, weights: np.ndarray, penalty: float) -> np.ndarray:
    """Generalised cross-validation, taken apart for the keys and for the rows within them."""
    outputs = len(weights)
    products = centred(gram)[1][:-outputs, :-outputs]
    inverse = np.linalg.inv(products + penalty * np.eye(len(products)))
    spent_within = (inverse * within[1:-outputs, 1:-outputs]).sum()
    spent_between = 1 + (inverse * products).sum() - spent_within
    between, inside = (
        squared_errors(part, weights).clip(0) / max(1 - spent / max(count, 1), 1e-3) ** 2
        for part, spent, count in ((gram - within, spent_between, keys), (within, spent_within, gram[0, 0] - keys))
    )
    return between + inside


def calibrated(gram: np.ndarray, fitted: Fit) -> np.ndarray:
    """Weights that give logits, from those that give least-squares scores of one-hot classes.

    Each class's scores are taken to be normal with one covariance, and to lie as much closer to the others' as the
    estimated error says that they will on new keys.
    """
    (means, products), rows, classes = centred(gram), gram[0, 0], len(fitted.weights)
    slopes, shares = fitted.weights[:, 1:], means[-classes:]
    spread = slopes @ products[:-classes, :-classes] @ slopes.T / rows
    agreement = products[-classes:, :-classes] @ slopes.T / rows
    optimism = (fitted.errors.sum() - squared_errors(gram, fitted.weights).sum()) / (2 * rows)
    centres = agreement / shares[:, None] * max(1 - optimism / max(agreement.trace(), 1e-12), 0)
    scatter = spread - centres.T @ (shares[:, None] * centres)
    pull = centres @ np.linalg.pinv(scatter + 1e-4 * spread, rcond=1e-8, hermitian=True)
    weights = pull @ fitted.weights
    weights[:, 0] += np.log(shares) - pull @ shares - (pull * centres).sum(axis=1) / 2
    return weights
