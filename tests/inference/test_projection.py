"""The linear projection against plain regressions, refitted without each cluster."""

import tracemalloc
from copy import replace

import numpy as np
import pytest
from known_scores import instrument_scores, scores_of, share_covered
from numpy.testing import assert_allclose

from hterf._inference import covariates, projection
from hterf._inference.averages import average_effect
from hterf._inference.covariates import Design
from hterf._inference.estimates import NotEstimable
from hterf._inference.projection import LinearFit, linear_projection
from hterf._input.sample import dose_sample


def design_of(matrix, level=None):
    level = np.zeros(len(matrix), np.intp) if level is None else level
    names = [f"x{k}" for k in range(matrix.shape[1])]
    levels = [f"level {k}" for k in range(level.max() + 1)]
    return Design(["(intercept)", *levels, *names], names, matrix, levels, level)


def trial(n, seed=0, chance=lambda x: 0.3):
    """The effect is 1 where x < 0 and 3 elsewhere."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, n))
    treated = rng.random(n) < chance(x)
    y = treated * np.where(x < 0, 1, 3) + noise
    return x, scores_of(y, treated, np.clip(chance(x), 0.01, 1), 0.0, 0.0)


@pytest.mark.parametrize("n_clusters", [None, 7, 60])
@pytest.mark.parametrize(("n_levels", "n_terms"), [(1, 2), (4, 3), (4, 0)])
def test_the_closed_form_jackknife_matches_refitting(n_clusters, n_levels, n_terms, monkeypatch):
    monkeypatch.setattr(projection, "BATCH", 16)
    rng = np.random.default_rng(0)
    matrix, level = rng.normal(5, size=(120, n_terms)), rng.integers(n_levels, size=120)
    gradient, hessian = rng.normal(size=120), rng.normal(1, 0.7, size=120)  # some negative
    cluster = n_clusters and np.unique(rng.integers(n_clusters, size=120), return_inverse=True)[1]
    units = np.arange(120) if cluster is None else cluster
    full = np.column_stack([np.ones(120), np.eye(n_levels)[level, 1:], matrix])

    def refit(rows):
        part = full[rows]
        return np.linalg.solve(part.T * hessian[rows] @ part, gradient[rows] @ part)

    shifts = np.array([refit(units >= 0) - refit(units != unit) for unit in np.unique(units)])
    fit = LinearFit(design_of(matrix, level), gradient, hessian, cluster)
    assert_allclose([fit.coefficients, fit.solve(gradient)], [refit(units >= 0)] * 2)
    assert_allclose(fit.variances(), np.square(shifts).sum(axis=0) * (1 - 1 / len(shifts)))


@pytest.mark.parametrize("target", ["all", "overlap"])
def test_it_finds_the_best_line_through_a_step(target):
    x, scores = trial(50_000)
    results = linear_projection(scores, design_of(x[:, None]), target).values()
    for result, truth in zip(results, (2, np.sqrt(2 / np.pi)), strict=True):
        assert abs(result.estimate - truth) < 3 * result.std_error < 0.1


def test_unmatched_rows_are_allowed_for_or_refused():
    x, scores = trial(20_000, chance=lambda x: (x > -1.5) / 2)
    nothing = design_of(np.empty((20_000, 0)))
    result = linear_projection(scores, nothing)["(intercept)"]
    assert result.unmatched_share == pytest.approx((x < -1.5).mean())
    assert result.std_error > result.unmatched_share
    with pytest.raises(NotEstimable, match=r'Use target="overlap"$'):
        linear_projection(trial(20_000, chance=lambda x: (x > 0) / 2)[1], nothing)


def test_inflation_and_bias_widen_every_error():
    x, scores = trial(500)
    design = design_of(x[:, None], np.arange(500) % 2)

    def errors(**changes):
        results = linear_projection(replace(scores, **changes), design)
        return np.array([each.std_error for each in results.values()])

    assert_allclose(errors(inflation=4.0), 2 * errors())
    assert (errors(bias=1.0) ** 2 > errors() ** 2 + 0.2).all()


def test_thousands_of_levels_need_no_matrix_of_them():
    x, scores = trial(40_000)
    design = design_of(x[:, None], np.arange(40_000) % 2000)
    tracemalloc.start()
    results = linear_projection(scores, design)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # that matrix would take 640 MB
    assert len(results) == 2001
    lacking = np.flatnonzero(np.bincount(design.level, scores.side > 0) == 0)
    unknown = [name for name, each in results.items() if np.isnan(each.estimate)]
    assert unknown == [f"level {k}" for k in lacking] != []


@pytest.mark.parametrize("n_clusters", [None, 20, 5000])
def test_it_holds_less_than_a_copy_of_the_columns(n_clusters):
    x, scores = trial(50_000)
    scores = replace(scores, cluster=n_clusters and np.arange(50_000) % n_clusters)
    sample = dose_sample(np.random.default_rng(1).normal(size=(50_000, 40)), scores.residual, x)
    tracemalloc.start()
    linear_projection(scores, covariates.design_of(sample, None, np.arange(50_000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sample.X.nbytes


def test_with_an_instrument_the_fit_is_among_compliers():
    def simulate(seed, compliance):
        rng = np.random.default_rng(seed)
        x, hidden, noise = rng.normal(size=(3, 1000))
        offered = rng.random(1000) < 0.5
        took = hidden + offered * compliance(x) > 0.5
        return x, instrument_scores(took * (1 + x) + 2 * hidden + noise, took, offered)

    for compliance in (lambda x: 1.0 + (x > 0), lambda x: 0.1):
        studies = [simulate(seed, compliance) for seed in range(150)]
        slopes = [linear_projection(scores, design_of(x[:, None]))["x0"] for x, scores in studies]
        assert share_covered(slopes, 1) >= 0.93
    assert np.mean([np.isinf(each.upper) for each in slopes]) > 0.5
    scores = studies[0][1]
    alone = linear_projection(scores, design_of(np.empty((1000, 0))))["(intercept)"]
    assert alone.estimate == pytest.approx(average_effect(scores).estimate)
