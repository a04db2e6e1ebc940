"""Fit the ridge regression, and estimate its error on new keys, from the one Gram matrix that is decrypted.

Cross-validation would decrypt a matrix for each fold, and a fold has too few keys to hide them.
"""

from typing import NamedTuple

import numpy as np

from ..common.model.linear import PENALTIES, centred, ridge_path, squared_errors

# A partner's columns rest on keys and not on rows, so they may need this many times the farm's penalty.
PARTNER_PENALTY_FACTORS = (1, 2, 4, 8, 16, 64, 256)


class JointFit(NamedTuple):
    """A ridge regression on the parties' columns, with its penalties and its estimated error."""

    penalty: float
    """The ridge penalty on the weights of the farm's standardised terms."""
    partners_penalty: float
    """The same for the partners' terms."""
    weights: np.ndarray
    """A row for each output, with the bias first."""
    errors: np.ndarray
    """For each output, the summed squares to expect on as many rows of new keys."""


def fit_ridge(
    gram: np.ndarray, within: np.ndarray, keys: int, farm_terms: int, outputs: int, penalty: float
) -> JointFit:
    """Fit a ridge regression, with one penalty for the farm's terms and another for the partners'.

    The penalties maximise the marginal likelihood of the keys' means and of the rows within the keys, each with noise
    of its own.

    Args:
        gram: The Gram matrix of a column of ones, the farm's terms, the partners' terms and the targets.
        within: The part of `gram` that comes from differences between the rows of one key.
        keys: The number of common keys.
        farm_terms: How many of the terms are the farm's.
        outputs: The number of target columns.
        penalty: The penalty on all terms, or 0 to choose both penalties.
    """
    rows = gram[0, 0]
    penalties = np.array([penalty] if penalty else PENALTIES)
    deviations = np.sqrt(centred(gram)[1].diagonal()[:-outputs].clip(1e-9) / rows)
    is_partners = np.arange(len(deviations)) >= farm_terms
    candidates = []
    factors = PARTNER_PENALTY_FACTORS if is_partners.any() and not penalty else [1]
    for factor in factors:
        scales = np.r_[1, 1 / (deviations * np.where(is_partners, np.sqrt(factor), 1)), np.ones(outputs)]
        scaled, scaled_within = (matrix * np.outer(scales, scales) for matrix in (gram, within))
        deviance = _deviance(centred(scaled - scaled_within)[1], keys - 1, outputs, penalties)
        if rows > keys + 0.5:
            deviance += _deviance(scaled_within[1:, 1:], rows - keys, outputs, penalties)
        candidates.append((deviance.min(), float(penalties[deviance.argmin()]), factor, scales))
    _, best, factor, scales = min(candidates, key=lambda candidate: candidate[0])
    scaled, scaled_within = (matrix * np.outer(scales, scales) for matrix in (gram, within))
    weights = ridge_path(scaled, [best], outputs)[0]
    return JointFit(
        best,
        best * factor,
        weights * scales[:-outputs],
        _generalisation_errors(scaled, scaled_within, keys, weights, best),
    )


def _deviance(products: np.ndarray, freedom: float, outputs: int, penalties: np.ndarray) -> np.ndarray:
    """Return -2 times the log of the marginal likelihood for each penalty, up to a constant."""
    eigenvalues, eigenvectors = np.linalg.eigh(products[:-outputs, :-outputs])
    eigenvalues = eigenvalues.clip(0)
    projections = (products[-outputs:, :-outputs] @ eigenvectors) ** 2
    residuals = products.diagonal()[-outputs:] - 1 / (eigenvalues + penalties[:, None]) @ projections.T
    log_determinants = np.log1p(eigenvalues / penalties[:, None]).sum(axis=1)
    return freedom * np.log(residuals.clip(1e-6)).sum(axis=1) + outputs * log_determinants


def _generalisation_errors(
    gram: np.ndarray, within: np.ndarray, keys: int, weights: np.ndarray, penalty: float
) -> np.ndarray:
    """Estimate the squared errors on new keys by generalised cross-validation, between keys and within them."""
    outputs = len(weights)
    products = centred(gram)[1][:-outputs, :-outputs]
    inverse = np.linalg.inv(products + penalty * np.eye(len(products)))
    freedom_within = (inverse * within[1:-outputs, 1:-outputs]).sum()
    freedom_between = 1 + (inverse * products).sum() - freedom_within
    between_keys, within_keys = (
        squared_errors(part, weights).clip(0) / max(1 - freedom / max(count, 1), 1e-3) ** 2
        for part, freedom, count in (
            (gram - within, freedom_between, keys),
            (within, freedom_within, gram[0, 0] - keys),
        )
    )
    return between_keys + within_keys


def logit_weights(gram: np.ndarray, fitted: JointFit) -> np.ndarray:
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
