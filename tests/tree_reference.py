"""Slow, plain versions of what the kernels do, and the data to compare them on."""

import numpy as np
import pandas as pd

from hterf._forest.grow import open_grower
from hterf._forest.sampling import Units, draw_roles
from hterf._input.sample import causal_sample


def trial(n, kinds, *, weighted=False, seed=0):
    """A sample with one column of each named kind, all of which bear on the effect."""
    rng = np.random.default_rng(seed)
    columns, effect = {}, np.zeros(n)
    for position, kind in enumerate(kinds):
        x = rng.normal(size=n)
        effect += x > rng.normal()
        if "tied" in kind:
            x = np.round(2 * x)
        if "sign" in kind:
            x = np.where(x > rng.normal(), 7.0, -1.0)
        if "constant" in kind:
            x = np.ones(n)
        if "infinite" in kind:
            x = np.where(np.abs(x) > 1.5, x * np.inf, x)
        if "levels" in kind:
            count = int(kind.split()[0])
            labels = np.array([f"level {k}" for k in rng.permutation(count)], object)
            x = labels[(count * x // 4).astype(int) % count]
        if "gaps" in kind:
            x[rng.random(n) < 0.2] = np.nan
        columns[f"x{position}"] = x
    treated = rng.random(n) < 0.4
    y = effect * (1 + treated) + rng.normal(size=n)
    weight = rng.lognormal(size=n) if weighted else None
    return causal_sample(pd.DataFrame(columns), y, treated, sample_weight=weight)


def grow(sample, target, plan, n_jobs=1):
    """The grown forest, and the (trees, rows) roles that it drew."""
    with open_grower(sample, 0, n_jobs) as grower:
        grown = grower.grow(target, plan)
    units = Units.of(sample.treated, sample.cluster)
    return grown, draw_roles(units, plan.subsampling, grown.seed, range(plan.n_trees))


def goes_right(forest, node, X, n_levels):
    x = X[:, forest.feature[node]]
    level = 2 + np.nan_to_num(x) if n_levels[forest.feature[node]] else 0
    code = np.where(np.isnan(x), 1, level).astype(int)
    in_set = forest.sets[forest.set_start[node] + code // 32] >> code % 32 & 1
    return (x > forest.threshold[node]) | (in_set == 1)


def descend(forest, root, X, n_levels):
    """Yield each node of a tree, its ancestors from the nearest, and the rows that reach it."""
    waiting = [(root, (), np.ones(len(X), bool))]
    while waiting:
        node, ancestors, reached = waiting.pop()
        yield node, ancestors, reached
        if forest.jump[node]:
            left, right = node + forest.jump[node], goes_right(forest, node, X, n_levels)
            waiting.append((left, (node, *ancestors), reached & ~right))
            waiting.append((left + 1, (node, *ancestors), reached & right))


def leaves(forest, X, n_levels):
    """(rows, trees) node numbers."""
    found = np.empty((len(X), forest.n_trees), int)
    for tree, root in enumerate(forest.roots):
        for node, _, reached in descend(forest, root, X, n_levels):
            found[reached, tree] = node
    return found
