"""A shallow tree of who benefits: chosen on one half of the rows, measured on the other."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hterf._analysis.held_out import refit
from hterf._analysis.rules import Rule, best_rule, describe
from hterf._analysis.tables import Estimates, Table, left_out
from hterf._scoring.schema import Schema
from hterf._statistics.averages import Evidence, average_effect
from hterf._statistics.estimates import Codes, Floats, check_share, estimating
from hterf._statistics.ranking import heterogeneity_p_value, rank_folds
from hterf._training.sampling import assign_folds

MIN_GAIN = 0.05  # A split must explain this share of the variance of the fitted effects.
MIN_UNITS_PER_ARM = 5  # Held-out rows, or clusters, of each arm in a segment.


@dataclass(frozen=True)
class _Segment:
    rules: tuple[Rule, ...]
    choosing: Codes  # its rows in the half that chooses the rules
    measuring: Codes  # and in the half that measures effects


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

    def __init__(self, estimator: Any, max_depth: int, min_share: float, level: float) -> None:
        if not isinstance(max_depth, int | np.integer) or max_depth < 1:
            raise ValueError(f"max_depth must be a whole number, 1 or more; got {max_depth!r}.")
        check_share(min_share, "min_share")
        check_share(level, "level")
        evidence, sample = estimator._evidence(), estimator._sample
        half = assign_folds(sample, 2, estimator._seed) == 0
        # The fitted model has seen every outcome, so the rules come from a copy that has not.
        choosing = np.flatnonzero(half)
        fitted = np.zeros(len(half))
        fitted[half] = refit(estimator, sample, choosing)._predict_encoded(sample.X[half])
        root = _Segment((), choosing, np.flatnonzero(~half & evidence.matched))
        segments = _grow(root, sample.schema, sample.X, fitted, evidence, max_depth, min_share)

        weight = evidence.weight
        means = [np.average(fitted[s.choosing], weights=weight[s.choosing]) for s in segments]
        order = np.argsort(means)[::-1]
        segments = [segments[position] for position in order]
        with estimating("the segments' effects", "More rows or clusters are needed."):
            estimates = {
                describe(s.rules, sample.schema): average_effect(
                    evidence.take(s.measuring), "all", level
                )
                for s in segments
            }
            held_out = evidence.take(np.concatenate([s.measuring for s in segments]))
            scores = np.repeat(np.take(means, order), [len(s.measuring) for s in segments])
            folds = rank_folds(held_out, scores, np.zeros(len(scores), np.intp))
            self.p_value = heterogeneity_p_value(held_out, scores, folds)
        super().__init__("segment", estimates)
        self.shares = np.array([weight[s.measuring].sum() for s in segments])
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


def _grow(
    root: _Segment,
    schema: Schema,
    X: Floats,
    fitted: Floats,
    evidence: Evidence,
    max_depth: int,
    min_share: float,
) -> list[_Segment]:
    """Summarise the fitted effects by a regression tree, and return its leaves."""
    weight = evidence.weight
    if np.ptp(fitted[root.choosing]) == 0:
        return [root]
    fitted = fitted - np.average(fitted[root.choosing], weights=weight[root.choosing])
    min_gain = MIN_GAIN * float(weight[root.choosing] @ fitted[root.choosing] ** 2)
    min_weight = min_share * weight[root.choosing].sum()

    def leaves(segment: _Segment) -> list[_Segment]:
        rows = segment.choosing
        if len(segment.rules) == max_depth:
            return [segment]
        rule = best_rule(schema, X[rows], fitted[rows], weight[rows], min_weight, min_gain)
        if rule is None:
            return [segment]
        children = [
            _Segment(
                (*segment.rules, side),
                rows[side.holds(X)[rows]],
                segment.measuring[side.holds(X)[segment.measuring]],
            )
            for side in (rule, rule.opposite())
        ]
        if not all(_measurable(evidence, child.measuring) for child in children):
            return [segment]
        return [leaf for child in children for leaf in leaves(child)]

    return leaves(root)


def _measurable(evidence: Evidence, rows: Codes) -> bool:
    """Whether the held-out rows hold enough of each arm. Their outcomes play no part."""
    units = rows if evidence.cluster is None else evidence.cluster[rows]
    treated = evidence.treated[rows]
    return min(len(np.unique(units[arm])) for arm in (treated, ~treated)) >= MIN_UNITS_PER_ARM
