"""Averages, projections and overlap as functions of arrays, given the true nuisances."""

from dataclasses import astuple

import numpy as np
import pytest
from known_nuisances import two_arm_scores
from numpy.testing import assert_allclose
from scipy.special import expit

from hterf._causal.overlap import lacks_arm
from hterf._inference.averages import TARGETS, average_effect
from hterf._inference.estimates import (
    NotEstimable,
    weighted_mean,
)


def study(seed, n=1000, propensity=lambda x: expit(x / 2), n_clusters=None, by_cluster=False):
    """x, and the arguments of two_arm_scores. The effect is 1 where x < 0 and 3 elsewhere."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, n))
    chance = propensity(x) + np.zeros(n)
    treated, cluster = rng.random(n) < chance, None
    if n_clusters:
        cluster = np.arange(n) % n_clusters
        noise += rng.normal(size=n_clusters)[cluster]
        if by_cluster:
            treated = cluster % 2 == 0
    effect = np.where(x < 0, 1.0, 3.0)
    return x, {
        "y": x + treated * effect + noise,
        "treated": treated,
        "weight": np.ones(n),
        "cluster": cluster,
        "propensity": np.clip(chance, 0.01, 0.99),
        "outcome": x + chance * effect,
        "effect": effect,
    }


def average(arrays, target="all", **changes):
    return average_effect(two_arm_scores(**arrays | changes), target)


@pytest.mark.parametrize("n_clusters", [None, 7, 40])
def test_closed_form_jackknife_matches_refitting(n_clusters):
    rng = np.random.default_rng(0)
    values, weight = rng.normal(size=90), rng.lognormal(size=90)
    cluster = n_clusters and np.unique(rng.integers(n_clusters, size=90), return_inverse=True)[1]
    units = np.arange(90) if cluster is None else cluster
    others = [units != unit for unit in np.unique(units)]
    mean, shifts = weighted_mean(values, weight, cluster)
    assert_allclose(shifts, [mean - np.average(values[r], weights=weight[r]) for r in others])


def test_without_covariates_it_is_the_difference_in_means_with_welchs_error():
    _, arrays = study(0)
    zeros, y, treated = np.zeros(1000), arrays["y"], arrays["treated"]
    result = average(arrays, propensity=zeros + 0.3, outcome=zeros, effect=zeros)
    assert result.estimate == pytest.approx(y[treated].mean() - y[~treated].mean())
    variance = sum(y[arm].var(ddof=1) / arm.sum() for arm in (treated, ~treated))
    assert result.std_error == pytest.approx(variance**0.5, rel=0.002)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("wrong", ["propensity", "outcome"])
def test_one_right_nuisance_is_enough(target, wrong):
    _, arrays = study(1, n=100_000, propensity=lambda x: np.where(x < 0, 0.1, 0.6))
    e, effect, zeros = arrays["propensity"], arrays["effect"], np.zeros(100_000)
    tilt = {"all": e**0, "treated": e, "control": 1 - e, "overlap": e * (1 - e)}[target]
    if wrong == "outcome":
        changes = {"outcome": zeros, "effect": zeros}
    else:  # Each arm's mean outcome stays right.
        changes = {"propensity": zeros + 0.5, "outcome": arrays["outcome"] + (0.5 - e) * effect}
        tilt = e**0 if target == "overlap" else tilt  # That population is defined by e.
    result = average(arrays, target, **changes)
    assert abs(result.estimate - np.average(effect, weights=tilt)) < 3 * result.std_error < 0.1


@pytest.mark.parametrize(
    "design",
    [
        {"n": 300},
        {"n": 1000, "propensity": lambda x: 0.015},
        {"n": 300, "propensity": lambda x: 0.5, "n_clusters": 12, "by_cluster": True},
    ],
    ids=["confounded", "15 treated", "12 clusters"],
)
def test_intervals_cover(design):
    results = [average(study(seed, **design)[1]) for seed in range(600)]
    assert 0.93 <= np.mean([each.lower < 2 < each.upper for each in results]) <= 0.975


@pytest.mark.parametrize(
    ("target", "mirror"), [("all", "all"), ("treated", "control"), ("overlap", "overlap")]
)
def test_swapping_the_arms_negates_the_effect(target, mirror):
    _, arrays = study(2, n_clusters=30)
    result = average(arrays, target)
    swapped = average(
        arrays,
        mirror,
        treated=~arrays["treated"],
        propensity=1 - arrays["propensity"],
        effect=-arrays["effect"],
    )
    assert_allclose([-swapped.lower, -swapped.upper], [result.upper, result.lower])


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_results_follow_the_scale_of_y_and_ignore_that_of_the_weights(scale):
    _, arrays = study(3)
    scaled = {name: arrays[name] * scale for name in ("y", "outcome", "effect", "weight")}
    assert_allclose(
        astuple(average(arrays, **scaled))[:4], np.multiply(astuple(average(arrays))[:4], scale)
    )


def test_copies_within_a_cluster_add_nothing():
    _, arrays = study(4, propensity=lambda x: expit(2 * x))
    copies = {name: np.repeat(each, 10) for name, each in arrays.items() if name != "cluster"}
    repeated = average(copies, cluster=np.repeat(np.arange(1000), 10))
    assert_allclose(astuple(repeated), astuple(average(arrays)))


def test_an_arm_without_events_is_not_taken_for_certainty():
    y, treated, zeros = np.zeros(20_000), np.arange(20_000) < 40, np.zeros(20_000)
    y[-100:] = 1
    scores = two_arm_scores(y, treated, zeros + 1, None, zeros + 0.002, zeros + 0.005, zeros)
    result = average_effect(scores)
    assert result.lower < 0 < result.upper


def test_a_row_with_a_tiny_propensity_widens_the_interval_and_is_never_clipped():
    _, arrays = study(5)
    propensity, row = arrays["propensity"].copy(), arrays["treated"].argmax()
    widths = []
    for chance in (1e-2, 1e-3, 1e-4):
        propensity[row] = chance
        result = average(arrays, propensity=propensity)
        widths.append(result.upper - result.lower)
        assert result.lower < 2 < result.upper
    assert widths[0] < widths[1] < widths[2]
    propensity[row] = 1e-200
    with pytest.raises(NotEstimable, match="single row"):
        average(arrays, propensity=propensity)


def test_rare_treatment_is_not_lack_of_overlap():
    for seed in range(50):
        x, arrays = study(seed, n=2000, propensity=lambda x: 0.02)
        noisy = 0.02 * np.exp(x)
        assert not np.any(unmatched_rows(noisy, arrays["treated"], None))


def test_few_clusters_in_a_row_of_one_arm_are_not_lack_of_overlap():
    cluster = np.repeat(np.arange(12), 100)
    treated = np.isin(cluster, [3, 5, 6, 8, 10, 11])
    assert not np.any(unmatched_rows(0.3 + cluster / 30, treated, cluster))
    assert unmatched_rows(0.3 + cluster / 30, treated, None)[0].sum() == 300


def test_a_few_strays_do_not_match_a_tail_that_the_propensity_rules_out():
    x, arrays = study(0, n=10_000, propensity=lambda x: np.where(x < 0, 0, 0.02))
    arrays["treated"][np.argsort(x)[:5]] = True
    lacking, _ = unmatched_rows(np.where(x < 0, 1e-5, 0.02), arrays["treated"], None)
    assert (lacking == (x < 0)).all()


def test_a_large_unmatched_share_is_refused_naming_the_targets_that_work():
    x, arrays = study(6, propensity=lambda x: np.where(x < -0.5, 0, 0.5))
    scores = two_arm_scores(**arrays)
    assert (scores.lacks_treated == (x < -0.5)).all()
    for target in ("all", "control"):
        with pytest.raises(NotEstimable, match=r'Use target="treated" or target="overlap"$'):
            average_effect(scores, target)
    assert average_effect(scores, "treated").unmatched_share == 0


def test_a_small_unmatched_share_is_reported_and_allowed_for():
    x, arrays = study(7, n=50_000, propensity=lambda x: np.where(x < -1.5, 0, 0.5))
    unseen = (x < -1.5).mean()
    truth = 2 - unseen  # No row could reveal that the effect is 0 there, and not 1.
    scores = two_arm_scores(**arrays)
    result = average_effect(scores)
    assert result.unmatched_share == pytest.approx(unseen)
    assert result.lower < truth < result.upper


def unmatched_rows(propensity, treated, cluster):
    return lacks_arm(propensity, treated, cluster), lacks_arm(1 - propensity, ~treated, cluster)
