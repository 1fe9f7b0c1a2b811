"""Each plot draws the numbers that the estimator or the evaluation reports."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import hterf
from hterf import plot

NAME = r"$\oops_1$"  # Read as mathematics, this would fail to draw.


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 1200))
    X = pd.DataFrame(
        {
            NAME: np.where(x[2] > 2, np.nan, x[0]),
            "kind": np.where(x[1] > 0, NAME, "plain"),
            "day": pd.Timestamp("2024-06-01") + pd.to_timedelta(30 * x[2], unit="D"),
        }
    )
    treated = rng.random(1200) < 0.5
    y = treated * x[0] + rng.normal(size=1200)
    return {"X": X, "y": y, "treatment": np.where(treated, NAME, "none")}


@pytest.fixture(scope="module")
def forest(data):
    return hterf.CausalForest(control="none", random_state=0, n_jobs=1).fit(**data)


@pytest.fixture(scope="module")
def result(forest, data):
    return hterf.evaluate(forest, **data)


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn_text(ax):
    ax.figure.draw_without_rendering()
    return " ".join(text.get_text() for text in ax.findobj(Text))


def test_effects_on_a_new_figure(forest):
    pyplot.switch_backend("agg")
    ax = plot.effects(forest)
    pyplot.close(ax.figure)
    assert sum(bar.get_height() for bar in ax.patches) == pytest.approx(1)
    assert ax.patches[0].get_x() == pytest.approx(forest.oob_prediction_.min())


def test_effect_by_a_number(forest, ax):
    assert plot.effect_by(forest, NAME, ax=ax) is ax
    assert_allclose(*ax.lines[0].get_data(), atol=0.6)
    assert f"{NAME} (not shown" in drawn_text(ax)


def test_effect_by_a_category(forest, ax):
    plot.effect_by(forest, "kind", ax=ax)
    expected = forest.average_effect(by="kind")
    assert list(ax.lines[0].get_xdata()) == [float(each) for each in expected.values()]
    assert NAME in drawn_text(ax)


def test_effect_by_a_date(forest, ax):
    assert "Jun" in drawn_text(plot.effect_by(forest, "day", ax=ax))


def test_importance(forest, ax):
    plot.importance(forest, ax=ax)
    assert [bar.get_width() for bar in ax.patches] == sorted(forest.feature_importances_)[::-1]
    assert NAME in drawn_text(ax)


def test_overlap(forest, ax):
    plot.overlap(forest, ax=ax)
    assert sum(bar.get_height() for bar in ax.patches) == pytest.approx(2)
    assert f"treated ({NAME})" in drawn_text(ax)


def test_a_constant_effect_is_said_to_be_one(data, ax):
    flat = hterf.CausalForest(control="none", n_jobs=1).fit(**data | {"y": np.ones(1200)})
    assert "for every row" in drawn_text(plot.effects(flat, ax=ax))
    assert "No heterogeneity" in drawn_text(plot.importance(flat, ax=ax))


def test_calibration(result, ax):
    scores, effects = plot.calibration(result, ax=ax).lines[0].get_data()
    assert list(scores) == list(result.quantile_scores())
    assert list(effects) == [float(each) for each in result.quantile_effects().values()]


@pytest.mark.parametrize(("draw", "method"), [(plot.toc, "toc"), (plot.qini, "policy_value")])
def test_curves_and_their_bands(forest, result, ax, draw, method):
    shares, values = draw(result, ax=ax).lines[0].get_data()
    expected = [getattr(result, method)(share) for share in shares]
    assert list(values) == [each.estimate for each in expected]
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == max(e.upper for e in expected)
    with pytest.raises(TypeError, match="evaluate"):
        draw(forest, ax=ax)


def test_what_cannot_be_drawn_is_named(data, forest, ax):
    regression = hterf.RegressionForest(20, n_jobs=1).fit(data["X"], data["y"])
    with pytest.raises(TypeError, match="causal estimator, not a RegressionForest"):
        plot.overlap(regression, ax=ax)
    with pytest.raises(TypeError, match="forest, not a TLearner"):
        plot.importance(hterf.TLearner(), ax=ax)
    with pytest.raises(ValueError, match="no rows"):
        plot.effects(forest, data["X"].head(0), ax=ax)
    with pytest.raises(ValueError, match="n_bins"):
        plot.effect_by(forest, "day", n_bins=2.5, ax=ax)
