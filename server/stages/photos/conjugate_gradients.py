"""Ridge regression by block conjugate gradients, which needs only products with the Gram matrix.

Each product costs every farm a message, so the solver spends memory and arithmetic to need few.
"""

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
    """The solver's weights after some steps, with what it has learnt of the problem's curvature."""

    weights: np.ndarray
    """A row for each class."""
    error: float
    """A bound on the distance to the exact solution, relative to the weights."""
    basis: np.ndarray
    """The directions searched so far, as rows."""
    curvature: np.ndarray
    """The penalised Gram matrix within the basis, scaled so that an eigenvalue above 1 is stiff."""

    def precondition(self, residual: np.ndarray) -> np.ndarray:
        """Precondition a similar problem, by shrinking its residual along the stiff directions found here."""
        directions, stiffness = self._stiff
        return residual - (residual @ directions.T * (1 - 1 / stiffness)) @ directions

    @cached_property
    def _stiff(self) -> tuple[np.ndarray, np.ndarray]:
        """The stiff directions, as rows, and how stiff each is."""
        values, vectors = np.linalg.eigh(self.curvature)
        stiff = values > 1
        return vectors[:, stiff].T.astype(np.float32) @ self.basis, values[stiff].astype(np.float32)


def zero_solution(classes: int, features: int) -> Solution:
    """Return the start for a solve with nothing to go on: zero weights and no preconditioner."""
    return Solution(np.zeros((classes, features)), np.inf, np.empty((0, features), np.float32), np.empty((0, 0)))


def ridge_steps(
    gram_times: Callable[[np.ndarray, float], np.ndarray],
    gradient_at: Callable[[np.ndarray], np.ndarray],
    start: Solution,
    penalty: float,
    *,
    anchored: bool = False,
) -> Iterator[Solution]:
    """Yield the start and then ever better minima of |Z Wᵀ - Y|² + penalty |W|², at one product each.

    Z is the features, and Y the centred one-hot labels. This is block conjugate gradients with every direction kept, so
    that quantized replies cannot derail it. The caller stops when a solution's error is small enough. Otherwise it ends
    at `MAX_STEPS` or `MAX_DIRECTIONS`, or when no new direction is left.

    Args:
        gram_times: Returns (Z Vᵀ)ᵀ Z for the directions V. It is also told the error so far: the smaller that is, the
            coarser its answer may be.
        gradient_at: Returns (Z Wᵀ - Y)ᵀ Z for the weights W. It is called once.
        start: Gives the first weights and the preconditioner.
        penalty: The ridge penalty.
        anchored: Whether the penalty is on the distance from the start, instead of from zero.
    """
    origin = start.weights.astype(np.float32)
    residual = (-gradient_at(origin) - (0 if anchored else penalty * origin)).astype(np.float32)
    first_residual = residual
    weights = origin
    curvature = np.empty((0, 0))
    projected_residual = np.empty((0, len(origin)))
    # The operating system gives memory only to the rows that come to be used.
    buffer = np.empty((2, min(MAX_STEPS * len(origin), MAX_DIRECTIONS + len(origin)), origin.shape[1]), np.float32)
    basis, products = buffer[:, :0]
    for step in count():
        # No eigenvalue is below the penalty, so this bounds the distance to the solution.
        error = float(np.linalg.norm(residual)) / penalty / max(float(np.linalg.norm(weights)), 1e-30)
        yield Solution(weights, error, basis, curvature / (STIFF * penalty))
        # The rows of Y add up to zero, so the residual has a rank of one less than the classes.
        directions = _new_directions(start.precondition(residual), basis, most=len(origin) - 1)
        if not len(directions) or step == MAX_STEPS or len(basis) >= MAX_DIRECTIONS:
            return
        old = len(basis)
        new = len(basis) + len(directions)
        buffer[0, old:new] = directions
        buffer[1, old:new] = gram_times(directions, error) + penalty * buffer[0, old:new]
        basis, products = buffer[:, :new]
        added = basis @ products[old:].T
        curvature = np.block([[curvature, added[:old]], [added.T]])
        projected_residual = np.vstack([projected_residual, basis[old:] @ first_residual.T])
        coefficients = np.linalg.solve(curvature, projected_residual).T.astype(np.float32)
        weights = origin + coefficients @ basis
        residual = first_residual - coefficients @ products


def _new_directions(candidates: np.ndarray, basis: np.ndarray, most: int) -> np.ndarray:
    """Return at most `most` directions that span the strongest part of the candidates outside the basis.

    They are orthonormal and orthogonal to the basis, but for their rounding to float16, in which they travel.
    """
    size = np.linalg.norm(candidates)
    for _ in range(2):
        candidates = candidates - candidates @ basis.T @ basis
    exact = candidates.astype(np.float64)
    eigenvalues, eigenvectors = (part[..., ::-1][..., :most] for part in np.linalg.eigh(exact @ exact.T))
    strong = eigenvalues > (1e-5 * size) ** 2
    return ((eigenvectors[:, strong] / np.sqrt(eigenvalues[strong])).T @ exact).astype(np.float16)
