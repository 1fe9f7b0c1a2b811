"""Censored times: exponential, with means 10 and 20."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

from hterf import CausalSurvivalForest

RNG = np.random.default_rng(0)
X, TREATED = RNG.normal(size=(4000, 3)), RNG.random(4000) < 0.5
TIME, FOLLOWED = RNG.exponential(np.where(TREATED, 20, 10)), RNG.uniform(0, 30, 4000)


def fit(time=TIME, followed=FOLLOWED, arm=TREATED, horizon=12, **parameters):
    forest = CausalSurvivalForest(20, horizon=horizon, random_state=0, **parameters)
    return forest.fit(X, np.minimum(time, followed), arm, event=time <= followed)


def gap(values):
    return values[TREATED].mean() - values[~TREATED].mean()


@pytest.mark.parametrize("step", [1e-9, 3], ids=["continuous", "tied"])
@pytest.mark.parametrize("estimand", ["rmst", "survival"])
def test_the_effect_is_that_of_the_uncensored_times(estimand, step):
    time, followed = np.ceil(np.array([TIME, FOLLOWED]) / step) * step
    whole = np.minimum(time, 12) if estimand == "rmst" else time > 12
    forest = fit(time, followed, estimand=estimand)
    average = forest.average_effect()
    assert abs(average.estimate - gap(whole)) < average.std_error < 0.08 * gap(whole)
    means = [whole[~TREATED].mean(), whole[TREATED].mean()]
    assert_allclose(forest.predict_outcomes(X).mean(axis=0), means, rtol=0.05)


def test_without_censoring_the_outcome_is_the_time_itself():
    forest = fit(followed=np.inf)
    assert_allclose(forest._study().treatment.sample.y, np.minimum(TIME, 12), atol=1e-3)


def test_censoring_may_depend_on_x_and_on_the_arm():
    time = TIME * np.exp(X[:, 0])
    followed = np.random.default_rng(1).exponential(
        np.where(TREATED, 12 * np.exp(np.tanh(X[:, 0])), 60)
    )
    average = fit(time, followed, estimand="survival").average_effect()
    assert average.estimate == pytest.approx(gap(time > 12), abs=0.025)


def test_each_arm_has_its_curve():
    arm = TREATED * RNG.integers(1, 3, 4000)
    for label, curve in fit(arm=arm, control=0).survival_curves().items():
        expected = np.exp(-np.array([*curve]) / (20 if label else 10))
        assert_allclose([each.estimate for each in curve.values()], expected, atol=0.045)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizon": 60}, r"longest horizon that works is 2\d"),
        ({"followed": FOLLOWED * np.where(TREATED, 8 / 30, 1)}, r"arm True .* works is 7\."),
        ({"time": TIME + 13}, "No arm has an event before"),
        ({"estimand": "hazard"}, "estimand must be"),
    ],
)
def test_what_cannot_be_answered_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(**arguments)


def test_a_horizon_that_events_and_not_censoring_empty_is_fine():
    assert fit(TIME / 10, horizon=25).average_effect().estimate == pytest.approx(1, abs=0.15)


def test_intervals_allow_for_rows_that_are_never_followed_to_the_horizon():
    late = X[:, 0] > 0
    time = np.where(late & TREATED, np.minimum(TIME, 6 + (TIME - 6) / 5), TIME)  # no one sees it
    average = fit(time, np.where(late, 6, 30)).average_effect()
    assert average.estimate - 0.5 > gap(np.minimum(time, 12)) > average.lower
    assert not fit()._scores().unseen.any()


def test_a_column_that_decides_the_censoring_does_no_harm():
    followed = np.where(X[:, 0] > 1.3, 5, 200) * np.random.default_rng(1).exponential(size=4000)
    average = fit(followed=followed).average_effect()
    assert average.std_error < 0.3
    assert average.estimate == pytest.approx(gap(np.minimum(TIME, 12)), abs=0.3)


def test_a_joining_date_that_sets_the_follow_up_does_no_harm():
    followed = 40 * ndtr(X[:, 0])
    forest = fit(followed=followed)
    assert forest.average_effect().estimate == pytest.approx(gap(np.minimum(TIME, 12)), abs=0.4)
    assert forest.average_effect().std_error < 0.6
    assert forest.survival_curves()[False][12].estimate == pytest.approx(np.exp(-1.2), abs=0.05)


def test_each_arm_has_its_own_risks():
    rng = np.random.default_rng(1)
    arm = rng.integers(3, size=4000)
    slowness = np.exp(np.sign(X[:, 0]) * np.array([0, 1, -1])[arm])
    time, followed = rng.exponential([10 * slowness, 15 * slowness])
    averages = fit(time, followed, arm, 10, control=0).average_effect(subset=X[:, 0] < 0)
    means = 10 * np.exp([0, -1]) * -np.expm1(-np.exp([0, 1]))
    assert averages[1].estimate == pytest.approx(means[1] - means[0], abs=0.45)


def test_a_group_that_is_hardly_followed_gets_no_confident_effect():
    new = X[:, 0] > 1.3
    forest = fit(np.where(new & TREATED, TIME / 2, TIME), np.where(new, 0.6, 30))
    average, (lower, upper) = forest.average_effect(subset=new), forest.predict_interval(X).T
    assert average.lower < 0 < average.upper
    assert np.mean(lower[new] < 0) > 0.9
    assert np.median((upper - lower)[~new]) < 2.5
    assert forest.average_effect(subset=X[:, 0] < 1).std_error < 0.2


@pytest.mark.parametrize("estimand", ["rmst", "survival"])
def test_the_summary_and_the_report_say_what_is_extrapolated(estimand, tmp_path):
    forest = fit(followed=np.where(X[:, 0] > 0, 3, 30), estimand=estimand)
    forest.report(tmp_path / "report.html")
    for text in (str(forest.summary()), (tmp_path / "report.html").read_text("utf-8")):
        assert re.search(r"for (4\d|5\d)\.\d% of rows, .* is extrapolated", text)
    assert "extrapolated" not in str(fit(estimand=estimand).summary())


def test_a_horizon_far_beyond_the_last_few_survivors_is_refused():
    time, followed = TIME / np.where(TREATED, 7, 10) * np.exp(X[:, 0] / 3), FOLLOWED * 0.4
    with pytest.raises(ValueError, match="longest horizon that works is 1") as refusal:
        fit(time, followed, horizon=365)
    longest = float(str(refusal.value).split()[-1][:-1])
    average = fit(time, followed, horizon=longest).average_effect()
    assert average.lower < gap(np.minimum(time, longest)) < average.upper
    assert fit(time, np.inf, horizon=365).average_effect().std_error < 0.1


def test_a_low_hazard_needs_little_allowance_where_it_is_extrapolated():
    average = fit(TIME * 8, 24 * ndtr(X[:, 0]), estimand="survival").average_effect()
    assert average.lower < gap(TIME * 8 > 12) < average.upper
    assert average.std_error < 0.025


def test_rows_without_a_rare_event_are_not_sure_to_survive():
    forest = fit(np.where(TREATED, np.inf, TIME * 100), estimand="survival")
    assert forest.survival_curves()[True][12].std_error > 0.5 / TREATED.sum()
    groups = forest.average_effect(by=np.arange(4000) % 40).values()
    assert np.mean([each.lower < 0.012 < each.upper for each in groups]) > 0.9


def test_a_last_bin_that_everyone_leaves_gives_no_wild_outcome():
    rng = np.random.default_rng(0)
    X, noise = rng.uniform(-2, 2, (4000, 5)), 0.1 * rng.normal(size=4000)
    treated = rng.random(4000) < 1 / (1 + np.exp(-X[:, 0] / 2))
    time = 10 + X[:, 0] + X[:, 1] + treated * (1 + X[:, 2] / 2) + noise
    followed = rng.exponential(30 * np.exp(X[:, 2] / 2))
    X, seen, treated, event = (
        each[:2000] for each in (X, np.minimum(time, followed), treated, time <= followed)
    )
    forest = CausalSurvivalForest(horizon=20, random_state=0).fit(X, seen, treated, event=event)
    assert forest.average_effect().std_error < 0.06
