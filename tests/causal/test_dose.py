"""A dose's slope, and its response."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from hterf import DoseForest

RNG = np.random.default_rng(0)
X, NOISE, DRAW = RNG.normal(size=(3000, 4)), RNG.normal(size=3000), RNG.random(3000)
CHANCE = RNG.normal(size=3000)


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


def test_a_dose_between_those_that_rows_got_has_a_wide_interval():
    dose = np.where(DRAW < 0.5, 0, 20 * DRAW - 5)  # none between 0 and 5
    forest = fit(dose, 3 * (dose > 0) + 0.1 * dose + NOISE)
    curve = forest.dose_response([0, 2.5, 10])
    assert curve[2.5].lower < 3.25 < curve[2.5].upper
    assert max(curve[0].std_error, curve[10].std_error) < 0.1
    (lower, upper), given = forest.predict_gain_interval(X[:1], [0, 2.5, 10])[0]
    assert lower < 3.25 < upper
    assert np.ptp(given) < 1


def test_rows_that_all_get_one_dose_are_given_no_slope():
    dose = np.where(X[:, 0] > 0, 2 * DRAW, 0)
    forest = fit(dose, dose + X[:, 0] + NOISE)
    with pytest.raises(ValueError, match=r'(4\d|50)% .* at another dose\. Use target="overlap"'):
        forest.average_effect()
    assert forest.average_effect("overlap").estimate == pytest.approx(1, abs=0.12)
    assert not forest.policy(doses=[0, 0.5]).assign(X)[X[:, 0] < -0.2].any()


def test_the_allowance_for_unmatched_rows_follows_the_unit_of_the_dose():
    dose = np.where(X[:, 0] > -1.5, 2 * DRAW, 0)
    plain, scaled = (fit(unit * dose, dose + NOISE).average_effect() for unit in (1, 1024))
    assert plain.unmatched_share > 0.03
    assert 1024 * scaled.std_error == pytest.approx(plain.std_error)


def test_rows_whose_doses_vary_little_get_no_dose_far_from_theirs():
    narrow = X[:, 0] > 0
    dose = 5 + np.where(narrow, 2, 10) * (DRAW - 0.5)
    forest = fit(dose, dose + NOISE)
    given = forest.policy(doses=[5, 9.5]).assign(X)
    assert (given[X[:, 0] > 0.2] == 5).all()
    assert (given[X[:, 0] < -0.2] == 9.5).mean() > 0.95
    widths = np.diff(forest.predict_gain_interval(X, [5, 9.5]))[:, 0, 0]
    assert np.median(widths[narrow]) > 4 * np.median(widths[~narrow])


@pytest.mark.parametrize(
    "response",
    [lambda d: np.sign(X[:, 0]) * (d - 3) ** 2 / 3, lambda d: 4 * expit(X[:, 0] + d - 3)],
    ids=["opposite bends", "shifted curves"],
)
def test_a_bend_may_vary_with_x(response):
    forest, gain = fit(6 * DRAW, response(6 * DRAW) + NOISE), response(2.5) - response(0)
    lower, upper = forest.predict_gain_interval(X, [0, 2.5])[:, 0].T
    assert np.mean((lower < gain) & (gain < upper)) > 0.85
    assert np.std(np.diff(forest.predict_outcomes(X, [0, 2.5]))[:, 0] - gain) < gain.std() / 2


def test_gains_in_a_chance_lie_within_1():
    forest = fit(6 * DRAW, NOISE < 2 * (6 * DRAW - 3))
    assert forest.predict_gain_interval(X, [0, 6]).max() == 1
    with pytest.raises(ValueError, match="two or more"):
        forest.predict_gain_interval(X, [3])


def test_the_mean_at_a_confounded_mass_is_unbiased():
    treated = expit(2 * X[:, 0]) > DRAW
    dose = treated * np.random.default_rng(1).uniform(5, 15, 3000)
    curve = fit(dose, treated * (3 + 2 * X[:, 0]) + 0.1 * dose + NOISE).dose_response([0, 10])
    assert curve[0].lower < 0 < curve[0].upper < 0.4
    assert curve[10].lower < 4 < curve[10].upper


def test_residuals_are_weighted_to_cancel_errors_that_follow_the_mean_dose():
    dose = X[:, 0] + NOISE
    treatment = fit(dose, dose + DRAW)._study().treatment
    mean = treatment.mean.held_out
    weights = treatment.basis.representers(np.array([1.0]), 3, [mean])[:, 0]
    assert np.mean(weights * dose * mean) == pytest.approx(0, abs=0.15)  # unweighted, 1


def test_rows_whose_doses_are_fixed_lack_overlap_whatever_their_dose():
    region = (DRAW * 40).astype(int)
    tested, regions = region % 2 == 0, pd.DataFrame({"region": pd.Categorical(region)})

    def fit_regions(jitter):
        dose = region / 20 + np.where(tested, 1, jitter) * CHANCE
        return DoseForest(30, random_state=0).fit(regions, (2 - tested) * dose + NOISE, dose)

    forest, average = fit_regions(0), fit_regions(0.05).average_effect()
    with pytest.raises(ValueError, match="doses overlap too little"):
        forest.average_effect()
    assert forest.average_effect(subset=tested).estimate == pytest.approx(1, abs=0.08)
    assert average.lower < 1.5 < average.upper


def test_rows_whose_doses_vary_little_count_in_the_average():
    dose, slope = np.where(X[:, 0] > 0, 1, 0.2) * CHANCE, 1 + (X[:, 0] < 0) / 2
    average = fit(dose, slope * dose + NOISE).average_effect()
    assert average.lower < slope.mean() < average.upper
    assert average.std_error == pytest.approx(np.sqrt((1 + 25) / 2 / 3000), rel=0.25)


@pytest.mark.parametrize(
    ("dose", "response"),
    [
        (1.0 + (5 * DRAW).astype(int), lambda dose: (dose == 4) * np.sign(X[:, 0])),
        (0.5 + 5 * DRAW, lambda dose: X[:, 0] * np.cos(np.pi * dose)),
        (0.5 + 5 * DRAW, lambda dose: 2 * np.exp(-2 * (dose - 3 - X[:, 0]) ** 2)),
    ],
    ids=["one dose", "a wave", "a moving peak"],
)
def test_a_response_of_any_shape_may_vary_with_x(dose, response):
    forest, doses = fit(dose, response(dose) + NOISE), np.arange(1, 6)
    gains = np.column_stack([response(each) - response(1) for each in doses])
    value = forest.evaluate_policy(doses[gains.argmax(axis=1)], doses=doses).gain
    assert abs(value.estimate - gains.max(axis=1).mean()) < 3 * value.std_error < 0.3
    ends = forest.predict_gain_interval(X, doses)
    assert np.mean((ends[..., 0] <= gains[:, 1:]) & (gains[:, 1:] <= ends[..., 1])) > 0.9


@pytest.mark.parametrize(
    ("dose", "response", "doses"),
    [
        (np.exp(3 + 2 * CHANCE), np.log, [2, 5, 20, 100]),
        (np.append(5e4, 1 + 9 * DRAW[1:]), np.log, [2, 5, 9]),
        (100 * DRAW, lambda dose: 2.0 * (dose > 50), [20, 48, 52]),
        (np.where(CHANCE > 0.5, 10, 20 * DRAW), lambda dose: 0.6 * (dose == 10), [9, 10, 11]),
    ],
    ids=["skewed", "one wild dose", "a threshold", "a list price"],
)
def test_the_mean_response_is_covered_where_it_is_not_smooth(dose, response, doses):
    found = fit(dose, response(dose) + NOISE).dose_response(doses)
    for each in doses:
        assert abs(found[each].estimate - response(each)) < 3 * found[each].std_error
    assert found[doses[0]].std_error < 0.08


def test_a_group_without_a_rare_event_has_no_sure_slope():
    forest = fit(DRAW, expit(1.7 * NOISE) < 0.004 + 0.02 * DRAW)
    groups = forest.average_effect(by=np.arange(3000) % 30).values()
    assert np.mean([each.lower < 0.015 < each.upper for each in groups]) > 0.9


def test_a_line_whose_slope_and_dose_share_a_column_does_not_bend():
    n_bent = 0
    for seed in range(8):
        x, departure, noise = np.random.default_rng(seed).normal(size=(3, 2000))
        dose = x + departure
        forest = DoseForest(30, random_state=0).fit(x[:, None], x + (1 + x) * dose + noise, dose)
        n_bent += "bends" in str(forest.summary())
    assert n_bent <= 1


def test_a_cheap_products_prices_vary_as_much_as_a_dear_ones():
    cheap = X[:, 0] > 0
    level = np.where(cheap, 10, 100)
    price = level * (0.7 + 0.6 * DRAW)
    forest = DoseForest(30, random_state=0).fit(cheap[:, None], NOISE - 5 * price / level, price)
    assert forest.average_effect(subset=cheap).estimate == pytest.approx(-0.5, abs=0.05)
    assert forest.average_effect().estimate == pytest.approx(-0.275, abs=0.03)


def test_a_response_needs_no_column_that_varies():
    forest = DoseForest(10, random_state=0).fit(np.ones((3000, 1)), 8 * DRAW**2 + NOISE, DRAW)
    assert_allclose(means(forest, [0.1, 0.5, 0.9]), [0.08, 2, 6.48], atol=0.15)


def test_rows_that_follow_a_price_list_lack_overlap():
    listed = X[:, 0] > 0.5
    dose = np.where(listed, X[:, 1].round(1), CHANCE)
    with pytest.raises(ValueError, match="doses overlap too little"):
        fit(dose, (1 + 2 * listed) * dose + NOISE).average_effect()


def test_a_long_tail_does_not_stretch_the_range_at_the_other_end():
    dose = 50 + np.exp(3 + 1.5 * CHANCE)
    with pytest.raises(ValueError, match=r"doses from 50 to \d+, so it says nothing of 10"):
        fit(dose, 10 * np.log(dose) + NOISE).dose_response([10])


@pytest.mark.parametrize("shift", [0, 0.5], ids=["one peak", "a peak for each row"])
def test_a_bend_is_learned_where_x_moves_the_dose_far(shift):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (10_000, 4))
    dose, peak = X[:, 0] + rng.uniform(-2, 2, 10_000), shift * X[:, 1]
    y = X[:, 0] - (dose - peak) ** 2 + rng.normal(size=10_000) / 4
    outcomes = DoseForest(random_state=0).fit(X, y, dose).predict_outcomes(X, [-0.5, 0.5])
    assert np.sqrt(np.mean((np.diff(outcomes)[:, 0] - 2 * peak) ** 2)) < 0.04


def test_doses_that_reach_zero_let_the_baseline_sharpen_the_slope():
    errors = []
    for rng in map(np.random.default_rng, range(10)):
        X, dose = rng.normal(size=(1000, 6)), rng.integers(6, size=1000)
        slope = 0.07 * X[:, :3].sum(axis=1)
        y = dose * slope + rng.normal(size=1000)
        forests = (DoseForest(random_state=0).fit(X, y, dose + shift) for shift in (0, 1))
        errors.append([np.mean((forest.predict(X) - slope) ** 2) for forest in forests])
    tied, untied = np.mean(errors, axis=0)
    assert tied < 0.85 * untied


def test_the_response_is_unbiased_where_its_bend_follows_a_confounder():
    misses = []
    for rng in map(np.random.default_rng, range(4)):
        X = rng.normal(size=(4000, 2))
        dose = X[:, 0] + rng.normal(size=4000)
        y = X[:, 0] * dose**2 / 2 + rng.normal(size=4000)
        curve = DoseForest(30, random_state=0).fit(X, y, dose).dose_response([-1, 1])
        misses.append([each.estimate - X[:, 0].mean() / 2 for each in curve.values()])
    assert np.abs(np.mean(misses, axis=0)).max() < 0.11
