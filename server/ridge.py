"""Ridge regression for a solver that can only ask for products with the Gram matrix, and pays for each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

MAX_STEPS = 60
MAX_DIRECTIONS = 2048
STIFF = 10
"""A direction that curves this many times more than the penalty alone slows a solve down."""


@dataclass(frozen=True)
class Solution:
    weights: np.ndarray
    """A row for each class."""
    error: float
    """A bound, relative to the weights."""
    basis: np.ndarray
    curvature: np.ndarray
    """Within the basis, with 1 for stiff."""

    def eased(self, residual: np.ndarray) -> np.ndarray:
        """Preconditions a similar problem, by shrinking the residual along the stiff directions found here."""
        directions, stiffness = self._stiff
        return residual - (residual @ directions.T * (1 - 1 / stiffness)) @ directions

    @cached_property
    def _stiff(self) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(self.curvature)
        return vectors[:, values > 1].T @ self.basis, values[values > 1]


def from_scratch(classes: int, features: int) -> Solution:
    return Solution(np.zeros((classes, features)), np.inf, np.empty((0, features)), np.empty((0, 0)))


def ridge_steps(
    gram_times: Callable[[np.ndarray], np.ndarray],
    gradient_at: Callable[[np.ndarray], np.ndarray],
    start: Solution,
    penalty: float,
    *,
    anchored: bool = False,
) -> Iterator[Solution]:
    """Ever better minima of |Z Wᵀ - Y|² + penalty |W|², for centred one-hot Y, at one product each.

    If `anchored`, the penalty is on the distance from the start instead.
    This is block conjugate gradients with every direction kept, so that rounded replies cannot derail it.
    """
    origin = start.weights.astype(np.float32)
    first_residual = -gradient_at(origin) - (0 if anchored else penalty * origin)
    weights, residual = origin.astype(np.float64), first_residual
    basis = products = np.empty((0, origin.shape[1]))
    curvature = np.empty((0, 0))
    for step in count():
        # No eigenvalue is below the penalty, so this bounds the distance to the solution.
        error = np.linalg.norm(residual) / penalty / max(np.linalg.norm(weights), 1e-30)
        yield Solution(weights, float(error), basis, curvature / (STIFF * penalty))
        # The rows of Y add up to zero, so the residual has a rank of one less than the classes.
        directions = _new_directions(start.eased(residual), basis, most=len(origin) - 1)
        if not len(directions) or step == MAX_STEPS or len(basis) >= MAX_DIRECTIONS:
            return
        product = gram_times(directions) + penalty * directions
        basis, products = np.vstack([basis, directions]), np.vstack([products, product])
        added = basis @ product.T
        curvature = np.block([[curvature, added[: len(curvature)]], [added.T]])
        shares = np.linalg.solve(curvature, basis @ first_residual.T).T
        weights, residual = origin + shares @ basis, first_residual - shares @ products


def _new_directions(candidates: np.ndarray, basis: np.ndarray, most: int) -> np.ndarray:
    """Orthonormal, orthogonal to the basis, and exact in float32 as they will travel."""
    size = np.linalg.norm(candidates)
    for _ in range(2):
        candidates = candidates - candidates @ basis.T @ basis
    _, strengths, directions = np.linalg.svd(candidates, full_matrices=False)
    return directions[strengths > 1e-6 * size][:most].astype(np.float32)
