"""Data with every kind of column, and random models of every shape, for the tests of scoring."""

import numpy as np
import pandas as pd

from hterf._scoring.forest import SHARED_SETS, Forest
from hterf._scoring.model import Ensemble, Outcomes, Spread, SumModel, Term
from hterf._scoring.trend import Curve, Trend

START = pd.Timestamp("2024-01-01")


def members(n_rows, seed):
    """X, y and the treatment. Every column but the last moves the effect, some by interacting."""
    rng = np.random.default_rng(seed)
    age, store, day = rng.uniform(18, 80, n_rows), rng.integers(40, size=n_rows), rng.random(n_rows)
    X = pd.DataFrame(
        {
            "age": age,
            "income": np.where(rng.random(n_rows) < 0.2, np.nan, rng.lognormal(size=n_rows)),
            "city": rng.choice(np.array(["Lyon", "Zürich", "東京", None]), n_rows),
            "store": pd.Categorical(7500 + store),
            "member": rng.random(n_rows) < 0.5,
            "joined": START + pd.to_timedelta(np.round(day * 700), unit="D"),
            "seen": START.tz_localize("UTC")
            + pd.to_timedelta(rng.integers(9999, size=n_rows), "h"),
            "waited": pd.to_timedelta(rng.integers(5000, size=n_rows), unit="s"),
            "note": [None] * n_rows,
        }
    )
    effect = age / 20 + 2 * X["income"].isna() + store % 2 + day
    effect += 4 * (X["city"] == "Lyon") * (age > 50) + 3 * X["member"] * (day > 0.5)
    effect += (X["seen"].dt.month > 6) * X["waited"].dt.total_seconds() / 2000
    treated = rng.random(n_rows) < 0.5
    y = np.sin(age / 10) + treated * effect.to_numpy() + rng.normal(0, 0.3, n_rows)
    return X, y, np.where(treated, "offer", "none")


def awkward_members(n_rows, seed):
    """Rows with infinities, unseen levels, and missing values where training had none."""
    X = members(n_rows, seed)[0].astype({"store": float, "member": float})
    X.loc[0::11, "age"], X.loc[1::11, "age"], X.loc[2::11, "income"] = np.inf, -np.inf, 1e308
    X.loc[3::11, "city"], X.loc[4::11, "store"] = "Atlantis", 1
    for position, name in enumerate(X):
        X[name] = X[name].mask(X.index % 13 == position)
    return X


def as_json(X):
    """The rows as a JSON parser would give them."""

    def plain(value):
        if pd.isna(value):
            return None
        return value.isoformat() if hasattr(value, "isoformat") else value

    return [{name: plain(value) for name, value in row.items()} for row in X.to_dict("records")]


def random_forest(rng, n_levels, n_trees, n_splits, chain=False):
    """Trees of random splits. In a chain, every split has a leaf for one child."""
    roots, nodes, sets = [], [], list(SHARED_SETS)
    for _ in range(n_trees):
        roots.append(len(nodes))
        leaves = [len(nodes)]
        nodes.append([0, np.inf, 0, 0])
        for _ in range(n_splits if chain else rng.integers(n_splits + 1)):
            node = leaves.pop(-1 - rng.integers(min(2, len(leaves)) if chain else len(leaves)))
            column = rng.integers(len(n_levels))
            nodes[node] = [column, np.round(rng.normal(), 1), len(nodes) - node, rng.integers(2)]
            if n_levels[column]:
                nodes[node][1::2] = np.inf, len(sets)
                sets += list(rng.integers(2**32, size=(n_levels[column] + 33) // 32))
            leaves += [len(nodes), len(nodes) + 1]
            nodes += [[0, np.inf, 0, 0], [0, np.inf, 0, 0]]
    types = (np.int32, np.float64, np.int32, np.uint32)
    feature, threshold, jump, set_start = map(np.array, zip(*nodes), types)
    cover = rng.integers(1, 50, len(nodes), dtype=np.int32)
    for node in np.flatnonzero(jump)[::-1]:
        cover[node] = cover[node + jump[node]] + cover[node + jump[node] + 1]
    value = rng.normal(size=(len(nodes), 1))
    sets = np.array(sets, np.uint32)
    return Forest(np.int32(roots), feature, threshold, jump, set_start, sets, cover, value)


def random_ensemble(rng, n_levels, n_trees=4, n_splits=12):
    curves = []
    for column, count in enumerate(n_levels):
        knots = np.arange(max(count, 2.0), dtype=float) if count else np.sort(rng.normal(size=4))
        curves.append((column, Curve(knots, rng.normal(size=len(knots)), rng.normal())))
    products = [(curves[0], curves[-1]), (curves[len(curves) // 2], curves[0])]
    return Ensemble(
        rng.normal(), Trend.of(curves, products), random_forest(rng, n_levels, n_trees, n_splits)
    )


def random_model(rng, n_levels, doses=None):
    """Three arms with a shared term and one for each departure; or a slope with two bends."""

    def part():
        return random_ensemble(rng, n_levels, 2, 4)

    terms = tuple(Term(part(), Spread(0.1, part(), (part(),))) for _ in range(3))
    if doses is not None:
        offsets = np.column_stack([doses, doses**2, doses**3])
        return SumModel(
            terms, np.eye(3, 1), Outcomes(Term(part()), offsets, -np.inf, np.inf, doses)
        )
    loadings = np.array([[1.0, 1], [1, 0], [0, -2]])
    offsets = np.vstack([np.zeros(3), loadings.T]) - 0.25
    return SumModel(terms, loadings, Outcomes(Term(part()), offsets, -100.0, 100.0))


def random_rows(rng, n_levels, n_rows):
    """Encoded rows, with values that are missing, infinite or exactly on a threshold."""
    X = np.round(rng.normal(size=(n_rows, len(n_levels))), 1)
    X[rng.random(X.shape) < 0.05] = -np.inf
    X[rng.random(X.shape) < 0.05] = np.inf
    for column in np.flatnonzero(n_levels):
        X[:, column] = rng.integers(n_levels[column], size=n_rows)
    X[rng.random(X.shape) < 0.15] = np.nan
    return X
