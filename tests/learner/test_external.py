"""A user's scikit-learn estimator, inside a metalearner."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

from hterf import CausalForest, TLearner
from hterf.datasets import make_steps

DATA = make_steps(200, 3, random_state=0)


def fit(regressor, **arguments):
    return TLearner(regressor, n_jobs=1).fit(DATA.X, DATA.y, DATA.treatment, **arguments)


def test_weights_reach_the_estimator_inside_a_search():
    weight = 1 + np.arange(200) % 5
    searched = fit(GridSearchCV(Ridge(), {"alpha": [1]}, cv=2), sample_weight=weight)
    assert_allclose(searched.predict(DATA.X), fit(Ridge(), sample_weight=weight).predict(DATA.X))


def test_a_causal_estimator_is_no_regressor():
    with pytest.raises(TypeError, match="estimates effects"):
        fit(CausalForest())


def test_a_failure_inside_the_estimator_names_the_argument():
    with pytest.raises(ValueError, match="came from estimator"):
        fit(Ridge(alpha=-1))
