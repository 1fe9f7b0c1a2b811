"""The trend finds curves and products, and leaves noise alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hterf._forest.grow import open_grower
from hterf._input.sample import regression_sample
from hterf._learner.problem import Problem
from hterf._learner.terms import Additive, Products
from hterf._learner.trend import Reach, TrendFitter
from hterf._scoring.forest import Cells
from hterf._scoring.trend import Curve, Trend


def fit(truth, *, n=2000, p=8, noise=0.5, effect=False, reach=Reach.PAIRS):
    """The fitted trend, its error on fresh rows, and its held-out error."""
    rng = np.random.default_rng(0)
    X, fresh = rng.uniform(-1, 1, (2, n, p))
    factor = rng.choice([-0.5, 0.5], n) if effect else np.ones(n)
    sample = regression_sample(X, factor * truth(X) + noise * rng.normal(size=n))
    with open_grower(sample, 0, 1) as grower:
        problem = Problem(sample.y, factor, sample.weight, None)
        fitted = TrendFitter(grower).fit(problem, reach=reach)
    error = fitted.fit.model().predict(Cells(fresh, None), 1) - truth(fresh)
    return fitted, np.mean(error**2), np.mean((fitted.fit.held_out - truth(X)) ** 2)


def curves(X):
    return 1 + np.sin(3 * X[:, 2]) + 2 * X[:, 5] ** 2


@pytest.mark.parametrize("options", [{}, {"effect": True, "noise": 0.25}, {"p": 150}], ids=str)
def test_it_recovers_curves(options):
    fitted, error, held_out_error = fit(curves, **options)
    assert fitted.columns == {2, 5}
    assert fitted.evidence > 0
    assert max(error, held_out_error) < 0.015  # of a variance near 0.9


def test_it_recovers_a_product():
    fitted, error, _ = fit(lambda X: X[:, 0] + X[:, 1] + 2 * X[:, 0] * X[:, 1])
    assert {0, 1} in [{a, b} for (a, _), (b, _) in fitted.fit.model().trend.products()]
    assert error < 0.02  # 0.44 without the product


def test_it_recovers_a_square_whose_single_products_are_faint(monkeypatch):
    def truth(X):
        return X.sum(axis=1) + 0.06 * X.sum(axis=1) ** 2

    _, error, _ = fit(truth, p=12, noise=1.5)
    monkeypatch.setattr(Products, "square", None)
    assert error < 0.6 * fit(truth, p=12, noise=1.5)[1]


def test_a_modifier_finds_a_column_with_no_curve_of_its_own():
    def truth(X):
        return 2 * X[:, 1] * (1 + np.cos(np.pi * X[:, 4]))

    assert fit(truth)[1] > 0.3
    assert max(fit(truth, reach=Reach.ONE_MODIFIER)[1:]) < 0.05


@pytest.mark.parametrize("flat_arm", [False, True])
def test_the_baseline_sharpens_an_effect_that_only_one_arm_shows(flat_arm):
    errors = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, treated = rng.uniform(-1, 1, (1500, 8)), rng.random(1500) < 0.5
        effect = 0.3 * X[:, :3].sum(axis=1)
        y = (treated - 1.0 * flat_arm) * effect + rng.normal(size=1500)
        sample = regression_sample(X, y)
        with open_grower(sample, 0, 1) as grower:
            trends = TrendFitter(grower)
            baseline = trends.fit(Problem(y, np.ones(1500), sample.weight, None))
            outcome = y - baseline.fit.held_out
            problem = Problem(outcome, treated - 0.5, sample.weight, None, treated, (0.5, -0.5))
            fits = [
                trends.fit(problem, each) for each in (baseline._replace(readings=None), baseline)
            ]
        errors.append([np.mean((each.fit.held_out - effect) ** 2) for each in fits])
    untied, tied = np.mean(errors, axis=0)
    assert tied < 0.9 * untied


def test_it_drops_noise():
    fitted, error, held_out_error = fit(lambda X: np.zeros(len(X)), p=30, noise=1)
    assert fitted.columns == set()
    assert max(error, held_out_error) < 0.005  # least squares on 30 lines gives 0.015


def test_scoring_interpolates_and_multiplies():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((200, 2)) < 0.1, np.nan, 2 * rng.normal(size=(200, 2)))
    X[:2] = [[np.inf], [-np.inf]]
    a, b, c = (Curve(np.sort(rng.normal(size=k)), rng.normal(size=k), k) for k in (2, 5, 8))

    def height(curve, x):
        return np.where(np.isnan(x), curve.missing, np.interp(x, curve.knots, curve.heights))

    trend = Trend.of([(0, a), (1, b), (0, a)], [((0, b), (1, c))]).scaled(3)
    x, z = X.T
    expected = 3 * (2 * height(a, x) + height(b, z) + height(b, x) * height(c, z))
    assert_allclose(trend.predict(X, 1)[:, 0], expected)
    assert_allclose(trend.predict(X, 1, by_column=True).sum(axis=1), expected)


@pytest.mark.parametrize("rare", [np.nan, 1.0])
def test_one_odd_row_sets_no_height_of_its_own(rare):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=200), np.zeros((200, 2))])
    y = X[:, 0] + 0.1 * rng.normal(size=200)
    X[0, 1:], y[0] = rare, 30
    sample = regression_sample(X, y)
    with open_grower(sample, 0, 1) as grower:
        fitted = TrendFitter(grower).fit(Problem(y, np.ones(200), sample.weight, None))
    assert fitted.fit.model().predict(Cells(X[:1], None), 1) < 3


def test_the_quick_scores_of_products_are_those_of_their_terms():
    rng = np.random.default_rng(0)
    X, gradient, rows = rng.normal(size=(300, 4)), rng.normal(size=300), np.arange(300)
    with open_grower(regression_sample(X, gradient), 0, 1) as grower:
        curves = Additive(TrendFitter(grower).bases)
    products = curves.products(rng.normal(size=sum(map(len, curves.roughness))), set())
    terms = np.array([products.values(X, rows, one) for one in np.eye(len(products.columns))])
    assert_allclose(products.scores(X, rows, gradient), [terms @ gradient, terms**2 @ gradient**2])
    features = curves.features(X, rows, np.ones(300))
    assert_allclose(curves.scores(X, rows, gradient)[0], features @ gradient, atol=1e-9)


def test_one_fold_may_hold_all_the_information():
    X, y = np.random.default_rng(0).normal(size=(2, 200, 1))
    with open_grower(regression_sample(X, y[:, 0]), 0, 1) as grower:
        problem = Problem(5 * X[:, 0] + y[:, 0], 1.0 * (grower.fold == 0), np.ones(200), None)
        assert np.isfinite(TrendFitter(grower).fit(problem).fit.held_out).all()
