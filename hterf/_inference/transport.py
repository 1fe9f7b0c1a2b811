"""The average effect in another population, of which only X is known.

With g the regression of the scores on x, and the odds of belonging to that population as weights:

    mean(g) over the population  +  weighted mean(score - g) over the training rows.

It is consistent if either g or the odds are, and if the effect at each x is the same in both.
"""

from copy import replace

import numpy as np

from hterf._causal.adjustment import stratifies
from hterf._causal.overlap import lacks_arm
from hterf._causal.scores import Scores, row_variance
from hterf._forest.grow import open_grower
from hterf._inference.averages import MAX_UNMATCHED_SHARE, average, estimate_of
from hterf._inference.estimates import (
    Estimate,
    Floats,
    NotEstimable,
    Statistic,
    jackknife_errors,
    weighted_mean,
)
from hterf._input.sample import Sample
from hterf._learner.learner import Learner
from hterf._learner.logistic import fit_probability
from hterf._learner.mean import fit_regression
from hterf._scoring.forest import Cells

FEWEST_ROWS = 50  # With fewer, no classifier can tell whether they lie outside the data.


class Population:
    """Encoded rows, and the weights that make the training rows resemble them."""

    def __init__(self, sample: Sample, X: Floats, seed: int, n_jobs: int | None) -> None:
        if len(X) < FEWEST_ROWS:
            raise ValueError(
                f"A population needs at least {FEWEST_ROWS} rows, but X has {len(X)}. For a few "
                "rows, use predict_interval."
            )
        if stratifies(sample):  # the clusters are a column of X, so the fits must see each
            sample = replace(sample, cluster=None)
        self._sample, self._seed, self._n_jobs = sample, seed, n_jobs
        self._cells = Cells.of(X, sample.schema.n_levels)
        both = _stacked(sample, X)
        new = np.arange(len(both.X)) >= len(sample.X)
        with open_grower(both, seed, n_jobs) as grower:
            chance = fit_probability(Learner(grower), new)
        self._odds = chance[~new] / (1 - chance[~new])
        self._is_outside = lacks_arm(1 - chance, ~new, None)[new]
        self._outside = float(self._is_outside.mean())
        if self._outside > MAX_UNMATCHED_SHARE:
            raise ValueError(
                f"Cannot carry the effect over: {self._outside:.0%} of X lies outside the data, "
                "with no comparable training row. Leave out those rows; a saved model's drift(X) "
                "shows which columns differ."
            )

    def average_effect(self, scores: Scores, level: float) -> Estimate:
        parts = [self._average(part) for part in scores.parts]
        return estimate_of(parts, level, scores.bound)

    def _average(self, scores: Scores) -> Statistic:
        held_out, fitted = self._regress(scores.values)
        tilted = replace(scores, weight=scores.weight * self._odds, effect=scores.effect - held_out)
        try:
            rest = average(tilted, "all")
        except NotEstimable:
            raise NotEstimable(
                "the arms overlap too little among the training rows that resemble X. Leave out "
                "the rows of X that have no comparable row in one arm"
            ) from None
        mean, shifts = weighted_mean(fitted, np.ones(len(fitted)), None)
        # An effect that is extreme at the edge of the data may go as far again beyond it.
        beyond = np.mean(np.abs(fitted - mean) * self._is_outside)
        # Right odds would give g the same mean in both. As far as they fall short, beyond chance,
        # nothing corrects g, which may then be wrong by as much again.
        matched, own_shifts = weighted_mean(held_out, tilted.weight, scores.cluster)
        by_chance = float(shifts @ shifts + own_shifts @ own_shifts)
        imbalance = max((mean - matched) ** 2 - by_chance, 0)
        unmatched = beyond**2 + self._outside**2 * row_variance(scores, scores.effect)
        return Statistic(
            mean + rest.value,
            np.concatenate([rest.errors, jackknife_errors(shifts, 1)]),
            rest.allowance + imbalance + unmatched,
            min(rest.degrees, len(fitted) - 1),
            rest.unmatched + self._outside,
        )

    def _regress(self, values: Floats) -> tuple[Floats, Floats]:
        """g at each training row, fitted without it, and at the population's rows."""
        with open_grower(self._sample, self._seed, self._n_jobs) as grower:
            fit = fit_regression(Learner(grower), values)
        return fit.held_out, fit.model().predict(self._cells, self._n_jobs)


def _stacked(sample: Sample, X: Floats) -> Sample:
    """The training rows, and after them those of X."""
    n_rows = len(sample.X)
    both = sample.take(np.arange(n_rows + len(X)) % n_rows)
    cluster = sample.cluster
    if cluster is not None:
        cluster = _clusters(sample.X, cluster, X)
    weight = np.append(sample.weight, np.ones(len(X)))
    X = np.vstack([sample.X, X])
    for column in np.flatnonzero(sample.schema.n_levels == 0):
        old, new = X[:n_rows, column], X[n_rows:, column]
        _round_like(old, new)
        _round_like(new, old)
    return replace(both, X=X, weight=weight, cluster=cluster)


def _clusters(old: Floats, cluster: np.ndarray, new: Floats) -> np.ndarray:
    """Of both. Columns that tell the clusters apart would otherwise tell old rows from new."""
    first = np.unique(cluster, return_index=True)[1]
    both = np.nan_to_num(np.vstack([old, new]))
    shared = (both[: len(old)] == both[first][cluster]).all(axis=0)
    if shared.any():
        _, keys = np.unique(both[:, shared], axis=0, return_inverse=True)
        if 2 * len(np.unique(keys[first])) > len(first):
            return keys
    return np.append(cluster, len(first) + np.arange(len(new)))


def _round_like(fine: Floats, coarse: Floats) -> None:
    """In place, if only `coarse` is rounded. Its digits would tell the two populations apart."""
    grid = np.unique(coarse[np.isfinite(coarse)])
    values = np.unique(fine[np.isfinite(fine)])
    if not (2 < len(grid) < len(coarse) / 2 and len(values) > len(fine) / 2):
        return
    reach = np.median(np.diff(grid)) / 2
    if reach < values.std():  # or else the grid's points are far apart, and not merely rounded
        nearest = grid[np.searchsorted(grid[:-1] + np.diff(grid) / 2, fine)]
        np.copyto(fine, nearest, where=np.abs(fine - nearest) <= reach)
