"""A user's scikit-learn estimator, inside a metalearner."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.linear_model import LassoCV, LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import ExtraTreeRegressor

from hterf import CausalForest, RegressionForest, TLearner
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


FRAME = pd.DataFrame(DATA.X, columns=["a", "b", "c"])
FRAME.insert(0, "city", np.where(FRAME["c"] > FRAME["c"].median(), "Lyon", "Nice"))
FRAME.insert(1, "day", pd.to_datetime(np.arange(200) % 30, unit="D"))
WEIGHT = 1 + np.arange(200) % 5


def by_hand(model, X, **weights):
    """The T-learner's effects, from the user's model fitted to the user's own table."""
    control, treated = (
        clone(model)
        .fit(X[rows], DATA.y[rows], **{key: value[rows] for key, value in weights.items()})
        .predict(X)
        for rows in (DATA.treatment == 0, DATA.treatment == 1)
    )
    return treated - control


@pytest.mark.parametrize("X", [FRAME, FRAME.astype({"city": "category"})])
@pytest.mark.parametrize(
    "steps",
    [
        [("passthrough", [2, 3])],
        [("passthrough", ["b"]), (OneHotEncoder(), ["city"])],
        [(StandardScaler(), make_column_selector(dtype_include="number"))],
        [(FunctionTransformer(lambda days: days.dt.day_of_week.to_frame()), "day")],
    ],
)
def test_a_model_gets_the_columns_that_it_selects(X, steps):
    model = make_pipeline(make_column_transformer(*steps), Ridge())
    fitted = TLearner(model, n_jobs=1).fit(X, DATA.y, DATA.treatment)
    assert_allclose(fitted.predict(X), by_hand(model, X))


def test_numbers_keep_their_positions_beside_categories():
    X = FRAME.drop(columns="day")
    model = make_pipeline(
        FunctionTransformer(np.take, kw_args={"indices": [1], "axis": 1}), Ridge()
    )
    fitted = TLearner(model, n_jobs=1).fit(X, DATA.y, DATA.treatment)
    assert_allclose(fitted.predict(X), by_hand(Ridge(), X[["a"]]))


INNER = make_pipeline(FunctionTransformer(), LinearRegression())


@pytest.mark.parametrize(
    "model",
    [
        VotingRegressor([("one", LinearRegression()), ("other", INNER)]),
        Pipeline([("same", "passthrough"), ("inner", INNER)]),
        GridSearchCV(INNER, {"linearregression": [LinearRegression()]}, cv=2),
        make_pipeline(GridSearchCV(INNER, {}, cv=2, scoring="neg_mean_squared_error")),
    ],
)
@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_estimators_at_any_depth(model, routing):
    expected = by_hand(LinearRegression(), DATA.X, sample_weight=WEIGHT)
    with config_context(enable_metadata_routing=routing):
        assert_allclose(fit(model, sample_weight=WEIGHT).predict(DATA.X), expected, rtol=1e-6)


@pytest.mark.parametrize("model", [KNeighborsRegressor(), make_pipeline(KNeighborsRegressor())])
def test_an_estimator_that_cannot_be_weighted_is_refused(model):
    with pytest.raises(ValueError, match="takes no sample_weight"):
        fit(model, sample_weight=WEIGHT)


@pytest.mark.parametrize(
    "model",
    [
        LassoCV(cv=KFold(3, shuffle=True), alphas=20),
        StackingRegressor([("one", INNER), ("other", Ridge())], cv=KFold(2, shuffle=True)),
        GridSearchCV(INNER, {"linearregression": [ExtraTreeRegressor(max_depth=2)]}, cv=2),
    ],
)
def test_a_seed_reaches_every_part(model):
    first, second = (
        TLearner(model, random_state=0, n_jobs=1).fit(
            DATA.X, DATA.y, DATA.treatment, sample_weight=WEIGHT
        )
        for _ in range(2)
    )
    assert_array_equal(pickle.loads(pickle.dumps(first)).predict(DATA.X), second.predict(DATA.X))


def test_a_search_routes_weights_to_the_regression_forest():
    search = GridSearchCV(RegressionForest(8, random_state=0, n_jobs=1), {}, cv=2)
    with config_context(enable_metadata_routing=True):
        weighted = search.fit(DATA.X, DATA.y, sample_weight=WEIGHT).best_score_
        assert np.isfinite(weighted) and weighted != search.fit(DATA.X, DATA.y).best_score_
