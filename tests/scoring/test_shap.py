"""SHAP values against Shapley's definition, and against the shap package."""

import math
import threading
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from saved_models import awkward_members, members, random_ensemble, random_forest, random_rows
from sklearn.exceptions import NotFittedError

import hterf
from hterf._scoring.forest import Cells, Forest
from hterf._scoring.model import Ensemble
from hterf._scoring.shapley import Background, expected_value, shapley_values


def no_trend(forest, n_columns):
    return Background(forest.cover, np.zeros(n_columns), np.empty((0, 2)))


def goes_right(forest, node, x, n_levels):
    if np.isnan(x):
        bit = 1
    elif n_levels[forest.feature[node]]:
        bit = 2 + int(x)
    else:
        return int(x > forest.threshold[node])
    return int(forest.sets[forest.set_start[node] + bit // 32]) >> bit % 32 & 1


def worth(ensemble, background, row, known, n_levels):
    """The mean output when only the columns `known` are."""
    forest = ensemble.forest

    def below(node):
        if not forest.jump[node]:
            return forest.value[node, 0]
        left, column = node + forest.jump[node], forest.feature[node]
        if column in known:
            return below(left + goes_right(forest, node, row[column], n_levels))
        return np.average([below(left), below(left + 1)], weights=forest.cover[left : left + 2])

    mixed = background.copy()
    mixed[:, list(known)] = row[list(known)]
    return (
        ensemble.constant + ensemble.trend.predict(mixed, 1).mean() + sum(map(below, forest.roots))
    )


@pytest.mark.parametrize("n_levels", [[0], [0, 0, 0], [0, 3, 0, 70], [0, 0, 2, 0, 31]], ids=str)
def test_values_are_shapleys(n_levels):
    rng, n_levels, p = np.random.default_rng(len(n_levels)), np.int32(n_levels), len(n_levels)
    ensemble = random_ensemble(rng, n_levels, n_trees=3, n_splits=30)
    background, X = random_rows(rng, n_levels, 20), random_rows(rng, n_levels, 8)
    coalitions = [known for size in range(p + 1) for known in combinations(range(p), size)]
    expected = np.zeros(X.shape)
    for row, result in zip(X, expected):
        worths = {known: worth(ensemble, background, row, known, n_levels) for known in coalitions}
        for known in coalitions:
            for column in set(range(p)) - set(known):
                gain = worths[tuple(sorted((*known, column)))] - worths[known]
                result[column] += gain / p / math.comb(p - 1, len(known))
    means = Background.of(ensemble, background, 1)._replace(cover=ensemble.forest.cover)
    values = shapley_values(ensemble, means, Cells.of(X, n_levels), 1)
    np.testing.assert_allclose(values, expected, rtol=0, atol=1e-12)
    assert expected_value(ensemble, means) == pytest.approx(worths[()], abs=1e-12)


@pytest.mark.parametrize(("n_columns", "depth"), [(3, 20_000), (300, 600)])
def test_a_deep_chain_adds_up_on_a_small_stack(n_columns, depth):
    rng, n_levels = np.random.default_rng(0), np.zeros(n_columns, np.int32)
    forest = random_forest(rng, n_levels, 1, depth, chain=True)
    # Rows near 0 follow the chain to its end, and the others leave it on the way.
    splits = np.flatnonzero(forest.jump)
    onward = np.where(forest.jump[splits + forest.jump[splits]] > 0, 1, -1)
    forest.threshold[splits] = onward * rng.uniform(1, 3, len(splits))
    ensemble, means = Ensemble(forest=forest), no_trend(forest, n_columns)
    cells = Cells.of(rng.normal(size=(3, n_columns)) * [[0.1], [0.5], [2]], n_levels)
    assert forest.leaves(cells, 0, 1)[0, 0] > 2 * depth - 4

    results, usual = [], threading.stack_size(256 * 1024)
    try:
        thread = threading.Thread(
            target=lambda: results.append(shapley_values(ensemble, means, cells, 1))
        )
        thread.start()
        thread.join()
    finally:
        threading.stack_size(usual)
    total = results[0].sum(axis=1) + expected_value(ensemble, means)
    np.testing.assert_allclose(total, ensemble.predict(cells, 1), rtol=0, atol=1e-10)


def test_columns_that_play_one_part_share_equally_at_depth():
    """One leaf of value 1, behind a split on each of 200 columns that keeps 19 rows in 20."""
    p = 200
    jump = np.zeros(2 * p + 1, np.int32)
    jump[0 : 2 * p : 2] = 1
    cover = np.zeros_like(jump)
    cover[::2] = 2e9 * 0.95 ** np.arange(p + 1)
    cover[1::2] = -np.diff(cover[::2])
    forest = replace(
        Forest.empty(),
        roots=np.zeros(1, np.int32),
        feature=np.arange(2 * p + 1, dtype=np.int32) // 2 * jump,
        threshold=np.where(jump, 0, np.inf),
        jump=jump,
        set_start=np.zeros(2 * p + 1, np.uint32),
        cover=cover,
        value=np.eye(2 * p + 1)[-1][:, None].copy(),
    )
    values = shapley_values(
        Ensemble(forest=forest), no_trend(forest, p), Cells(np.ones((1, p)), None), 1
    )
    np.testing.assert_allclose(values, (1 - 0.95**p) / p, rtol=1e-3)  # covers are rounded


@pytest.fixture(scope="module")
def forest():
    return hterf.CausalForest(20, control="none", random_state=0).fit(*members(1500, 0))


def test_values_add_up_for_every_forest_that_has_them(forest):
    X, y, w = members(400, 0)
    new = awkward_members(150, 1)
    for fitted in (
        forest,
        hterf.HTERF(10, centering=None, control="none", random_state=0).fit(X, y, w),
        hterf.RegressionForest(10, random_state=0).fit(X, y),
    ):
        values = fitted.shap_values(new)
        total = values.sum(axis=1) + fitted.expected_value_
        np.testing.assert_allclose(total, fitted.predict(new), rtol=0, atol=1e-11)
        assert values[:, 0].any()
        assert not values[:, -1].any()  # the empty column


def test_a_row_gets_the_same_values_alone_and_on_any_threads(forest):
    X = awkward_members(300, 1)
    values = forest.set_params(n_jobs=1).shap_values(X)
    np.testing.assert_array_equal(forest.set_params(n_jobs=3).shap_values(X), values)
    np.testing.assert_array_equal(forest.shap_values(X[70:71]), values[70:71])
    assert forest.shap_values(X[:0]).shape == (0, X.shape[1])


def test_a_constant_effect_has_nothing_to_divide():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(200, 3)), rng.integers(2, size=200)
    constant = hterf.CausalForest(10, random_state=0).fit(X, 100 + 50 * w, w)
    np.testing.assert_allclose(constant.shap_values(X), 0, atol=1e-9)
    assert constant.expected_value_ == pytest.approx(50)


def test_grf_and_unfitted_forests_have_none():
    grf = hterf.GRF(4, control="none", random_state=0).fit(*members(200, 0))
    assert not hasattr(grf, "shap_values")
    with pytest.raises(AttributeError, match="ratio"):
        _ = grf.expected_value_
    with pytest.raises(NotFittedError):
        hterf.CausalForest().shap_values(np.zeros((1, 2)))


@pytest.mark.filterwarnings("ignore")  # shap's own
def test_agrees_with_the_shap_package_and_feeds_its_plots(forest):
    shap = pytest.importorskip("shap")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 12)).astype(np.float32)
    fitted = hterf.RegressionForest(1, random_state=0).fit(X, X.prod(axis=1) + X[:, 0])
    tree = fitted._model.terms[0].mean.forest
    left = np.where(tree.jump, np.arange(len(tree.jump)) + tree.jump, -1)
    described = {
        "children_left": left,
        "children_right": left + (left > 0),
        "children_default": left,
        "features": np.where(tree.jump, tree.feature, -1),
        "thresholds": tree.threshold,
        "values": tree.value,
        "node_sample_weight": fitted._scorer()._contents.backgrounds[0].cover.astype(float),
    }
    theirs = shap.TreeExplainer({"trees": [described]}).shap_values(X, check_additivity=False)
    np.testing.assert_allclose(fitted.shap_values(X), theirs, rtol=0, atol=1e-10)

    frame = members(50, 1)[0]
    explanation = shap.Explanation(
        forest.shap_values(frame), forest.expected_value_, data=frame, feature_names=list(frame)
    )
    pyplot.switch_backend("agg")
    shap.plots.bar(explanation, show=False)
    assert "age" in {label.get_text() for label in pyplot.gca().get_yticklabels()}
    pyplot.close("all")
