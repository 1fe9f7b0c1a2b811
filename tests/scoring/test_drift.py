"""Drift names the columns that changed and no others."""

import numpy as np
import pandas as pd
import pytest
from saved_models import members

import hterf


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("drift") / "model.hterf"
    hterf.HTERF(2, control="none", centering=None, random_state=0).fit(*members(3000, 0)).save(path)
    return hterf.load(path)


NEW = members(1000, 1)[0]
SOME = np.arange(1000) < 50


@pytest.mark.parametrize("n_rows", [1, 10, 100, 1000, 30_000])
def test_rows_like_the_training_rows_raise_no_alarm(model, n_rows):
    for seed in range(1, 2 + 2000 // (n_rows + 100)):
        assert model.drift(members(n_rows, seed)[0]).drifted == []


@pytest.mark.parametrize(
    ("name", "values", "change"),
    [
        ("city", NEW["city"].mask(SOME, "Atlantis"), "new"),
        ("city", NEW["city"].replace("Zürich", "Lyon"), "shifted"),
        ("store", 7500 + np.arange(1000) % 5, "shifted"),
        ("member", np.arange(1000) < 750, "shifted"),
        ("age", NEW["age"].mask(SOME), "missing"),
        ("age", NEW["age"].mask(SOME, 999), "out of range"),
        ("income", NEW["income"].fillna(NEW["income"].shift(1)), "missing"),
        ("income", NEW["income"] * 1.6, "shifted"),
        ("joined", NEW["joined"] + pd.Timedelta(days=800), "out of range"),
        ("note", "at last", "new"),
    ],
)
def test_a_change_is_named(model, name, values, change):
    drift = model.drift(NEW.assign(**{name: values}))
    assert drift.drifted == [name]
    assert change in drift[name].changes
    assert [line.split()[0] for line in str(drift).splitlines()[1:] if change in line] == [name]


def test_shares_are_counted(model):
    drift = model.drift(NEW.assign(city=["Atlantis"] * 100 + [None] * 200 + ["Lyon"] * 700))
    assert drift["city"][:3] == (0.1, 0, 0.2)
    assert drift["city"].missing_in_training == pytest.approx(0.25, abs=0.03)


def test_rows_unlike_any_in_training_are_flagged(model):
    X = members(3000, 0)[0]
    assert not model.unfamiliar(X).any()
    X.loc[1, "age"], X.loc[2, "age"], X.loc[3, "city"], X.loc[4, "income"] = 99, None, "?", None
    assert np.flatnonzero(model.unfamiliar(X)).tolist() == [1, 2, 3]


@pytest.mark.parametrize("negative", [0, 0.03])
def test_a_column_that_is_mostly_zero_is_watched(negative):
    rng = np.random.default_rng(0)

    def claims(share):
        draw = rng.random((2000, 1))
        return rng.lognormal(size=(2000, 1)) * (1.0 * (draw < share) - (draw > 1 - negative))

    forest = hterf.RegressionForest(2, random_state=0).fit(claims(0.06), rng.random(2000))
    assert [len(forest.drift(claims(share)).drifted) for share in (0.06, 0, 0.5)] == [0, 1, 1]
