"""A dose's slope, and its response."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hterf import DoseForest

RNG = np.random.default_rng(0)
X, NOISE, DRAW = RNG.normal(size=(3000, 4)), RNG.normal(size=3000), RNG.random(3000)


def fit(dose, y, **parameters):
    return DoseForest(30, random_state=0, **parameters).fit(X, y, dose)


def means(forest, doses):
    return [each.estimate for each in forest.dose_response(doses).values()]


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_confounded_slope_is_found_in_any_unit(unit):
    dose, slope = X[:, 0] + 3 * DRAW, 1 + (X[:, 1] > 0)
    forest = fit(unit * dose, 2 * X[:, 0] + slope * dose + NOISE)
    assert np.mean((unit * forest.predict(X) - slope) ** 2) < 0.03
    assert unit * forest.average_effect().estimate == pytest.approx(slope.mean(), abs=0.06)
    low, middle, high = forest.predict_outcomes(X, unit * np.array([0, 1, 2])).T
    assert_allclose([middle - low, high - middle], [unit * forest.predict(X)] * 2)  # a line


@pytest.mark.parametrize("modifiers", [None, [0]])
def test_a_bend_is_found_where_the_slope_is_0(modifiers):
    forest = fit(6 * DRAW, (6 * DRAW - 3) ** 2 + X[:, 0] + NOISE, modifiers=modifiers)
    assert_allclose(means(forest, [0, 3, 6]), [9, 0, 9], atol=0.3)
    assert abs(forest.average_effect().estimate) < 0.1


def test_a_mass_at_zero_stands_apart():
    dose = np.where(DRAW < 0.5, 0, 20 * DRAW - 5)
    forest = fit(dose, 3 * (dose > 0) + 0.1 * dose + NOISE)
    assert_allclose(forest.predict_outcomes(X, [0, 5, 15]).mean(axis=0), [0, 3.5, 4.5], atol=0.2)


def test_a_few_doses_each_get_their_mean():
    step = (3 * DRAW).astype(int)
    forest = fit(np.array([0, 5, 20])[step], np.array([0, 2, 1])[step] + NOISE)
    assert_allclose(means(forest, [0, 5, 20]), [0, 2, 1], atol=0.12)


def test_a_skewed_dose_gives_no_runaway_curve():
    dose = np.exp(1.5 * RNG.normal(size=3000))
    forest, doses = fit(dose, np.log1p(dose) + NOISE), np.array([0.2, 1, 5, 30, dose.max()])
    assert_allclose(forest.predict_outcomes(X, doses).mean(axis=0), np.log1p(doses), rtol=0.5)


def test_doses_outside_the_range_are_refused():
    forest = fit(50 + 10 * DRAW, DRAW + NOISE)
    for ask in (forest.dose_response, lambda doses: forest.predict_outcomes(X, doses)):
        with pytest.raises(ValueError, match="from 50 to 60"):
            ask([0, 100])


def test_intervals_widen_at_doses_that_such_rows_never_get():
    dose = 2 * X[:, 0] + 2 * DRAW
    rows = np.array([[2.0, 0, 0, 0], [-2, 0, 0, 0]])
    ends = fit(dose, dose + NOISE).predict_gain_interval(rows, [4.5, 5.5])[:, 0]
    usual, never = np.diff(ends)[:, 0]
    assert ends[0, 0] < 1 < ends[0, 1]
    assert never > 5 * usual


def test_a_dose_that_x_decides_is_refused():
    with pytest.raises(ValueError, match="all but decide the treatment"):
        fit(X[:, 0] + X[:, 1] ** 2, NOISE)
