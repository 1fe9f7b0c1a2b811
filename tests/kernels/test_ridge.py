"""The ridge kernel agrees with dense linear algebra, one coefficient at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hterf._kernels.ridge import Ridge


@pytest.mark.parametrize("active_share", [0, 0.6, 1])
def test_the_posterior_and_each_reading_without_its_own_prior(active_share):
    rng = np.random.default_rng(0)
    terms, y = rng.normal(size=(60, 9)) + rng.normal(size=(60, 1)), rng.normal(size=60)
    means, variances = rng.normal(size=9) / 5, rng.random(9) * (rng.random(9) < active_share)

    def covariance(variances):
        return np.eye(60) + terms * variances @ terms.T

    columns = np.column_stack([terms, y])
    ridge = Ridge(columns.T @ columns, 60, means, variances)
    residual = np.linalg.solve(covariance(variances), y - terms @ means)
    assert_allclose(ridge.coefficients, means + variances * (residual @ terms))
    (precision, score), noise = ridge.without_own_priors(y @ y, 60)
    for k, others in enumerate(1 - np.eye(9)):
        lever = np.linalg.solve(covariance(variances * others), terms[:, k])
        assert precision[k] == pytest.approx(lever @ terms[:, k])
        assert score[k] == pytest.approx(lever @ (y - terms @ (means * others)))
    freedom = np.trace(np.linalg.inv(covariance(variances))) - 1
    assert noise == pytest.approx(residual @ residual / freedom)


def test_equations_that_are_not_positive_definite_are_an_error():
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        Ridge(-5 * np.eye(3), 1, np.zeros(2), np.ones(2))
