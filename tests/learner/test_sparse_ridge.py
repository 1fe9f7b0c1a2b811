"""The learned ridge, on normal equations drawn as if from any number of rows."""

import numpy as np
import pytest

from hterf._learner.sparse_ridge import Equations, Groups, Ties, solve

N_GROUPS, SIZE = 6, 4
N_TERMS = N_GROUPS * SIZE
ROUGHNESS = np.tile(np.arange(1.0, SIZE + 1), N_GROUPS)
GROUPS = Groups(
    np.arange(0, N_TERMS + 1, SIZE), ROUGHNESS, np.ones(N_TERMS), np.zeros(N_GROUPS, bool), 0
)


def draw_equations(rng, gram, truth, n_rows):
    sums = gram @ truth + np.linalg.cholesky(gram) @ rng.normal(size=N_TERMS)
    moments = np.pad(gram, (0, 2))
    moments[:-2, -1] = moments[-1, :-2] = sums
    return Equations(moments, n_rows + sums @ np.linalg.solve(gram, sums), n_rows, n_rows)


@pytest.mark.parametrize("n_rows", [10**3, 10**5, 10**7])
@pytest.mark.parametrize("correlation", [0, 0.5, 0.99])
def test_a_tie_that_comes_and_goes_leaves_the_error_of_least_squares(n_rows, correlation):
    rng = np.random.default_rng(0)
    gram = n_rows * np.kron(correlation + (1 - correlation) * np.eye(N_GROUPS), np.eye(SIZE))
    for _ in range(60):
        truth = rng.normal(size=N_TERMS) / ROUGHNESS**2
        nearly_tied = truth / 2 + 5 * rng.normal(size=N_TERMS) / np.sqrt(n_rows)
        other = solve(draw_equations(rng, gram, nearly_tied, n_rows), GROUPS, None, 5)
        ties = Ties.of(other.reading, np.array([0.5, -0.5]))
        error = (
            solve(draw_equations(rng, gram, truth, n_rows), GROUPS, ties, 5).coefficients - truth
        )
        assert error @ gram @ error < 4 * N_TERMS  # least squares gives N_TERMS on average
