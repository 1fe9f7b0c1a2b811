"""One small fit of each kind of study, shared by the tests of summaries, plots and reports."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

import hterf

KINDS = ["two arms", "arms", "dose", "instrument", "survival"]
HOSTILE = r"<img src=x onerror=document.title=1>$\oops$"  # neither markup nor mathematics


@cache
def study(kind, n=2000):
    """The arguments of `fit`."""
    rng = np.random.default_rng(0)
    x, hidden, noise = rng.normal(size=(3, n))
    X = pd.DataFrame({HOSTILE: x, "flag": rng.random(n) < 0.5, "city": rng.choice([*"pq"], n)})
    coin, others = rng.random(n) < 0.5, {}
    match kind:
        case "two arms":  # confounded, with an average effect of 1 on a mean of 5
            w = rng.random(n) < expit(x)
            y = 5 + x + w * (1 + x) + noise
        case "arms":  # c is offered only where x > 0
            arm = rng.integers(3 + (x > 0))
            w, y = np.array(["none", "a", HOSTILE, "c"])[arm], 5 + arm + noise
        case "dose":  # the average slope is 0
            w = rng.uniform(0, 6, n)
            y = (w - 3) ** 2 + x + noise
        case "instrument":  # no one complies in city q
            others["instrument"] = coin
            w = coin & (X["city"] == "p").to_numpy() & (hidden > -1)
            y = 2 * w + hidden + noise
        case "survival":
            w, followed = coin, rng.uniform(0, 30, n)
            time = rng.exponential(10 + 10 * w)
            others["event"] = time <= followed
            y = pd.to_timedelta(np.minimum(time, followed), unit="D")
    return {"X": X, "y": pd.Series(y, name="sales"), "treatment": w} | others


@cache
def fitted(kind):
    estimator = {
        "two arms": hterf.CausalForest(),
        "arms": hterf.CausalForest(control="none"),
        "dose": hterf.DoseForest(),
        "instrument": hterf.InstrumentalForest(),
        "survival": hterf.CausalSurvivalForest(horizon=pd.Timedelta(days=12)),
    }[kind]
    return estimator.set_params(random_state=0, n_jobs=1).fit(**study(kind))
