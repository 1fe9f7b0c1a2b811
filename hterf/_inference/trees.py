"""The best shallow tree over binned columns: exact to depth 2, and then two levels at a time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hterf._inference.binning import Binned, binned
from hterf._inference.estimates import Floats, Mask
from hterf._input.schema import Schema
from hterf._kernels.two_way import best_children
from hterf._scoring.rules import Rule, satisfying
from hterf._scoring.threads import map_threads

# Beyond so many columns, only those that split best alone are tried at the root, so that the time
# is linear in the columns. A greedy search always tries few.
EXACT_COLUMNS, FEW = 100, 10
CELLS_PER_WALK = 16  # tabulating so many takes about as long as a walk down a tree


@dataclass(frozen=True)
class TreeSearch:
    """Maximises the sum of the leaves' worth, less the price of the splits.

    A leaf is worth its best arm's summed gain, the first arm's being 0. If `squared`, the
    statistics are a gradient and a hessian, and it is worth gradient^2 / hessian.
    """

    schema: Schema
    fewest: float  # rows in a leaf
    n_jobs: int | None
    squared: bool = False
    price: float = 0.0  # of a split, for each nat that it takes to name it
    # Whether a split that pays its price alone is taken at once. That finds the simpler of two
    # trees which noise cannot tell apart, and only a few columns need then be tried in pairs.
    greedy: bool = False

    def leaves(self, X: Floats, statistics: Floats, max_depth: int) -> list[Rule]:
        """`statistics` is (rows, k), of which the first is each row's count."""
        if not max_depth:
            return [()]
        rules = self._two_levels(X, statistics, max_depth > 1)
        if len(rules) == 1 or (max_depth <= 2 and not self.greedy):
            return rules
        return [
            rule + below
            for rule in rules
            for rows in [satisfying(rule, X)]
            for below in self.leaves(X[rows], statistics[rows], max_depth - len(rule))
        ]

    def _two_levels(self, X: Floats, statistics: Floats, deeper: bool) -> list[Rule]:
        def bin_column(j: int) -> Binned:
            return binned(j, self.schema.columns[j], X[:, j].copy(), statistics)

        columns = list(map_threads(bin_column, range(X.shape[1]), self.n_jobs, X.size))
        columns = [column for column in columns if len(column.path)]
        everyone = np.ones(len(X), bool)
        if not columns:
            return [()]
        prices = np.array([self.price * math.log(len(columns) * len(c.path)) for c in columns])

        def search(
            bins: np.ndarray, path: np.ndarray, among: list[Binned], at: Floats, of: Floats
        ) -> Any:
            tables = [column.bins for column in among], [column.path for column in among]
            return best_children(bins, path, *tables, at, of, self.fewest, self.squared)

        def alone(among: list[Binned], at: Floats, of: Floats) -> np.void:
            return search(np.zeros(len(X), np.uint8), np.zeros(1, np.int16), among, at, of)[0, 0]

        def parts(rule: Rule, rows: Mask, best: np.void) -> list[Rule]:
            if best["column"] < 0:
                return [rule]
            condition = columns[best["column"]].condition(best["step"], rows)
            return [(*rule, condition), (*rule, condition.opposite())]

        stump = alone(columns, prices, statistics)
        best, rules = stump["worth"], parts((), everyone, stump)
        if not deeper or (self.greedy and len(rules) > 1):
            return rules
        roots = list(range(len(columns)))
        n_roots = FEW if self.greedy else max(FEW, EXACT_COLUMNS**2 // len(columns))
        if n_roots < len(roots):
            centered = statistics.copy()
            if not self.squared:  # or a split after which the same arm is best would be worth 0
                centered[:, 1:] -= statistics[:, 1:].mean(axis=0)
            roots.sort(key=lambda j: -alone([columns[j]], np.zeros(1), centered)["worth"])
            del roots[n_roots:]
        work = len(roots) * X.size / CELLS_PER_WALK
        tables = map_threads(
            lambda j: search(columns[j].bins, columns[j].path, columns, prices, statistics),
            roots,
            self.n_jobs,
            work,
        )
        for j, children in zip(roots, tables, strict=True):
            worth = children["worth"].sum(axis=1) - prices[j]
            step = int(worth.argmax())
            if worth[step] > best:
                best, root, rules = worth[step], columns[j].condition(step, everyone), []
                moved = columns[j].left(step)[columns[j].bins]
                for rows, child in zip((moved, ~moved), children[step]):
                    side = root if root.holds(X[rows.argmax(), None])[0] else root.opposite()
                    rules += parts((side,), rows, child)
        return rules
