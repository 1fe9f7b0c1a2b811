"""Ranking metrics as functions of arrays, given the true nuisances."""

import numpy as np
import pytest
from known_nuisances import two_arm_scores
from numpy.testing import assert_allclose

from hterf._estimators.evaluate import Evaluation


def trial(seed, n=600, spread=1.0, weight=None, cluster=None):
    """x, and evidence of the effect 2 + spread * x in a trial that treats 30%."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, n))
    treated, effect = rng.random(n) < 0.3, 2 + spread * x
    weight = np.ones(n) if weight is None else weight
    y, chance = treated * effect + noise, np.full(n, 0.3)
    return x, two_arm_scores(y, treated, weight, cluster, chance, chance * effect, effect)


def judge(evidence, scores, fold=None):
    fold = np.zeros(len(scores), np.intp) if fold is None else fold
    return Evaluation(evidence, scores, fold, 0.95)


def numbers(result):
    estimates = [result.autoc, result.qini, result.toc(0.25), result.policy_value(0.3, cost=0.5)]
    estimates += [result.policy_value(0.3), result.policy_value(cost=0.5, versus="random")]
    estimates += [*result.quantile_effects(3).values(), result.calibration_slope]
    return [(each.estimate, each.std_error) for each in estimates]


def test_metrics_match_their_definitions():
    x, evidence = trial(0, n=4000)
    result, ranked = judge(evidence, x), evidence.values[np.argsort(-x)]
    shares = np.arange(1, 4001) / 4000
    toc = np.cumsum(ranked) / (shares * 4000) - ranked.mean()
    assert result.toc(0.25).estimate == pytest.approx(toc[999])
    assert result.autoc.estimate == pytest.approx(toc.mean(), abs=0.002)
    assert result.qini.estimate == pytest.approx((shares * toc).mean())
    assert_allclose(
        [float(each) for each in result.quantile_effects(4).values()], ranked.reshape(4, -1).mean(1)
    )
    assert_allclose(result.quantile_scores(4), -np.sort(-x).reshape(4, -1).mean(1))
    assert float(result.policy_value(0.2)) == pytest.approx(ranked[:800].sum() / 4000)
    assert float(result.policy_value(0.25, versus="random")) == pytest.approx(toc[999] / 4)
    assert float(result.policy_value()) == pytest.approx(result.average_effect.estimate)
    net = evidence.values - 0.5
    assert float(result.policy_value(cost=0.5)) == pytest.approx(np.mean(net * (x > 0.5)))
    spared = result.policy_value(cost=0.5, versus="everyone")
    assert float(spared) == pytest.approx(-np.mean(net * (x <= 0.5)))


@pytest.mark.parametrize("tied", [False, True])
def test_standard_errors_match_the_spread_over_samples(tied):
    draws = []
    for seed in range(300):
        x, evidence = trial(seed, spread=3)
        draws.append(numbers(judge(evidence, np.round(x) if tied else x, np.arange(600) % 2)))
    estimates, errors = np.transpose(draws, (2, 0, 1))
    assert_allclose(errors.mean(axis=0), estimates.std(axis=0), rtol=0.15)


def test_ties_make_row_order_irrelevant():
    x, evidence = trial(1)
    order = np.argsort(evidence.values)
    assert_allclose(
        numbers(judge(evidence.take(order), np.sign(x)[order])),
        numbers(judge(evidence, np.sign(x))),
    )


def test_a_weight_counts_as_that_many_rows():
    weight = np.arange(600) % 3 + 1
    x, evidence = trial(2, weight=weight * 1.0)
    copies = np.repeat(np.arange(600), weight)
    repeated = evidence.take(copies)
    repeated.weight[:] = 1
    assert_allclose(
        np.array(numbers(judge(evidence, x)))[:, 0],
        np.array(numbers(judge(repeated, x[copies])))[:, 0],
    )


def test_copies_within_a_cluster_add_no_precision():
    x, evidence = trial(3, cluster=np.arange(600))
    copies = np.repeat(np.arange(600), 10)
    once, repeated = judge(evidence, x), judge(evidence.take(copies), x[copies])
    assert_allclose(numbers(repeated), numbers(once), rtol=0.1)


def test_scores_constant_within_folds_rank_no_one():
    x, evidence = trial(4)
    fold = (x > 0).astype(np.intp)  # The folds' effects differ, and so do their constants.
    result = judge(evidence, 0.1 + fold, fold)
    assert result.heterogeneity_p_value == 1
    assert result.calibration_slope is None
    assert result.autoc.estimate == result.qini.estimate == result.autoc.std_error == 0
    groups = [float(each) for each in result.quantile_effects().values()]
    assert_allclose(groups, result.average_effect.estimate)
    assert "No heterogeneity" in str(result)


@pytest.mark.slow
def test_the_test_holds_its_level_and_is_one_sided():
    p_values = []
    for seed in range(500):
        x, evidence = trial(seed, n=200, spread=0)
        p_values.append(judge(evidence, x, np.arange(200) % 4).heterogeneity_p_value)
    assert 0.025 < np.mean(np.less(p_values, 0.05)) < 0.07
    x, evidence = trial(0)
    assert judge(evidence, x).heterogeneity_p_value < 1e-6
    assert judge(evidence, -x).heterogeneity_p_value > 0.99


def test_the_test_holds_its_level_with_few_clusters_and_one_score_each():
    rng, cluster = np.random.default_rng(0), np.arange(80) % 8
    ones, p_values = np.ones(80), []
    for _ in range(400):
        treated = rng.random(80) < 0.5
        y = treated * rng.normal(size=8)[cluster] + rng.normal(size=80)
        evidence = two_arm_scores(y, treated, ones, cluster, ones / 2, 0 * y, 0 * y)
        result = judge(evidence, rng.normal(size=8)[cluster], cluster % 4)
        p_values.append(result.heterogeneity_p_value)
    assert np.mean(np.less(p_values, 0.05)) < 0.07


def test_calibration_slope_shows_exaggerated_scores():
    x, evidence = trial(5, n=5000)
    slope = judge(evidence, 7 + 4 * x).calibration_slope
    assert 0.2 < slope.lower < 0.25 < slope.upper < 0.3


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("policy_value", {"budget": 200}),
        ("policy_value", {"cost": np.nan}),
        ("policy_value", {"versus": "all"}),
        ("toc", {"share": 0}),
        ("quantile_effects", {"n_groups": 2.5}),
    ],
)
def test_bad_arguments_are_named(method, arguments):
    x, evidence = trial(6)
    with pytest.raises(ValueError, match=next(iter(arguments))):
        getattr(judge(evidence, x), method)(**arguments)
