"""Bounds under a hidden confounder whose strength is known in closed form."""

from copy import replace

import numpy as np
import pytest
from known_scores import scores_of, share_covered

from hterf._inference.sensitivity import Sensitivity


def confounded(seed, n=1000, gap=0.15, loading=0.5):
    """u = +-1 moves the propensity by gap and y by loading. The effect is 1.

    Without u, the propensity is 1/2, and u has mean +-2 gap and variance 1 - 4 gap^2 in each arm.
    Returns y, the treatment, and u's two shares.
    """
    rng = np.random.default_rng(seed)
    hidden = rng.choice([-1, 1], n)
    treated = rng.random(n) < 0.5 + gap * hidden
    explained = loading**2 * (1 - 4 * gap**2)
    y = treated + loading * hidden + rng.normal(size=n)
    return y, treated, (explained / (1 + explained), 4 * gap**2)


def simple_scores(y, treated):
    difference = y[treated].mean() - y[~treated].mean()
    outcome = y[~treated].mean() + difference / 2
    return scores_of(y, treated, 0.5, outcome, difference)


def sensitivity_of(y, treated):
    return Sensitivity(simple_scores(y, treated), "all", 0.95)


def test_the_bound_is_attained_by_a_confounder_of_the_stated_strength():
    y, treated, shares = confounded(0, 200_000)
    result = sensitivity_of(y, treated)
    assert result.average_effect.estimate == pytest.approx(1.3, abs=0.02)
    assert result.bounds(*shares).lowest == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_the_bounds_with_sampling_error_cover():
    studies = map(confounded, range(500))
    bounds = [sensitivity_of(y, treated).bounds(*shares) for y, treated, shares in studies]
    assert 0.95 <= share_covered(bounds, 1) < 0.995


@pytest.mark.parametrize("sign", [1, -1])
def test_the_robustness_values_bring_the_bounds_to_zero(sign):
    y, treated, _ = confounded(0)
    result, end = sensitivity_of(sign * y, treated), "lowest" if sign > 0 else "highest"
    assert getattr(result.bounds(result.robustness_value), end) == pytest.approx(0, abs=1e-9)
    bounds = result.bounds(result.robustness_value_with_error)
    assert min(sign * bounds.lower, sign * bounds.upper) == pytest.approx(0, abs=1e-9)
    assert result.bounds(0).lower == pytest.approx(result.average_effect.lower)


def test_an_unclear_effect_is_not_robust_and_a_noiseless_one_is():
    y, treated, _ = confounded(0, gap=0)
    assert sensitivity_of(y - treated, treated).robustness_value_with_error == 0
    assert sensitivity_of(3.0 * treated, treated).robustness_value == pytest.approx(1, abs=1e-3)
    assert sensitivity_of(0 * y, treated).robustness_value == 0


@pytest.mark.parametrize("sign", [1, -1])
def test_a_confounded_instrument_is_bounded_too(sign):
    y, offered, shares = confounded(0, 200_000)
    took = np.random.default_rng(1).random(len(y)) < 0.3 + sign * 0.25 * (2 * offered - 1)
    y = y - offered + took
    reduced, first = simple_scores(y, offered), simple_scores(1.0 * took, offered)
    result = Sensitivity(replace(reduced, reduced_form=reduced, first_stage=first), "all", 0.95)
    assert result.average_effect.estimate == pytest.approx(1 + sign * 0.6, abs=0.04)
    bounds = result.bounds(*shares)
    assert (bounds.lowest if sign > 0 else bounds.highest) == pytest.approx(1, abs=0.04)
    assert bounds.lower < bounds.lowest < bounds.highest < bounds.upper


@pytest.mark.parametrize("share", [5, 1, -0.1, "5%", np.nan])
def test_a_share_must_be_one(share):
    with pytest.raises(ValueError, match="outcome_share must be in"):
        sensitivity_of(*confounded(0)[:2]).bounds(share)
