"""Awkward feature columns, from `fit` to `predict`."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from input_designs import ALL, CAUSAL_FORESTS, fit, fit_default, mixed_frame, rmse, trial
from numpy.testing import assert_array_equal

SMALL, DATA = trial(300), trial()
FRAME, Y, W = mixed_frame(SMALL), SMALL.y, SMALL.w
TREES = {"n_estimators": 48}


@cache
def fitted(name):
    return fit(name, FRAME, Y, W)


def with_effect(name, frame, effect):
    return fit(name, frame, DATA.w * effect + DATA.noise, DATA.w, TREES)


@pytest.mark.parametrize("name", ALL)
def test_the_missing_value_of_r_is_any_other_nan(name):
    plain, from_r = SMALL.X.copy(), SMALL.X.copy()
    plain[::5, 0], from_r.view(np.uint64)[::5, 0] = np.nan, 0x7FF00000000007A2
    assert_array_equal(
        fit(name, from_r, Y, W).predict(from_r), fit(name, plain, Y, W).predict(plain)
    )


@pytest.mark.parametrize("name", ALL)
def test_columns_are_matched_by_name(name):
    model = fitted(name)
    assert list(model.feature_names_in_) == list(FRAME)
    shuffled = FRAME[list("ecabd")].assign(note="text", y=Y)
    assert_array_equal(model.predict(shuffled), model.predict(FRAME))
    with pytest.raises(ValueError, match="lacks the column 'c'"):
        model.predict(FRAME.drop(columns="c"))
    with pytest.raises(ValueError, match="more than one column named 'b'"):
        model.predict(FRAME[list("abcdeb")])
    with pytest.raises(ValueError, match="more than one column named 'b'"):
        fit(name, FRAME[list("abcdeb")], Y, W)
    with pytest.raises(ValueError, match=r"X has 4 features, but .* expecting 5"):
        model.predict(SMALL.X[:, :4])


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
@pytest.mark.parametrize("argument", ["y", "treatment", "sample_weight", "groups", "propensity"])
def test_an_index_unlike_that_of_the_features(name, argument):
    values = {"y": Y, "treatment": W, "sample_weight": 1 + W, "groups": np.arange(300) // 5}
    values["propensity"] = np.full(300, 0.5)
    values[argument] = pd.Series(values[argument])[::-1]
    with pytest.raises(ValueError, match=f"index of {argument} differs from that of X"):
        fit(name, FRAME, values.pop("y"), values.pop("treatment"), **values)


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
@pytest.mark.parametrize("like", ["low", "high", "neither"])
def test_missing_values_go_where_they_belong(name, like):
    missing = np.random.default_rng(1).random(2000) < 0.3
    effect = {
        "low": np.where(missing, 1, DATA.effect),
        "high": np.where(missing, 3, DATA.effect),
        "neither": np.where(missing, 3, 1),
    }[like]
    frame = DATA.frame.assign(a=DATA.frame["a"].mask(missing))
    model = with_effect(name, frame, effect)
    scores = model.predict(frame)
    assert rmse(scores, effect) < 0.5
    for marker in (None, pd.NA):
        objects = frame["a"].astype(object).where(~missing, marker)
        assert_array_equal(model.predict(frame.assign(a=objects)), scores)


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
@pytest.mark.parametrize("side", [-1, 1])
def test_a_first_missing_value_joins_the_larger_child(name, side):
    effect = np.where(side * DATA.X[:, 0] > 0.8, 4, 1)
    model = with_effect(name, DATA.frame, effect)
    assert model.predict(DATA.frame.assign(a=np.nan)).mean() == pytest.approx(1, abs=0.6)


@pytest.mark.parametrize("name", ALL)
def test_constant_missing_and_infinite_columns(name):
    infinite = np.where(np.abs(SMALL.X[:, 0]) > 1, SMALL.X[:, 0] * np.inf, SMALL.X[:, 0])
    useless = {"one": 1.0, "nan": np.nan, "none": None, "word": "same", "inf": np.inf}
    frame = FRAME.assign(a=infinite, **useless)
    model = fit(name, frame, Y, W)
    assert np.isfinite(model.predict(frame)).all()
    assert np.isfinite(model.predict(frame.assign(b=-np.inf, one=np.inf, none="new"))).all()
    blank = frame[list(useless)]
    assert np.isfinite(fit(name, blank, Y, W).predict(blank)).all()


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
@pytest.mark.parametrize("n_levels", [20, 70])
def test_levels_are_grouped_by_their_effect(name, n_levels):
    level = np.random.default_rng(1).integers(n_levels, size=2000)
    effect = np.where(level % 2, 1 + n_levels / 10, 1)
    frame = DATA.frame.assign(a=[f"shop {number:02}" for number in level])
    model = with_effect(name, frame, effect)
    assert rmse(model.predict(frame), effect) < effect.std() / 2
    assert model.feature_importances_.argmax() == 0


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
def test_a_noise_column_of_many_levels_does_not_win(name):
    level = np.random.default_rng(1).integers(300, size=2000)
    model = with_effect(name, DATA.frame.assign(shop=[f"s{i}" for i in level]), DATA.effect)
    assert model.feature_importances_.argmax() == 0


@pytest.mark.parametrize("name", ALL)
def test_levels_are_matched_by_label(name):
    model = fitted(name)
    for order in (["south", "north", "east"], ["west", "east", "south", "north"]):
        frame = FRAME.astype({"c": pd.CategoricalDtype(order)})
        assert_array_equal(model.predict(frame), model.predict(FRAME))
    assert_array_equal(fit(name, frame, Y, W).predict(FRAME), model.predict(FRAME))
    unseen, missing = FRAME.assign(c="west"), FRAME.assign(c=None)
    assert_array_equal(model.predict(unseen), model.predict(missing))


@pytest.mark.parametrize("name", ALL)
def test_text_that_is_no_category(name):
    numbers = [f"{x:.2f}" for x in SMALL.X[:, 0]]
    for text in (
        [number.replace(".", ",") for number in numbers],
        [f"{row % 60} " for row in range(300)],
        ["n/a", *numbers[1:]],
        FRAME["e"].dt.strftime("%d/%m/%Y"),
        [f"user {row}" for row in range(300)],
    ):
        with pytest.raises(ValueError, match=r"'v'.*Convert.*drop it.*category dtype"):
            fit(name, FRAME.assign(v=text), Y, W)
    zips = FRAME.assign(v=pd.Categorical([f"{row:05}" for row in range(300)]))
    assert np.isfinite(fit(name, zips, Y, W).predict(zips)).all()


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
@pytest.mark.parametrize("kind", ["naive", "zoned", "duration"])
def test_times_are_ordered_by_the_instant(name, kind):
    offset = pd.to_timedelta(np.round(DATA.X[:, 0] * 1e5), "s")
    start = {"naive": pd.Timestamp("2024-03-31"), "zoned": pd.Timestamp("2024-03-31", tz="CET")}
    frame = DATA.frame.assign(a=offset + start.get(kind, pd.Timedelta(0)))
    model = with_effect(name, frame, DATA.effect)
    scores = model.predict(frame)
    assert rmse(scores, DATA.effect) < 0.5
    times = frame["a"].dt.tz_convert("Asia/Tokyo") if kind == "zoned" else frame["a"]
    for unit in ("s", "ms", "ns"):
        assert_array_equal(model.predict(frame.assign(a=times.dt.as_unit(unit))), scores)


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
@pytest.mark.parametrize(
    "pair",
    [
        (1.7e9, 1.7e9 + 10),
        (1.0, np.nextafter(1, 2)),
        (np.nextafter(1, 0), 1.0),
        (0.0, 5e-324),
        (1e308, 1.7e308),
        (-1.7e308, 1.7e308),
        (-np.inf, np.inf),
    ],
)
def test_any_two_floats_are_separated(name, pair):
    X = np.column_stack([np.where(DATA.effect == 1, *pair), DATA.X[:, 1]])
    scores = fit(name, X, DATA.y, DATA.w).predict(X)
    assert scores[DATA.effect == 3].mean() - scores[DATA.effect == 1].mean() > 1.5


@pytest.mark.parametrize("name", CAUSAL_FORESTS)
def test_identical_columns_share_their_importance(name):
    X = np.column_stack([DATA.X, DATA.X[:, 0]])
    first, *_, last = fit_default(X, DATA.y, DATA.w, name).feature_importances_
    assert first / (first + last) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("name", ALL)
def test_sparse_matrices_are_refused(name):
    for sparse in (scipy.sparse.csr_array(SMALL.X), scipy.sparse.coo_matrix(SMALL.X)):
        with pytest.raises(TypeError, match=r"sparse.*toarray"):
            fit(name, sparse, Y, W)
        with pytest.raises(TypeError, match=r"sparse.*toarray"):
            fitted(name).predict(sparse)


@pytest.mark.parametrize("name", ALL)
def test_no_rows_give_no_scores(name):
    assert fitted(name).predict(FRAME[:0]).shape == (0,)


def reread(text, **options):
    table = pd.read_csv(io.StringIO(text), **options)
    X, y, w = table.iloc[:, :-2], table.iloc[:, -2], table.iloc[:, -1]
    return fit("CausalForest", X, y, w).predict(X)


def test_a_table_saved_another_way_gives_the_same_scores_or_names_the_column():
    table = FRAME.assign(y=(Y > 1) * 1, w=W)
    dates = {"parse_dates": [4]}
    expected = reread(table.to_csv(index=False), **dates)

    european = table.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    options = {"sep": ";", "date_format": "%d.%m.%Y"} | dates
    assert_array_equal(reread(european, decimal=",", **options), expected)
    with pytest.raises(ValueError, match="'a' holds numbers as text"):
        reread(european, **options)
    with pytest.raises(ValueError, match="'e' holds dates or times as text"):
        reread(european, sep=";", decimal=",")

    padded = table.assign(c=table["c"].where(W == 1, " " + table["c"] + " ")).add_suffix(" ")
    assert_array_equal(reread(padded.to_csv(index=False), **dates), expected)
    with pytest.raises(ValueError, match=r"first in row 300.*empty rows"):
        reread(table.to_csv(index=False) + ",,,,,,\n", **dates)
