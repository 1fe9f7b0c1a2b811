"""Coverage of the average effect where X holds a confounder that is hard to learn.

    python benchmarks/confounding.py [REPLICATIONS]

In each design a level raises both the chance of treatment and y, and the effect is 1.
"""

import sys

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from report import print_header, print_row
from scipy import special

import hterf

N = 5000


def unequal_postcodes(rng):
    code = rng.zipf(1.3, N) % 900
    return {"postcode": 10_000 + 7 * code}, rng.normal(size=900)[code]


def paydays(rng):
    date = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(1095, size=N), "D")
    return {"date": date}, np.where(np.isin(date.day, [1, 2, 3, 15, 16, 17]), 2.0, -0.5)


def store_by_shift(rng):
    store, hour = rng.integers(25, size=N), rng.uniform(0, 24, N)
    level = rng.normal(size=(25, 3))[store, (hour // 8).astype(int)]
    return {"store": pd.Categorical(store), "hour": hour}, level


def rings(rng):
    place = rng.uniform(-1, 1, (2, N))
    return {"north": place[0], "east": place[1]}, 1.3 * np.sin(12 * np.hypot(*place))


def many_flags(rng):
    flags = rng.random((150, N)) < 0.15
    level = rng.choice([-1, 1], 150) @ (flags - 0.15) / 4.4
    return {f"bought_{k}": flag for k, flag in enumerate(flags)}, level


def estimate(design, seed):
    rng = np.random.default_rng(seed)
    columns, level = design(rng)
    X = pd.DataFrame(rng.normal(size=(N, 3))).add_prefix("x")
    X = pd.concat([X, pd.DataFrame(columns)], axis=1)
    treated = rng.random(N) < special.expit(level).clip(0.1, 0.9)
    y = level + X["x0"] + treated + rng.normal(size=N)
    found = hterf.CausalForest(n_jobs=1, random_state=seed).fit(X, y, treated).average_effect()
    return found.estimate - 1, found.std_error, found.lower <= 1 <= found.upper


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 40)
    columns = "Design", "Bias", "Standard error", "Coverage"
    print_header("Confounding", f"{len(seeds)} samples of {N:,} rows.", *columns)
    for design in unequal_postcodes, paydays, store_by_shift, rings, many_flags:
        bias, error, cover = np.mean(Parallel(-1)(delayed(estimate)(design, s) for s in seeds), 0)
        print_row(f"`{design.__name__}`", f"{bias:+.3f}", f"{error:.3f}", f"{cover:.0%}")
