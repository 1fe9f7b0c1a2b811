"""A shallow tree of who benefits: chosen on some of the rows, measured on the others."""

from dataclasses import replace
from typing import Any

import numpy as np

from hterf._causal.scores import Scores
from hterf._causal.study import Study
from hterf._forest.sampling import N_FOLDS, assign_folds
from hterf._inference.averages import average_effect
from hterf._inference.estimates import Codes, Floats, Mask, cluster_totals, p_text
from hterf._inference.ranking import heterogeneity_p_value, less_constant_effect, rank_folds
from hterf._inference.tables import Block, Estimates, left_out
from hterf._inference.trees import TreeSearch
from hterf._input.sample import Sample
from hterf._scoring.rules import Rule, describe, locate, satisfying

MIN_UNITS_PER_ARM = 5  # held-out rows, or clusters, of each arm in a segment


class Segments(Estimates):
    """A mapping from each segment's rule to its held-out effect, best segment first.

    The order comes from the rows that chose the rules, so the first segment's
    estimate carries no winner's curse.

    Attributes
    ----------
    shares : ndarray of shape (n_segments,)
        Each segment's share of the held-out rows, by weight.
    p_value : float
        One-sided, against the hypothesis that held-out effects do not follow that order.
    unmatched_share : float
        The share of held-out rows left out, for having no comparable row in the other arm.
    """

    def __init__(
        self,
        sample: Sample,
        scores: Scores,
        max_depth: int,
        min_share: float,
        level: float,
        held: Mask,
        n_jobs: int | None,
    ) -> None:
        choosing, measuring = ~held & scores.matched, held & scores.matched
        X, held_out = sample.X[measuring], scores.take(measuring)
        rules: list[Rule] = [()]
        fitted = np.zeros(1)
        if _measurable(scores, choosing) and _measurable(scores, measuring):
            statistics, dispersion = _statistics(scores.take(choosing))
            # A split is kept if its z^2 passes 2 log(candidates), as the largest by chance would.
            search = TreeSearch(
                sample.schema,
                min_share * len(statistics),
                n_jobs,
                squared=True,
                price=2 * dispersion,
                greedy=True,
            )
            rules = _merged(search.leaves(sample.X[choosing], statistics, max_depth), X, held_out)
            leaf = locate(rules, sample.X[choosing])
            fitted = np.bincount(leaf, statistics[:, 1]) / np.bincount(leaf, statistics[:, 2])
        self._rules = [rules[k] for k in np.argsort(-fitted, kind="stable")]
        segment = locate(self._rules, X)
        estimates = {
            describe(rule, sample.schema): average_effect(held_out.take(segment == k), "all", level)
            for k, rule in enumerate(self._rules)
        }
        super().__init__("segment", estimates)
        order = -np.sort(-fitted)[segment]
        folds = rank_folds(held_out, order, np.zeros(len(X), np.intp))
        self.p_value = heterogeneity_p_value(held_out, order, folds)
        self.shares = np.bincount(segment, held_out.weight) / held_out.weight.sum()
        self.unmatched_share = scores.take(held).unmatched_share
        self._schema, self._level, self._n_rows = sample.schema, level, len(X)

    def assign(self, X: Any) -> Codes:
        """Return each row's segment, as its position in this mapping.

        A new label, or a gap in a column that had none, gets one too, though no rule names it.
        """
        return locate(self._rules, self._schema.encode(X))

    def _blocks(self) -> list[Block]:
        if len(self) == 1:
            verdict = "No segments were found."
        elif self.p_value < 1 - self._level:
            verdict = f"The segments' effects differ ({p_text(self.p_value)})."
        else:
            verdict = f"No evidence that the segments' effects differ ({p_text(self.p_value)})."
        return [
            f"{verdict} Measured on {self._n_rows:,} rows that did not choose the rules."
            + left_out(self.unmatched_share),
            self._table().with_column("share", map("{:.0%}".format, self.shares)),
        ]


def held_out_rows(study: Study, seed: int) -> Mask:
    """Two fifths: it takes more rows to find a group among many than to confirm one."""
    sample = study.treatment.sample
    cluster = study.treatment.adjustment.held_out_together(sample)
    return assign_folds(replace(sample, cluster=cluster), N_FOLDS, seed) >= 3


def _statistics(scores: Scores) -> tuple[Floats, float]:
    """Each row's count, gradient and hessian of the R-loss, and the variance for a unit hessian.

    The estimator's own effect has seen every outcome, so it cannot choose. Its centering can: an
    error in m reaches the R-loss only through its product with w - e, whose mean is 0.
    """
    gradient = scores.weight * scores.factor * less_constant_effect(scores, slice(None))
    hessian = scores.weight * scores.factor**2
    hessian += 1e-9 * hessian.mean()  # a leaf may hold only rows of other arms
    variance = max(each @ each for each in (gradient, cluster_totals(gradient, scores.cluster)))
    statistics = np.column_stack([np.ones(len(hessian)), gradient, hessian])
    return statistics, variance / hessian.sum()


def _merged(rules: list[Rule], X: Floats, held_out: Scores) -> list[Rule]:
    """Undo each split that leaves a side that cannot be measured."""
    for rule in rules:
        if not _measurable(held_out, satisfying(rule, X)):
            parent = rule[:-1]
            others = [other for other in rules if other[: len(parent)] != parent]
            return _merged([*others, parent], X, held_out)
    return rules


def _measurable(scores: Scores, rows: Mask) -> bool:
    """Whether the rows hold enough of each arm. Their outcomes play no part."""
    unit = np.arange(len(rows)) if scores.cluster is None else scores.cluster
    sides = (np.unique(unit[rows & (scores.side == side)]) for side in (1, -1))
    return min(map(len, sides)) >= MIN_UNITS_PER_ARM
