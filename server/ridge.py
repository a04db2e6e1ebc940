"""Ridge regression for a solver that can only ask for products with the Gram matrix, and pays for each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MAX_STEPS = 60
MAX_DIRECTIONS = 2048
STIFF = 10
"""A direction that curves this many times more than the penalty alone slows a solve down."""


@dataclass(frozen=True)
class Solution:
    weights: np.ndarray
    """A row for each class."""
    stiff_directions: np.ndarray
    stiffness: np.ndarray

    def eased(self, residual: np.ndarray) -> np.ndarray:
        """Preconditions a similar problem, by shrinking the residual along the stiff directions found here."""
        return residual - (residual @ self.stiff_directions.T * (1 - 1 / self.stiffness)) @ self.stiff_directions


def from_scratch(classes: int, features: int) -> Solution:
    return Solution(np.zeros((classes, features)), np.empty((0, features)), np.empty(0))


def solve_ridge(
    gram_times: Callable[[np.ndarray], np.ndarray],
    gradient_at: Callable[[np.ndarray], np.ndarray],
    start: Solution,
    penalty: float,
    tolerance: float,
    report: Callable[[float], None],
    *,
    anchored: bool = False,
) -> Solution:
    """Minimise |Z Wᵀ - Y|² + penalty |W|², for centred one-hot Y, to a relative error below `tolerance`.

    If `anchored`, the penalty is on the distance from the start instead.
    This is block conjugate gradients with every direction kept, so that rounded replies cannot derail it.
    """
    origin = start.weights.astype(np.float32)
    first_residual = -gradient_at(origin) - (0 if anchored else penalty * origin)
    weights, residual = origin.astype(np.float64), first_residual
    basis = products = np.empty((0, origin.shape[1]))
    curvature = np.empty((0, 0))
    first_error = 0.0
    for step in range(MAX_STEPS):
        # No eigenvalue is below the penalty, so this bounds the distance to the solution.
        error, allowed = np.linalg.norm(residual) / penalty, tolerance * np.linalg.norm(weights)
        if error <= allowed or len(basis) >= MAX_DIRECTIONS:
            break
        if step:
            first_error = max(first_error, np.log(error / allowed))
            report(1 - np.log(error / allowed) / first_error)
        # The rows of Y add up to zero, so the residual has a rank of one less than the classes.
        directions = _new_directions(start.eased(residual), basis, most=len(origin) - 1)
        if not len(directions):
            break
        product = gram_times(directions) + penalty * directions
        basis, products = np.vstack([basis, directions]), np.vstack([products, product])
        added = basis @ product.T
        curvature = np.block([[curvature, added[: len(curvature)]], [added.T]])
        shares = np.linalg.solve(curvature, basis @ first_residual.T).T
        weights, residual = origin + shares @ basis, first_residual - shares @ products

    values, vectors = np.linalg.eigh(curvature / (STIFF * penalty))
    return Solution(weights, vectors[:, values > 1].T @ basis, values[values > 1])


def _new_directions(candidates: np.ndarray, basis: np.ndarray, most: int) -> np.ndarray:
    """Orthonormal, orthogonal to the basis, and exact in float32 as they will travel."""
    size = np.linalg.norm(candidates)
    for _ in range(2):
        candidates = candidates - candidates @ basis.T @ basis
    _, strengths, directions = np.linalg.svd(candidates, full_matrices=False)
    return directions[strengths > 1e-6 * size][:most].astype(np.float32)
