"""The test of a constant effect: along a model's ranking, along each column, and along all.

Only the first depends on a split of the rows. Each weights the rows by their precision, which
leaves a constant effect constant.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, ndtr

from hterf._causal.scores import Scores
from hterf._forest.targets import Scale
from hterf._inference.binning import Binned, binned
from hterf._inference.estimates import Codes, Floats, cluster_totals
from hterf._inference.ranking import heterogeneity_p_value, less_constant_effect, rank_folds
from hterf._input.sample import Sample
from hterf._input.schema import Schema
from hterf._learner.learner import Learner
from hterf._learner.mean import fit_mean

LEAST_NOISE = 1 / 3  # of the mean, so that a row wrongly thought quiet cannot outweigh the rest


def noise_scale(learner: Learner, residual: Floats) -> Floats:
    """(rows,) the mean size of the residual, relative to that of all, fitted without the row."""
    size = np.abs(residual)
    scale = Scale.of(size, learner.sample.weight)
    fitted = fit_mean(learner, learner.problem(scale.standardise(size)), rough=True).fit.held_out
    return np.maximum(1 + fitted * scale.unit / (scale.center or 1), LEAST_NOISE)


def cross_fitted_p_value(
    scores: Scores, priority: Floats, fold: Codes, sample: Sample, noise: Floats
) -> float:
    """For a priority that was fitted to each row's other folds."""
    rows = scores.matched
    scores = replace(scores, factor=scores.factor / noise, residual=scores.residual / noise)
    scores, priority = scores.take(rows), priority[rows]
    folds = rank_folds(scores, priority, fold[rows])
    rises = heterogeneity_p_value(scores, priority, folds, noise=1)  # as it is under the null
    return combined([rises, *columns_p_values(scores, sample.X[rows], sample.schema)])


def combined(p_values: Iterable[float]) -> float:
    """Simes's p-value against the hypothesis that all the nulls hold."""
    ordered = np.sort(list(p_values))
    return float(np.min(ordered * len(ordered) / np.arange(1, len(ordered) + 1), initial=1))


def columns_p_values(scores: Scores, X: Floats, schema: Schema) -> tuple[float, float]:
    """Score tests of the R-loss at the best constant: of any one column, and of all the slopes."""
    lever = scores.weight * scores.factor
    gradient, hessian = lever * less_constant_effect(scores, slice(None)), lever * scores.factor
    pooled = lever**2 * (gradient @ gradient) / (lever @ lever)

    def terms(direction: Floats) -> Floats:
        """By cluster. Their sum is the z of the effect's slope along the direction."""
        direction = direction - np.average(direction, weights=hessian)
        totals = cluster_totals(direction * gradient, scores.cluster)
        # With rare events or heavy tails each variance is too small in one tail, but never both.
        variance = scores.inflation * max(totals @ totals, direction**2 @ pooled)
        return totals / (variance**0.5 or 1)

    statistics, by_column, slopes = np.column_stack([np.ones(len(X)), gradient]), [], []
    for j, described in enumerate(schema.columns):
        column = binned(j, described, X[:, j].copy(), statistics)
        if len(column.path):
            tests = [terms(by_bin[column.bins]) for by_bin in _directions(column)]
            by_column.append(combined(2 * ndtr(-abs(each.sum())) for each in tests))
            slopes += tests[: column.ordered or len(tests) == 1]
    return combined(by_column), _sum_of_squares_p_value(np.array(slopes)) if slopes else 1.0


def _sum_of_squares_p_value(terms: Floats) -> float:
    """For the z's that are the sums of (tests, clusters) terms, by Satterthwaite's chi-square."""
    gram = terms @ terms.T if len(terms) < len(terms.T) else terms.T @ terms  # of equal norm
    squared_correlations = np.square(gram).sum() - np.square(np.vecdot(terms, terms)).sum()
    scale = 1 + squared_correlations / len(terms)
    return float(chdtrc(len(terms) / scale, np.square(terms.sum(axis=1)).sum() / scale))


def _directions(column: Binned) -> Iterator[Floats]:
    """By bin: each label against the rest; or a slope in the ranks, a bend, and being missing."""
    counts, missing = np.bincount(column.bins), np.isnan(column.ends)
    if not column.ordered or len(counts) == 2:
        yield from np.eye(len(counts))[: len(counts) - (len(counts) == 2)]
        return
    counts = counts * ~missing
    rank = (np.cumsum(counts) - counts / 2) / counts.sum() - 0.5
    for power in (1, 2)[: np.count_nonzero(counts) - 1]:
        yield np.where(missing, np.average(rank**power, weights=counts), rank**power)
    if missing.any():
        yield missing * 1.0
