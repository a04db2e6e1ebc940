import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from properties import seeds
from sklearn.linear_model import Ridge

from farmfed.server.stages.photos.conjugate_gradients import ridge_steps, zero_solution


def ridge_problem(seed, rows, features, classes):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, features)) + rng.normal(size=(rows, features))
    return z - z.mean(axis=0), np.eye(classes)[rng.integers(classes, size=rows)]


def solved(z, y, start, penalty, steps=None):
    def gram_times(directions, error):
        (steps if steps is not None else []).append(1)
        return (directions @ z.T @ z).astype(np.float32)

    for solution in ridge_steps(gram_times, lambda w: (z @ w.T - y).T @ z, start, penalty):
        if solution.error < 1e-4:
            break
    return solution


@given(seeds, st.integers(1, 80), st.integers(1, 50), st.integers(2, 6), st.floats(1, 1000))
def test_the_solver_finds_the_ridge_fit(seed, rows, features, classes, penalty):
    z, y = ridge_problem(seed, rows, features, classes)
    weights = solved(z, y, zero_solution(classes, features), penalty).weights
    np.testing.assert_allclose(weights, Ridge(alpha=penalty).fit(z, y).coef_, atol=2e-4)


def test_an_earlier_solution_saves_steps():
    z, y = ridge_problem(0, 600, 200, 5)
    z *= np.geomspace(0.1, 10, 200)
    earlier = solved(z[:540] - z[:540].mean(0), y[:540], zero_solution(5, 200), 50)
    cold = []
    warm = []
    exact = solved(z, y, zero_solution(5, 200), 50, cold).weights
    np.testing.assert_allclose(solved(z, y, earlier, 50, warm).weights, exact, atol=1e-5)
    assert len(warm) < 0.7 * len(cold)
