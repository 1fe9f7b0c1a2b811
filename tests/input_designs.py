"""The trial that the tests of awkward inputs start from, and the estimators they run."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import hterf

CAUSAL_FORESTS = ["CausalForest", "HTERF", "GRF"]
CAUSAL = [*CAUSAL_FORESTS, "TLearner", "SLearner"]
ALL = [*CAUSAL, "RegressionForest"]


class Trial(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    w: np.ndarray
    effect: np.ndarray
    noise: np.ndarray

    @property
    def frame(self):
        return pd.DataFrame(self.X, columns=list("abcde"))


def trial(n=2000, share=0.5, seed=0):
    """Five normal columns, unit noise, and an effect of 1 where x0 < 0 and 3 elsewhere."""
    rng = np.random.default_rng(seed)
    X, noise = rng.normal(size=(n, 5)), rng.normal(size=n)
    w = (rng.permutation(n) < round(share * n)).astype(int)
    effect = np.where(X[:, 0] < 0, 1.0, 3.0)
    return Trial(X, w * effect + noise, w, effect, noise)


def mixed_frame(data):
    """The trial's columns, some turned into text, booleans and dates, with missing values."""
    X = data.X
    return data.frame.assign(
        b=np.where(X[:, 1] > 1, np.nan, X[:, 1]),
        c=np.array(["north", "south", "east", None])[np.digitize(X[:, 2], [-0.5, 0.3, 1.2])],
        d=X[:, 3] > 0,
        e=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.round(X[:, 4] * 100), "D"),
    )


def make(name, **parameters):
    """A seeded estimator, with few trees where it only has to agree with itself."""
    estimator = getattr(hterf, name)(random_state=0, n_jobs=1)
    if name.endswith("Learner"):
        parameters = {"estimator": hterf.RegressionForest(n_estimators=16)} | parameters
    else:
        parameters = {"n_estimators": 16} | parameters
    return estimator.set_params(**parameters)


def fit(name, X, y, w, parameters=None, **keywords):
    estimator = make(name, **(parameters or {}))
    if name == "RegressionForest":
        return estimator.fit(X, y, **keywords)
    return estimator.fit(X, y, treatment=w, **keywords)


def fit_default(X, y, w, name="CausalForest", **keywords):
    """A forest as users get it, for tests of its accuracy."""
    return getattr(hterf, name)(random_state=0, n_jobs=1).fit(X, y, treatment=w, **keywords)


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))
