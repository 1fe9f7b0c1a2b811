"""Each plot draws the numbers that the estimator or the evaluation reports."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from kinds import HOSTILE, KINDS, fitted
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import PercentFormatter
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


def test_a_constant_effect_has_readable_ticks(data, ax):
    y = 0.007 * (data["treatment"] == NAME)
    flat = hterf.CausalForest(control="none", n_jobs=1).fit(**data | {"y": y})
    plot.effects(flat, ax=ax).figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert not any(left.overlaps(right) for left, right in pairwise(boxes))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("column", [HOSTILE, "flag"])
def test_legends_cover_no_interval_and_axes_name_the_outcome(kind, column, ax):
    assert "sales" in drawn_text(plot.effect_by(fitted(kind), column, ax=ax))
    top = ax.transData.transform(ax.dataLim.get_points())[:, 1].max()
    assert top < ax.get_legend().get_window_extent().y0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("draw", [plot.effects, plot.importance, plot.overlap, plot.balance])
def test_every_kind_can_be_drawn(kind, draw, ax):
    draw(fitted(kind), ax=ax).figure.draw_without_rendering()
    assert ax.has_data()
    if isinstance(ax.yaxis.get_major_formatter(), PercentFormatter):
        assert ax.get_ylim()[1] <= 1.05


def test_one_arm_can_be_chosen(ax):
    assert "no comparable treated row" in drawn_text(plot.overlap(fitted("arms"), arm="c", ax=ax))
    with pytest.raises(ValueError, match="is the control"):
        plot.effects(fitted("arms"), arm="none", ax=ax)


def test_balance(ax):
    before, after = (line.get_xdata() for line in plot.balance(fitted("two arms"), ax=ax).lines[:2])
    assert list(zip(before, after)) == list(fitted("two arms").balance().values())


def test_dose_response(forest, ax):
    doses, means = plot.dose_response(fitted("dose"), ax=ax).lines[0].get_data()
    assert_allclose(means, (np.array(doses) - 3) ** 2, atol=0.5)
    with pytest.raises(TypeError, match="DoseForest, not a CausalForest"):
        plot.dose_response(forest, ax=ax)


def test_survival_curves(ax):
    for line, mean in zip(
        plot.survival_curves(fitted("survival"), ax=ax).lines, (10, 20), strict=True
    ):
        times, shares = line.get_data()
        assert_allclose(shares, np.exp(-np.array(times) / mean), atol=0.06)
    assert "(days)" in ax.get_xlabel()


def test_several_arms_each_have_a_line_and_a_gain_curve_follows_its_table():
    trial = hterf.datasets.make_retention(600, random_state=0)
    forest = hterf.CausalForest(10, control="none", random_state=0, n_jobs=1)
    result = hterf.evaluate(forest, trial.X, trial.y, trial.treatment)
    for draw in (hterf.plot.calibration, hterf.plot.toc, hterf.plot.qini):
        labels = draw(result).get_legend_handles_labels()[1]
        assert {"arm call", "arm discount"} <= {label.split(",")[0] for label in labels}
    curve = forest.fit(trial.X, trial.y, trial.treatment).gain_curve(value=-1, n_points=4)
    policy, single_arm = hterf.plot.gain_curve(curve).lines[:2]
    assert policy.get_xydata().tolist() == [[cap, gain.estimate] for cap, gain in curve.items()]
    assert list(curve) == [0, 0.25, 0.5, 0.75, 1]
    assert np.array_equal(single_arm.get_ydata(), curve.single_arm)
    with pytest.raises(TypeError, match="gain_curve"):
        hterf.plot.gain_curve(result)
