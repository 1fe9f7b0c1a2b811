"""A treatment with two or more arms.

The first term is for any treatment. With several, each arm has a term for its departure from
that, so that arms which are alike share their rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hterf._causal.adjustment import Adjustment
from hterf._causal.overlap import LEAST_UNEXPLAINED, extrapolation, lacking_levels, lacks_arm
from hterf._causal.propensity import fit_propensity, sharpened
from hterf._causal.scores import OutcomeScores, Scores
from hterf._causal.study import Study, Treatment
from hterf._input.sample import Sample
from hterf._learner.learner import Learner
from hterf._learner.pooling import pooled
from hterf._learner.problem import Problem

NEVER = 1e-12  # stands for a given propensity of 0


@dataclass(frozen=True, eq=False)
class Arms(Treatment):
    propensity: np.ndarray  # (n, K)

    @classmethod
    def fit(cls, learner: Learner, sample: Sample, model: Any = None) -> Self:
        return cls.of(sample, fit_propensity(learner, model))

    @classmethod
    def of(cls, sample: Sample, propensity: np.ndarray, **more: Any) -> Self:
        by_arm = _terms(propensity.shape[1])
        own = by_arm[sample.arm]
        terms = own - np.average(own, axis=0, weights=sample.weight)
        return cls(sample, terms, own - propensity @ by_arm, by_arm[1:].T, propensity, **more)

    def adjusted(self, adjustment: Adjustment) -> Self:
        """Fixed effects inform a fitted propensity too, or a store without one arm would pass."""
        sample, chances = self.sample, self.propensity
        if sample.propensity is None:
            for block in adjustment.fixed_effects:
                chances = sharpened(sample, chances, block)
        return Treatment.adjusted(replace(self, propensity=chances), adjustment)

    @property
    def effect_factors(self) -> np.ndarray:
        return self.factors[:, -self.loadings.shape[1] :]

    def side(self, term: int) -> np.ndarray:
        return self.terms[:, term] > 0

    def multiples(self, term: int) -> tuple[float, ...]:
        return -self.terms[:, term].min(), -self.terms[:, term].max()

    def doubt(self, term: int, effect: np.ndarray) -> np.ndarray:
        lacking = self._lacking
        return extrapolation(lacking[term] if len(lacking) > 2 else lacking[0] | lacking[1], effect)

    def information(self, term: int) -> np.ndarray:
        chance = self.propensity[:, term]  # for any treatment, that of none serves as well
        return chance * (1 - chance)

    def pooling(self, study: Study) -> np.ndarray:
        shifts, weight = np.zeros(self.terms.shape[1]), self.sample.weight
        if len(shifts) > 1:
            means = np.average(study.effects[:, 1:], axis=0, weights=weight)
            arms = (
                Problem(study.residual, f, weight, self._cluster) for f in self.effect_factors.T
            )
            variances = np.array([arm.variance_of_mean for arm in arms])
            shares = np.bincount(self.sample.arm, weight)[1:] / weight.sum()
            # Against the other rows a mean is noisier, by 1 / (1 - share), than on its own.
            shifts[1:] = pooled(means, variances * (1 - shares) + study.bias**2) - means
        return shifts

    def levels(self) -> tuple[np.ndarray, None]:
        by_arm = _terms(self.propensity.shape[1])
        return by_arm + (self.terms[0] - by_arm[self.sample.arm[0]]), None

    def scores(self, study: Study, arm: int, versus: int) -> Scores:
        sample, chances = self.sample, self.propensity[:, [versus, arm]]
        side = (sample.arm == arm).view(np.int8) - (sample.arm == versus)
        chances = np.maximum(chances, NEVER)
        share = chances[:, 1] / chances.sum(axis=1)  # the propensity among the two arms' rows
        factor, variance = ((side > 0) - share) * (side != 0), chances[:, 0] * share
        levels = self.levels()[0]
        return Scores(
            weight=sample.weight,
            cluster=self._cluster,
            residual=study.residual,
            effect=study.effects @ (levels[arm] - levels[versus]),
            bias=study.bias,
            factor=self.adjustment.among(side != 0, factor),
            variance=variance,
            representer=factor / variance,
            retained=self._retained,
            side=side,
            lacks_treated=self._lacking[arm],
            lacks_control=self._lacking[versus],
            chances=chances,
            control_outcome=study.baseline + study.effects @ levels[versus],
            outcome_gap=self.outcome_gap,
        )

    def outcome_scores(self, study: Study, doses: Sequence[float] | None) -> OutcomeScores:
        sample = self.sample
        representers = self._flags / np.maximum(self.propensity, NEVER)
        representers /= np.average(representers, axis=0, weights=sample.weight)
        representers /= np.reshape(self._retained, (-1, 1))
        return OutcomeScores(
            weight=sample.weight,
            cluster=self._cluster,
            residual=study.residual,
            bias=study.bias,
            labels=sample.treatments,
            outcomes=study.baseline[:, None] + study.effects @ self.levels()[0].T,
            representers=representers,
            available=~self._lacking.T.copy(),
        )

    @property
    def _flags(self) -> np.ndarray:
        """(n, K) bool, set in each row's own arm."""
        return self.sample.arm[:, None] == np.arange(len(self.sample.treatments))

    @cached_property
    def _retained(self) -> np.ndarray | float:
        """(n,) the share of a row's effect that stays in its residual: 1 - 1 / k in a cell of k.

        All are scaled to what the rows show, since cells that lack an arm keep nothing.
        """
        if not self.adjustment.blocks:
            return 1.0
        share = np.ones(len(self.terms))
        for block in self.adjustment.fixed_effects:
            share *= 1 - 1 / np.maximum(np.bincount(block.cell), 2)[block.cell]
        weighted = self.sample.weight[:, None] * self._flags / np.maximum(self.propensity, NEVER)
        by_arm = np.column_stack([-self.factors[:, 0], self.effect_factors])
        kept = np.vecdot(weighted, by_arm) @ (1 / share)
        whole = np.sum(weighted * (self._flags - self.propensity))
        return share * max(kept / whole, LEAST_UNEXPLAINED)

    @cached_property
    def _cluster(self) -> np.ndarray | None:
        """The residuals of a small cell sum to 0, so they are not independent."""
        given = self.sample.cluster
        return self.adjustment.held_out_together(self.sample) if given is None else given

    @cached_property
    def _lacking(self) -> np.ndarray:
        """(arms, n) bool: the rows that have no comparable row in each arm."""
        sample = self.sample
        lacking = np.array(
            [
                lacks_arm(np.maximum(chance, NEVER), sample.arm == arm, sample.cluster)
                for arm, chance in enumerate(self.propensity.T)
            ]
        )
        if sample.propensity is None:
            lacking |= lacking_levels(sample)
        return lacking


def _terms(n_arms: int) -> np.ndarray:
    """(arms, terms) the value of each term in each arm."""
    indicators = np.eye(n_arms)[:, 1:]
    return indicators if n_arms == 2 else np.column_stack([indicators.sum(axis=1), indicators])
