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
        stiff = values > 1
        return vectors[:, stiff].T.astype(np.float32) @ self.basis, values[stiff].astype(np.float32)


def from_scratch(classes: int, features: int) -> Solution:
    return Solution(np.zeros((classes, features)), np.inf, np.empty((0, features), np.float32), np.empty((0, 0)))


def ridge_steps(
    gram_times: Callable[[np.ndarray, float], np.ndarray],
    gradient_at: Callable[[np.ndarray], np.ndarray],
    start: Solution,
    penalty: float,
    *,
    anchored: bool = False,
) -> Iterator[Solution]:
    """Ever better minima of |Z Wᵀ - Y|² + penalty |W|², for centred one-hot Y, at one product each.

    If `anchored`, the penalty is on the distance from the start instead.
    `gram_times` is also told the error so far: the smaller that is, the coarser its answer may be.
    This is block conjugate gradients with every direction kept, so that rounded replies cannot derail it.
    """
    origin = start.weights.astype(np.float32)
    residual = (-gradient_at(origin) - (0 if anchored else penalty * origin)).astype(np.float32)
    first_residual, weights, curvature, pulls = residual, origin, np.empty((0, 0)), np.empty((0, len(origin)))
    # The system gives memory only to the rows that come to be used.
    room = np.empty((2, min(MAX_STEPS * len(origin), MAX_DIRECTIONS + len(origin)), origin.shape[1]), np.float32)
    basis, products = room[:, :0]
    for step in count():
        # No eigenvalue is below the penalty, so this bounds the distance to the solution.
        error = float(np.linalg.norm(residual)) / penalty / max(float(np.linalg.norm(weights)), 1e-30)
        yield Solution(weights, error, basis, curvature / (STIFF * penalty))
        # The rows of Y add up to zero, so the residual has a rank of one less than the classes.
        directions = _new_directions(start.eased(residual), basis, most=len(origin) - 1)
        if not len(directions) or step == MAX_STEPS or len(basis) >= MAX_DIRECTIONS:
            return
        old, new = len(basis), len(basis) + len(directions)
        room[0, old:new] = directions
        room[1, old:new] = gram_times(directions, error) + penalty * room[0, old:new]
        basis, products = room[:, :new]
        added = basis @ products[old:].T
        curvature = np.block([[curvature, added[:old]], [added.T]])
        pulls = np.vstack([pulls, basis[old:] @ first_residual.T])
        shares = np.linalg.solve(curvature, pulls).T.astype(np.float32)
        weights, residual = origin + shares @ basis, first_residual - shares @ products


def _new_directions(candidates: np.ndarray, basis: np.ndarray, most: int) -> np.ndarray:
    """Orthonormal and orthogonal to the basis, but for their rounding to float16, in which they travel."""
    size = np.linalg.norm(candidates)
    for _ in range(2):
        candidates = candidates - candidates @ basis.T @ basis
    exact = candidates.astype(np.float64)
    squares, mixes = (part[..., ::-1][..., :most] for part in np.linalg.eigh(exact @ exact.T))
    strong = squares > (1e-5 * size) ** 2
    return ((mixes[:, strong] / np.sqrt(squares[strong])).T @ exact).astype(np.float16)
