"""What the shared code promises for every kind of study, on a frame with clusters and weights."""

import pickle
from functools import cache

import numpy as np
import pytest
from input_designs import mixed_frame, trial
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.model_selection import cross_validate

import hterf

N = 900
DATA, RNG = trial(N, seed=0), np.random.default_rng(1)
X, LUCK, OTHER = mixed_frame(DATA), RNG.random(N), RNG.random(N)
SHARED = {"groups": RNG.integers(150, size=N), "sample_weight": RNG.lognormal(0, 0.3, N)}
TIME = np.exp(DATA.y / 3)
STUDIES = {
    "arms": (
        hterf.CausalForest,
        {"control": 0},
        DATA.y,
        {"treatment": DATA.w * (1 + (LUCK < 0.5))},
    ),
    "dose": (hterf.DoseForest, {}, DATA.y + 8 * LUCK**3, {"treatment": DATA.w + LUCK}),
    "instrument": (
        hterf.InstrumentalForest,
        {},
        DATA.y,
        {"treatment": DATA.w, "instrument": DATA.w ^ (LUCK < 0.1)},
    ),
    "censored": (
        hterf.CausalSurvivalForest,
        {"horizon": 2.5},
        np.minimum(TIME, 8 * LUCK),
        {"treatment": DATA.w, "event": TIME <= 8 * LUCK},
    ),
}
every_kind = pytest.mark.parametrize("name", STUDIES)


def forest(name, **parameters):
    kind, own, *_ = STUDIES[name]
    return kind(60, random_state=0, n_jobs=1, **own).set_params(**parameters)


def fit(name, y=None, rows=slice(None), parameters=None, **changes):
    *_, usual, arguments = STUDIES[name]
    arguments = {key: values[rows] for key, values in (arguments | SHARED | changes).items()}
    return forest(name, **parameters or {}).fit(
        X[rows], (usual if y is None else y)[rows], **arguments
    )


reference = cache(fit)


@every_kind
def test_the_file_and_a_pickle_score_as_the_estimator_does(name, tmp_path):
    fitted = reference(name)
    fitted.save(tmp_path / "model")
    for copy in hterf.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted)):
        assert_array_equal(copy.predict(X), fitted.predict(X))
        assert_array_equal(copy.predict_interval(X), fitted.predict_interval(X))


@every_kind
def test_the_driver_is_found_and_shap_values_add_up(name):
    fitted = reference(name)
    assert fitted.feature_importances_.argmax() == 0
    total = fitted.shap_values(X).sum(axis=1) + fitted.expected_value_
    assert_allclose(total, fitted.predict(X), atol=1e-9)
    assert fitted.oob_prediction_.shape == total.shape


@every_kind
def test_threads_do_not_matter(name):
    assert_array_equal(fit(name, parameters={"n_jobs": 3}).predict(X), reference(name).predict(X))


@every_kind
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_effects_and_intervals_follow_the_unit_of_y(name, unit):
    parameters = {"horizon": 2.5 * unit} if name == "censored" else {}
    ends = fit(name, unit * STUDIES[name][2], parameters=parameters).predict_interval(X)
    assert_allclose(ends / unit, reference(name).predict_interval(X), atol=1e-5)


@every_kind
def test_rows_of_weight_0_are_as_if_absent(name):
    kept = OTHER < 0.7
    y, weight = STUDIES[name][2] + 100 * ~kept, SHARED["sample_weight"] * kept
    assert_allclose(fit(name, y, sample_weight=weight).predict(X), fit(name, rows=kept).predict(X))


@pytest.mark.parametrize("name", ["arms", "dose", "instrument"])
def test_a_constant_y_has_no_effect(name):
    fitted = fit(name, np.full(N, 7.0))
    assert not fitted.predict_interval(X).any()
    assert "0" in str(fitted.summary())


@every_kind
def test_score_prefers_the_model_that_finds_the_effect(name):
    _, _, y, arguments = STUDIES[name]
    with config_context(enable_metadata_routing=True):
        whole, blind = (
            cross_validate(forest(name, modifiers=columns), X, y, params=arguments, cv=2)
            for columns in (None, [1])
        )
    assert whole["test_score"].sum() > blind["test_score"].sum()


def test_a_file_names_a_horizon_that_is_a_duration(tmp_path):
    days = (10 * TIME).astype("timedelta64[D]")
    fitted = forest("censored", horizon=np.timedelta64(20, "D"))
    fitted.fit(X, days, DATA.w, event=LUCK < 0.9).save(tmp_path / "model")
    assert hterf.load(tmp_path / "model").metadata["parameters"]["horizon"].startswith("20 days")
