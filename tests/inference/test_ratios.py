"""Ratios of two averages: an instrument's effect, and an arm's mean over the control's."""

import math

import numpy as np
import pytest
from known_scores import instrument_scores, scores_of, share_covered
from scipy.special import expit, stdtrit

from hterf._inference.averages import average_effect
from hterf._inference.estimates import NotEstimable, fieller


def offer(seed, strength, n=1000):
    rng = np.random.default_rng(seed)
    hidden, noise = rng.normal(size=(2, n))
    offered = rng.random(n) < 0.5
    took = strength * offered + hidden > 0
    return instrument_scores(took + 2 * hidden + noise, took, offered)


def events(seed, n=2000, risks=(0.02, 0.06)):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    chance, exposure = expit(x / 2), np.where(x > 0, 1.5, 0.5)
    treated = rng.random(n) < chance
    y = 1.0 * (rng.random(n) < exposure * np.where(treated, risks[1], risks[0]))
    effect = exposure * (risks[1] - risks[0])
    return scores_of(y, treated, chance, exposure * risks[0] + chance * effect, effect)


def test_the_ends_are_where_the_test_just_rejects():
    covariance = np.array([[0.5, 0.1], [0.1, 0.09]])
    result = fieller((3, 1), covariance, 20, 0.9)
    for end in (result.lower, result.upper):
        error = math.sqrt(np.dot([1, -end], covariance) @ [1, -end])
        assert abs(3 - end) / error == pytest.approx(stdtrit(20, 0.95))
    assert result.lower < result.estimate == 3 < result.upper


@pytest.mark.parametrize("strength", [0.03, 0.25, 1.5])
def test_an_instruments_interval_covers_however_weak_it_is(strength):
    results = [average_effect(offer(seed, strength)) for seed in range(500)]
    assert 0.93 <= share_covered(results, 1) <= (0.975 if strength > 1 else 1)
    unbounded = np.mean([each.upper == -each.lower == math.inf for each in results])
    assert unbounded > 0.9 if strength < 0.1 else unbounded < 0.2


def test_no_compliers_give_the_whole_line_and_it_prints():
    y, offered = np.random.default_rng(0).normal(size=100), np.arange(100) < 50
    result = average_effect(instrument_scores(y, np.zeros(100), offered))
    assert "[-inf, inf]" in str(result)


@pytest.mark.parametrize("target", ["all", "treated"])
def test_a_risk_ratio_covers_with_the_controls_own_error(target):
    results = [average_effect(events(seed), target, scale="ratio") for seed in range(500)]
    assert 0.93 <= share_covered(results, 3) <= 0.98


def test_a_ratios_p_value_is_against_one():
    scores = events(0, risks=(0.3, 0.32))
    expected = average_effect(scores).p_value
    assert average_effect(scores, scale="ratio").p_value == pytest.approx(expected)


@pytest.mark.parametrize(("mean", "fault"), [(-5, "is negative"), (0, "cannot be told from 0")])
def test_a_ratio_needs_a_positive_control(mean, fault):
    y = np.random.default_rng(0).normal(mean, size=400)
    with pytest.raises(NotEstimable, match=fault):
        average_effect(scores_of(y, np.arange(400) < 200, 0.5, mean, 0.0), scale="ratio")
    with pytest.raises(ValueError, match="dose or an instrument"):
        average_effect(offer(0, 1), scale="ratio")
