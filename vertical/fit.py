"""The mathematics of the joint ridge regression, which is solved by block elimination.

The farm eliminates its terms (`Elimination`), and a partner solves for its own weights (`fit_partner`). The partner's
sums along those weights then stand in for all its terms, and the farm fits the rest (`fit_farm`). Errors are estimated
without folds, since a fold has too few keys to hide them.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from ..common.metrics.leakage import explains
from ..common.model.linear import PENALTIES, centred, ridge_path, squared_errors
from .block import ColumnBlock


class RidgeFit(NamedTuple):
    """A ridge regression, with its penalty and its estimated error."""

    penalty: float
    """The ridge penalty on the weights of the standardised terms."""
    weights: np.ndarray
    """A row for each output, with the bias first."""
    errors: np.ndarray
    """For each output, the summed squares to expect on as many rows of new keys."""


class Remainder(NamedTuple):
    """What the farm's terms leave for a partner to explain."""

    columns: np.ndarray
    """For each key: the residuals to fit, those of the bare targets, and a secret basis of the farm's terms."""
    variation: np.ndarray
    """The products of the bare targets with their residuals."""
    between_keys: np.ndarray
    """For each output, the penalised squares of the residuals to fit that lie between keys."""


class PartnerFit(NamedTuple):
    """A partner's share of the joint ridge regression."""

    penalty: float
    weights: np.ndarray
    """A row for each output, and a column for each standardised term."""
    deviations: np.ndarray
    """What each term is divided by to standardise it."""
    freedom: float
    """The effective degrees of freedom."""
    unexplained: float
    """The summed squares that are left between keys."""


def fit_farm(block: ColumnBlock, offsets: np.ndarray, penalty: float, partners_freedom: float = 0) -> RidgeFit:
    """Fit the farm's terms to the targets less the partners' share.

    The penalty maximises the marginal likelihood of the keys' means and of the rows within the keys, each with noise
    of its own.

    Args:
        block: The farm's columns.
        offsets: The partners' share of the outputs, with a row for each key and a column for each output.
        penalty: The ridge penalty, or 0 to choose it.
        partners_freedom: The effective degrees of freedom that went into `offsets`.
    """
    keys, outputs = offsets.shape
    gram, within = _grams(block, offsets)
    rows = gram[0, 0]
    scales = np.r_[1, 1 / _deviations(block.columns[:, 1:-outputs]), np.ones(outputs)]
    gram, within = (matrix * np.outer(scales, scales) for matrix in (gram, within))
    penalties = np.array([penalty] if penalty else PENALTIES)
    deviance = _deviance(centred(gram - within)[1], keys - 1, outputs, penalties)
    if rows > keys + 0.5:
        deviance += _deviance(within[1:, 1:], rows - keys, outputs, penalties)
    best = float(penalties[deviance.argmin()])
    weights = ridge_path(gram, [best], outputs)[0]
    errors = _generalisation_errors(gram, within, keys, weights, best, partners_freedom)
    return RidgeFit(best, weights * scales[:-outputs], errors)


class Elimination:
    """Takes the farm's terms out of the joint regression.

    A partner needs only the part of its own Gram matrix that they explain. Any basis of them with the same outer
    product gives that, so the basis is turned at random, and the products with it show no single term.

    Args:
        block: The farm's columns.
        outputs: How many of them are targets.
        penalty: The ridge penalty on the farm's terms.
    """

    def __init__(self, block: ColumnBlock, outputs: int, penalty: float) -> None:
        self._block = block
        self._targets = block.columns[:, -outputs:]
        terms = block.columns[:, 1:-outputs]
        terms = (terms - terms.mean(axis=0)) / _deviations(terms)
        eigenvalues, eigenvectors = np.linalg.eigh(terms.T @ terms)
        rotation = _rotation(len(eigenvalues), secret=block.columns.tobytes())
        self._basis = terms @ (eigenvectors / np.sqrt(eigenvalues.clip(0) + penalty) @ rotation)

    def remainder(self, offsets: np.ndarray) -> Remainder:
        """Return what is left for a partner, when `offsets` is the other partners' share of each key's outputs."""
        block, outputs = self._block, offsets.shape[1]
        wanted = np.hstack([self._targets - offsets[block.key_of_row], self._targets])
        residuals = self._residuals(wanted)
        products = wanted.T @ residuals
        # Like a standardised term, a column of the basis then has squares that add up to the number of rows at most.
        columns = block.sums_by_key(np.hstack([residuals, self._basis * np.sqrt(len(wanted))]))
        between = (columns[:, :outputs] ** 2 / np.bincount(block.key_of_row)[:, None]).sum(axis=0)
        within = (residuals[:, :outputs] ** 2).sum(axis=0) - between
        return Remainder(columns, products[outputs:, outputs:], products.diagonal()[:outputs] - within)

    def mixing(self, sums: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Return the weights of the partners' sums in the joint regression, with a row for each output.

        Args:
            sums: A row for each key.
            penalties: The ridge penalty on each sum's weights.
        """
        sums = sums[self._block.key_of_row]
        residuals = self._residuals(sums)
        return self._targets.T @ residuals @ np.linalg.pinv(sums.T @ residuals + np.diag(penalties), rcond=1e-12)

    def _residuals(self, columns: np.ndarray) -> np.ndarray:
        columns = columns - columns.mean(axis=0)
        return columns - self._basis @ (self._basis.T @ columns)


def fit_partner(block: ColumnBlock, products: np.ndarray, between_keys: np.ndarray, penalty: float) -> PartnerFit:
    """Fit a partner's terms to the farm's `Remainder`, with the penalty that has the best marginal likelihood.

    Args:
        block: The partner's columns.
        products: Those of its terms with `Remainder.columns`.
        between_keys: The remainder's.
        penalty: The ridge penalty, or 0 to choose it.
    """
    outputs = len(between_keys)
    deviations = _deviations(block.columns[:, 1:])
    own = _schur_complement(block, products[:, 2 * outputs :]) / np.outer(deviations, deviations)
    crossed = products[:, :outputs] / deviations[:, None]
    penalties = np.array([penalty] if penalty else PENALTIES)
    joint = np.block([[own, crossed], [crossed.T, np.diag(between_keys)]])
    best = float(penalties[_deviance(joint, block.key_of_row.max(), outputs, penalties).argmin()])
    eigenvalues, eigenvectors = np.linalg.eigh(own)
    eigenvalues = eigenvalues.clip(0)
    weights = crossed.T @ eigenvectors / (eigenvalues + best) @ eigenvectors.T
    unexplained = between_keys.sum() - (weights * crossed.T).sum()
    return PartnerFit(best, weights, deviations, float((eigenvalues / (eigenvalues + best)).sum()), unexplained)


def repeats_target(block: ColumnBlock, products: np.ndarray, variation: np.ndarray) -> bool:
    """Tell whether a partner's terms are the target in other units, or spell or number its classes.

    Such a relation still holds once the farm's terms are eliminated from both sides.

    Args:
        block: The partner's columns.
        products: Those of its terms with `Remainder.columns`.
        variation: The remainder's.
    """
    outputs = len(variation)
    crossed = products[:, outputs : 2 * outputs]
    own = _schur_complement(block, products[:, 2 * outputs :])
    gram = np.pad(np.block([[own, crossed], [crossed.T, variation]]), (1, 0))
    gram[0, 0] = len(block.columns)
    targets = np.arange(block.width, len(gram))
    echoes = np.array([term for term in range(1, block.width) if explains(gram, targets, np.array([term]))], int)
    values_by_class = np.sort(crossed[echoes - 1] @ np.linalg.pinv(variation, rcond=1e-9, hermitian=True))
    numbers_classes = outputs > 2 and (np.diff(values_by_class).min(axis=1) > 1e-2).any()
    return bool(len(echoes) and (numbers_classes or explains(gram, echoes, targets)))


def _schur_complement(block: ColumnBlock, with_basis: np.ndarray) -> np.ndarray:
    """Return the centred products of a partner's terms, less the part that the farm's terms explain."""
    return centred(block.columns.T @ block.columns)[1] - with_basis @ with_basis.T / len(block.columns)


def _rotation(size: int, secret: bytes) -> np.ndarray:
    """Return a uniformly random orthogonal matrix. It is drawn from `secret`, so a training can be repeated exactly."""
    generator = np.random.default_rng(int.from_bytes(hashlib.sha256(secret).digest()))
    left, _, right = np.linalg.svd(generator.normal(size=(size, size)))
    return left @ right


def _deviations(terms: np.ndarray) -> np.ndarray:
    return terms.std(axis=0).clip(1e-6)


def _grams(block: ColumnBlock, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the farm's Gram matrix with `offsets` taken off the targets, and the part of it that lies within keys."""
    columns = block.columns.copy()
    columns[:, -offsets.shape[1] :] -= offsets[block.key_of_row]
    sums = block.sums_by_key(columns)
    gram = columns.T @ columns
    return gram, gram - sums.T @ (sums / sums[:, :1])


def _deviance(products: np.ndarray, freedom: float, outputs: int, penalties: np.ndarray) -> np.ndarray:
    """Return -2 times the log of the marginal likelihood for each penalty, up to a constant."""
    eigenvalues, eigenvectors = np.linalg.eigh(products[:-outputs, :-outputs])
    eigenvalues = eigenvalues.clip(0)
    projections = (products[-outputs:, :-outputs] @ eigenvectors) ** 2
    residuals = products.diagonal()[-outputs:] - 1 / (eigenvalues + penalties[:, None]) @ projections.T
    log_determinants = np.log1p(eigenvalues / penalties[:, None]).sum(axis=1)
    return freedom * np.log(residuals.clip(1e-6)).sum(axis=1) + outputs * log_determinants


def _generalisation_errors(
    gram: np.ndarray, within: np.ndarray, keys: int, weights: np.ndarray, penalty: float, partners_freedom: float
) -> np.ndarray:
    """Estimate the squared errors on new keys by generalised cross-validation, between keys and within them."""
    outputs = len(weights)
    products = centred(gram)[1][:-outputs, :-outputs]
    inverse = np.linalg.inv(products + penalty * np.eye(len(products)))
    freedom_within = (inverse * within[1:-outputs, 1:-outputs]).sum()
    freedom_between = 1 + partners_freedom + (inverse * products).sum() - freedom_within
    between_keys, within_keys = (
        squared_errors(part, weights).clip(0) / max(1 - freedom / max(count, 1), 1e-3) ** 2
        for part, freedom, count in (
            (gram - within, freedom_between, keys),
            (within, freedom_within, gram[0, 0] - keys),
        )
    )
    return between_keys + within_keys


def logit_weights(gram: np.ndarray, fitted: RidgeFit) -> np.ndarray:
    """Turn weights that give least-squares scores of one-hot classes into weights that give calibrated logits.

    This is linear discriminant analysis of the scores. Each class's scores are taken to be normal with one covariance,
    and to lie as much closer to the others' as the estimated error says that they will on new keys.
    """
    means, products = centred(gram)
    rows = gram[0, 0]
    classes = len(fitted.weights)
    slopes = fitted.weights[:, 1:]
    shares = means[-classes:]
    covariance = slopes @ products[:-classes, :-classes] @ slopes.T / rows
    cross_covariance = products[-classes:, :-classes] @ slopes.T / rows
    optimism = (fitted.errors.sum() - squared_errors(gram, fitted.weights).sum()) / (2 * rows)
    centres = cross_covariance / shares[:, None] * max(1 - optimism / max(cross_covariance.trace(), 1e-12), 0)
    scatter = covariance - centres.T @ (shares[:, None] * centres)
    discriminants = centres @ np.linalg.pinv(scatter + 1e-4 * covariance, rcond=1e-8, hermitian=True)
    weights = discriminants @ fitted.weights
    weights[:, 0] += np.log(shares) - discriminants @ shares - (discriminants * centres).sum(axis=1) / 2
    return weights
