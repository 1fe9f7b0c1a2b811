"""Awkward shapes of data for the speed benchmarks, all variations on one design."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hterf.datasets import make_steps


def plain(n_rows, n_columns):
    return make_steps(n_rows, n_columns, random_state=0)


def binary_columns(n_rows, n_columns):
    data = plain(n_rows, n_columns)
    return replace(data, X=(data.X > 0.5).astype(np.float64))


def many_levels(n_rows, n_columns, n_levels=200):
    """Every other column becomes a category, whose levels are labelled in a random order."""
    data = plain(n_rows, n_columns)
    labels = np.array([f"level {k}" for k in np.random.default_rng(1).permutation(n_levels)])
    X = pd.DataFrame(data.X).add_prefix("x")
    for name in X.columns[::2]:
        X[name] = pd.Categorical(labels[(X[name] * len(labels)).astype(int)])
    return replace(data, X=X)


def mixed_frame(n_rows, n_columns):
    """Every fourth column is a category of 12 levels, and a tenth of all values are missing."""
    data = plain(n_rows, n_columns)
    X = pd.DataFrame(data.X).add_prefix("x")
    for name in X.columns[::4]:
        X[name] = pd.cut(X[name], 12, labels=list("abcdefghijkl"), ordered=False)
    return replace(data, X=X.mask(np.random.default_rng(1).random(X.shape) < 0.1))


def rare_treatment(n_rows, n_columns):
    data = plain(n_rows, n_columns)
    treatment = (np.random.default_rng(1).random(n_rows) < 0.02).astype(np.int64)
    return replace(data, treatment=treatment, y=data.y + (treatment - data.treatment) * data.effect)


def sorted_rows(n_rows, n_columns):
    data = plain(n_rows, n_columns)
    order = np.lexsort([data.X[:, 0], data.treatment])
    return replace(data, X=data.X[order], y=data.y[order], treatment=data.treatment[order])


def two_valued_outcome(n_rows, n_columns, rate=0.2):
    """The outcome passes a mark that a further column moves, so the effect is also a ratio."""
    data = plain(n_rows, n_columns)
    y = data.y + 3 * data.X[:, 2]
    return replace(data, y=(y > np.quantile(y, 1 - rate)).astype(np.float64))


def heavy_tails(n_rows, n_columns):
    """Cauchy noise draws cuts toward outliers, which makes trees deep and lopsided."""
    data = plain(n_rows, n_columns)
    return replace(data, y=data.y + np.random.default_rng(1).standard_cauchy(n_rows))
