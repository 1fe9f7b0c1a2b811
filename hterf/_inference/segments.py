"""A shallow tree of who benefits: chosen on one half of the rows, measured on the other."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hterf._causal.scores import Scores
from hterf._forest.grow import Grower, Limits, Plan, open_grower
from hterf._forest.sampling import Subsampling, assign_folds
from hterf._forest.targets import Scale, mean_target
from hterf._inference.averages import average_effect
from hterf._inference.estimates import Codes, Floats, estimating
from hterf._inference.ranking import heterogeneity_p_value, rank_folds
from hterf._inference.rules import Rule, describe, rule_between
from hterf._inference.tables import Estimates, Table, left_out
from hterf._input.arguments import count, share
from hterf._input.sample import Sample
from hterf._learner.problem import Problem
from hterf._learner.sketch import sketch_effect

MIN_GAIN = 0.05  # A split must explain this share of the variance of the fitted effects.
MIN_UNITS_PER_ARM = 5  # Held-out rows, or clusters, of each arm in a segment.


@dataclass(frozen=True)
class _Segment:
    rules: tuple[Rule, ...]
    score: float  # its mean fitted effect, in the half that chooses the rules
    rows: Codes  # in the half that measures effects


class Segments(Estimates):
    """A mapping from each segment's rule to its held-out effect, best segment first.

    The order comes from the half of the data that chose the rules, so the first segment's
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
        evidence: Scores,
        max_depth: int,
        min_share: float,
        level: float,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        max_depth = count(max_depth, "max_depth")
        share(min_share, "min_share", up_to_one=False)
        share(level, "level", up_to_one=False)
        half = assign_folds(sample, 2, seed) == 0
        segments = [_Segment((), 0.0, np.flatnonzero(~half & evidence.matched))]
        if _measurable(evidence, segments[0].rows):
            with open_grower(sample.take(half), seed, n_jobs) as grower:
                fitted = _fit_half(grower, evidence.take(half))
                limits = Limits(math.ceil(min_share * len(fitted)), max_depth=max_depth)
                segments = _divide(segments[0], sample, evidence, grower, fitted, limits)
        segments.sort(key=lambda segment: -segment.score)

        with estimating("the segments' effects", "More rows or clusters are needed."):
            estimates = {
                describe(s.rules, sample.schema): average_effect(
                    evidence.take(s.rows), "all", level
                )
                for s in segments
            }
            held_out = evidence.take(np.concatenate([s.rows for s in segments]))
            scores = np.concatenate([np.full(len(s.rows), s.score) for s in segments])
            folds = rank_folds(held_out, scores, np.zeros(len(scores), np.intp))
            self.p_value = heterogeneity_p_value(held_out, scores, folds)
        super().__init__("segment", estimates)
        self.shares = np.array([evidence.weight[s.rows].sum() for s in segments])
        self.shares /= self.shares.sum()
        self.unmatched_share = evidence.take(~half).unmatched_share
        self._rules = [segment.rules for segment in segments]
        self._schema, self._level, self._n_rows = sample.schema, level, len(scores)

    def assign(self, X: Any) -> Codes:
        """Return each row's segment, as its position in this mapping."""
        encoded = self._schema.encode(X)
        positions = np.zeros(len(encoded), np.intp)
        for position, rules in enumerate(self._rules):
            positions[np.all([rule.holds(encoded) for rule in rules], axis=0)] = position
        return positions

    def _blocks(self) -> list[str | Table]:
        if len(self) == 1:
            verdict = "No segments were found."
        elif self.p_value < 1 - self._level:
            verdict = f"The segments' effects differ (p = {self.p_value:.2g})."
        else:
            verdict = f"No evidence that the segments' effects differ (p = {self.p_value:.2g})."
        return [
            f"{verdict} Measured on {self._n_rows:,} rows that did not choose the rules."
            + left_out(self.unmatched_share),
            self._table().with_column("share", map("{:.0%}".format, self.shares)),
        ]


def _fit_half(grower: Grower, evidence: Scores) -> Floats:
    """The effect as the choosing half alone shows it, with mean 0 and variance 1 or 0.

    The estimator's own effect has seen every outcome, so it cannot choose. Its centering can: an
    error in m reaches the R-loss only through its product with w - e, whose mean is 0.
    """
    half = grower.sample
    outcome = evidence.centered_outcome / (Scale.of(half.y, half.weight).unit or np.inf)
    problem = Problem(outcome, evidence.factor, half.weight, half.cluster, half.treated)
    fitted = sketch_effect(grower, problem)
    return Scale.of(fitted, half.weight).standardise(fitted)


def _divide(
    root: _Segment,
    sample: Sample,
    evidence: Scores,
    grower: Grower,
    fitted: Floats,
    limits: Limits,
) -> list[_Segment]:
    """Summarise the grower's fitted effects by one regression tree, and return its leaves."""
    half = grower.sample
    tree = grower.grow(mean_target(fitted, half.weight), Plan(1, Subsampling(1, None), limits))
    feature, jump, mean = tree.forest.feature, tree.forest.jump, tree.forest.value[:, 0]
    leaf = tree.forest.leaves(grower.columns.cells, 0, 1)[:, 0]

    def under(node: int) -> list[int]:
        left = node + jump[node]
        return under(left) + under(left + 1) if jump[node] else [node]

    def leaves(segment: _Segment, node: int) -> list[_Segment]:
        if not jump[node]:
            return [segment]
        children = node + jump[node] + np.arange(2)
        sides = [np.isin(leaf, under(child)) for child in children]
        shares = np.dot(sides, half.weight) / half.weight.sum()
        if shares @ (mean[children] - mean[node]) ** 2 <= MIN_GAIN:
            return [segment]
        column = int(feature[node])
        rule = rule_between(sample.schema, column, *(half.X[side, column] for side in sides))
        inside = rule.holds(sample.X)[segment.rows]
        parts = [
            _Segment((*segment.rules, rule), mean[children[0]], segment.rows[inside]),
            _Segment((*segment.rules, rule.opposite()), mean[children[1]], segment.rows[~inside]),
        ]
        if not all(_measurable(evidence, part.rows) for part in parts):
            return [segment]
        return leaves(parts[0], children[0]) + leaves(parts[1], children[1])

    return leaves(root, 0)


def _measurable(evidence: Scores, rows: Codes) -> bool:
    """Whether the held-out rows hold enough of each arm. Their outcomes play no part."""
    treated = evidence.side[rows] > 0
    arms = rows[treated], rows[~treated]
    if evidence.cluster is not None:
        arms = np.unique(evidence.cluster[arms[0]]), np.unique(evidence.cluster[arms[1]])
    return min(map(len, arms)) >= MIN_UNITS_PER_ARM
