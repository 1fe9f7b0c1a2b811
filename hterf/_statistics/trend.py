"""Fits the additive trend, cross-fitted from one Gram matrix for each fold."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from hterf._scoring.model import Ensemble
from hterf._scoring.threads import map_threads
from hterf._scoring.trend import Trend
from hterf._statistics import sparse_ridge
from hterf._statistics.basis import Basis, bases_of
from hterf._statistics.problem import NEGLIGIBLE, Fit, Problem
from hterf._statistics.sparse_ridge import Equations, Groups
from hterf._training.grow import Nursery
from hterf._training.sampling import assign_folds

N_FOLDS = 5
MOST_FEATURES = 400  # beyond this, columns are screened
ROWS_PER_CHUNK = 2048
ROWS_PER_TASK = 1 << 17
ROUNDS, FOLD_ROUNDS = 6, 2
K = dict(seg=1.2, most=12)


class TrendFitter:
    """Fits trends on one sample's columns and folds."""

    def __init__(self, nursery: Nursery) -> None:
        sample = nursery.sample
        self.X, self.n_jobs = sample.X, nursery.n_jobs
        n_segments = int(np.clip(round(K["seg"] * len(sample.X) ** 0.25), 3, K["most"]))
        self.bases = bases_of(nursery.columns, n_segments)
        n_folds = min(N_FOLDS, nursery.units.count)
        folds = assign_folds(sample, n_folds, nursery.next_seed())
        self.folds = [np.flatnonzero(folds == fold) for fold in range(n_folds)]

    def fit(self, problem: Problem) -> Fit:
        constant = problem.best_constant()
        problem = problem.less(constant)
        if not self.bases or problem.loss < NEGLIGIBLE:
            return constant
        design = _Design.of(self._screened(problem))
        groups = design.groups(self.X, problem)
        if not len(groups.roughness):
            return constant
        moments = self._moments(design, problem)
        total = sum(moments)
        full = sparse_ridge.solve(_equations(total, len(self.X)), groups, ROUNDS, None)
        held_out = np.empty(len(self.X))
        for rows, own in zip(self.folds, moments):
            equations = _equations(total - own, len(self.X) - len(rows))
            solution = sparse_ridge.solve(equations, groups, FOLD_ROUNDS, full)
            model = design.model(solution.coefficients, total - own)
            held_out[rows] = model.constant + model.trend.predict(self.X[rows], self.n_jobs)[:, 0]
        return constant + Fit(design.model(full.coefficients, total), held_out)

    def _screened(self, problem: Problem) -> list[Basis]:
        """The columns that say most on their own, up to MOST_FEATURES raw features."""
        widths = np.array([basis.width for basis in self.bases])
        if widths.sum() <= MOST_FEATURES:
            return self.bases
        noise = problem.variance_of_sum(problem.pull)

        def strength(basis: Basis) -> float:
            raw = sum(
                features @ problem.pull[rows]
                for rows, features in _chunks([basis], self.X, np.arange(len(self.X)), 8)
            )
            squares = np.cumsum((raw @ basis.components[0]) ** 2 / noise - 1)
            return float(np.max(squares / np.sqrt(np.arange(1, len(squares) + 1)), initial=-1))

        order = np.argsort([-strength(basis) for basis in self.bases], kind="stable")
        return [self.bases[i] for i in np.sort(order[np.cumsum(widths[order]) <= MOST_FEATURES])]

    def _moments(self, design: "_Design", problem: Problem) -> list[np.ndarray]:
        """For each fold, the weighted products of (factor x components, factor, outcome)."""
        root = np.sqrt(problem.weight)

        def products(rows: np.ndarray) -> np.ndarray:
            total = np.zeros((len(design.transform), len(design.transform)))
            for chunk, features in _chunks(design.bases, self.X, rows, 1, extra=2):
                features[-2] = 1
                features[:-1] *= root[chunk] * problem.factor[chunk]
                features[-1] = root[chunk] * problem.outcome[chunk]
                total += features @ features.T
            return total

        n_tasks = -(-len(self.folds[0]) // ROWS_PER_TASK)
        tasks = [rows for fold in self.folds for rows in np.array_split(fold, n_tasks)]
        raw = list(map_threads(products, tasks, self.n_jobs))
        return [
            design.transform.T @ sum(raw[first : first + n_tasks]) @ design.transform
            for first in range(0, len(raw), n_tasks)
        ]


@dataclass(frozen=True, eq=False)
class _Design:
    bases: list[Basis]
    transform: np.ndarray  # from raw features to components; the last two pass through

    @classmethod
    def of(cls, bases: list[Basis]) -> "_Design":
        bases = [basis for basis in bases if len(basis.components[1])]
        return cls(bases, block_diag(*(basis.components[0] for basis in bases), np.eye(2)))

    def groups(self, X: np.ndarray, problem: Problem) -> Groups:
        """Weights, unequal noise and clusters all make a score noisier than its Gram matrix says.

        Clusters do so as far as the column is constant within them (Moulton's factor).
        """
        sizes = np.array([len(basis.components[1]) for basis in self.bases], np.intp)
        plain = problem.loss * problem.precision.sum()
        inflation = np.full(len(sizes), max(problem.pull @ problem.pull / plain, 1e-6))
        if problem.cluster is not None:
            excess = np.maximum(problem.variance_of_sum(problem.pull) / plain - inflation, 0)
            inflation += excess * [_between(basis, X, problem.cluster) for basis in self.bases]
        roughness = np.concatenate([np.empty(0), *(basis.components[1] for basis in self.bases)])
        return Groups(np.cumsum(sizes) - sizes, roughness, np.repeat(inflation, sizes))

    def model(self, coefficients: np.ndarray, moments: np.ndarray) -> Ensemble:
        raw = self.transform[:-2, :-2] @ coefficients
        parts = np.split(raw, np.cumsum([basis.width for basis in self.bases])[:-1])
        curves = [
            (basis.column, basis.curve(part)) for basis, part in zip(self.bases, parts) if part.any()
        ]
        constant = (moments[-2, -1] - moments[-2, :-2] @ coefficients) / moments[-2, -2]
        return Ensemble(float(constant), Trend.of(curves))


def _chunks(
    bases: list[Basis], X: np.ndarray, rows: np.ndarray, length: int, extra: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Runs of rows with their (raw features + extra, rows) array."""
    ends = np.cumsum([basis.width for basis in bases])
    columns = np.array([basis.column for basis in bases])
    for begin in range(0, len(rows), ROWS_PER_CHUNK * length):
        chunk = rows[begin : begin + ROWS_PER_CHUNK * length]
        features = np.empty((ends[-1] + extra, len(chunk)))
        for basis, end, x in zip(bases, ends, X[chunk, columns[:, None]]):
            basis.features(x, features[end - basis.width : end])
        yield chunk, features


def _equations(moments: np.ndarray, n_rows: int) -> Equations:
    centred = moments - np.outer(moments[-2], moments[-2]) / moments[-2, -2]
    squares = max(centred[-1, -1], NEGLIGIBLE * n_rows)
    return Equations(centred[:-2, :-2], centred[:-2, -1], squares, n_rows)


def _between(basis: Basis, X: np.ndarray, cluster: np.ndarray) -> float:
    """The share of the variance of a column's first component that lies between clusters."""
    curve = basis.curve(basis.components[0][:, 0])
    x = Trend.of([(basis.column, curve)]).predict(X, 1)[:, 0]
    x -= x.mean()
    return float((np.bincount(cluster, x) ** 2 / np.bincount(cluster)).sum() / (x @ x + NEGLIGIBLE))
