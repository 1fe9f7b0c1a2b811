"""A treatment that is a number. Its first term is a line; any others are its bend."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hterf._causal.dose_basis import LEAST_CURVES, MASS, Bend, DoseBasis
from hterf._causal.dose_spread import DoseSpread
from hterf._causal.overlap import extrapolation, lacks_arm
from hterf._causal.scores import OutcomeScores, Scores
from hterf._causal.study import Center, Study, Treatment
from hterf._forest.targets import Scale, check_span
from hterf._input.sample import Sample
from hterf._learner.effect import SURE_Z
from hterf._learner.learner import Learner
from hterf._learner.logistic import fit_probability
from hterf._learner.mean import fit_mean, fit_regression
from hterf._learner.problem import Fit, Problem, kept_share
from hterf._scoring.forest import Cells
from hterf._scoring.outcomes import offsets_at

# X decides a dose if it leaves less of its variance: a fit of an exact rule can leave as much.
LEAST_UNEXPLAINED = 0.03
RARE = 0.001  # the share of the rows, at each end, whose departures from their mean dose are luck


class Mass(NamedTuple):
    """The commonest dose, if many rows have it. To get it is an arm, and so is not to."""

    dose: float
    chance: np.ndarray  # (n,) given x

    @classmethod
    def find(cls, learner: Learner, dose: np.ndarray) -> Mass | None:
        values, counts = np.unique(dose, return_counts=True)
        if counts.max() < MASS * len(dose):
            return None
        commonest = values[counts.argmax()]
        return cls(commonest, 1 - fit_probability(learner, dose != commonest))


@dataclass(frozen=True, eq=False)
class Dose(Treatment):
    """Terms are in standard deviations of the dose."""

    scale: Scale
    mean: Fit  # of the standardised dose given x
    spread: DoseSpread  # about that mean
    mass: Mass | None
    bend: Bend | None = None  # the later terms

    @classmethod
    def fit(cls, learner: Learner, sample: Sample) -> Self:
        assert sample.dose is not None
        check_span(sample.dose, f"The {sample.assigned}")
        scale = Scale.of(sample.dose, sample.weight)
        dose = scale.standardise(sample.dose)
        mean, trend = fit_mean(learner, learner.problem(dose))
        learner.trends.assigning.update(trend.columns)
        spread = DoseSpread.fit(learner, dose - mean.held_out)
        terms, loadings = dose[:, None], np.array([[1 / scale.unit]])
        factors, mass = terms - mean.held_out[:, None], Mass.find(learner, sample.dose)
        return cls(sample, terms, factors, loadings, scale, mean, spread, mass)

    def __post_init__(self) -> None:
        unexplained = np.average(self.factors[:, 0] ** 2, weights=self.sample.weight)
        if unexplained < LEAST_UNEXPLAINED:
            raise ValueError(
                f"The columns of X all but decide the {self.sample.assigned}: they explain "
                f"{1 - unexplained:.1%} of its variance, so no rows that are alike differ in it. "
                "If a column records it or follows from it, drop that column. Otherwise these "
                "data cannot show the effect."
            )

    def recentered(self, center: Center) -> Self:
        return replace(self, factors=np.column_stack([*map(center, self.terms.T, self.factors.T)]))

    def bent(self, learner: Learner, line: Study) -> Self | None:
        """With terms for what the response does beyond a line, if it does more than chance."""
        bend = self.basis.beyond_slopes().bend(
            learner, line.residual, line.bias * self.factors.std()
        )
        if bend is None:
            return None
        curves = [np.interp(self.terms[:, 0], self._grid, each) for each in bend.heights.T]
        means = [fit_regression(learner, each).held_out for each in curves]
        terms = np.column_stack([self.terms[:, 0], *curves])
        factors = terms - np.column_stack([self.mean.held_out, *means])
        # The part that follows earlier terms is left to them, and the rest has variance 1.
        root = np.linalg.cholesky(factors.T * self.sample.weight @ factors / len(terms))
        turn = np.linalg.inv(root).T
        turn[0, 0] = 1
        bend = bend._replace(heights=np.column_stack([self._grid, bend.heights]) @ turn[:, 1:])
        loadings = np.zeros((len(turn), 1))  # the slope is the line's, which is fitted alone
        return replace(
            self, terms=terms @ turn, factors=factors @ turn, loadings=loadings, bend=bend
        )

    @cached_property
    def variance(self) -> np.ndarray:
        """(n,) of the first factor, given x."""
        return self.spread.variance(self.spread.size.held_out)

    @property
    def _departures(self) -> np.ndarray:
        return self.terms[:, 0] - self.mean.held_out

    @cached_property
    def unvaried(self) -> np.ndarray:
        """(n,) bool: all comparable rows get one dose, so they show no slope."""
        fixed = self.variance <= self.spread.fixed
        if self.mass is None:
            return fixed
        varied = self._doses != self.mass.dose
        return fixed | lacks_arm(1 - self.mass.chance, varied, self.sample.cluster)

    @cached_property
    def basis(self) -> DoseBasis:
        return DoseBasis.of(self.sample, self.scale, self.mean.held_out)

    @property
    def _doses(self) -> np.ndarray:
        assert self.sample.dose is not None
        return self.sample.dose

    @property
    def _grid(self) -> np.ndarray:
        return self.scale.standardise(self.basis.doses)

    def multiples(self, term: int) -> tuple[float, ...]:
        has_none = term == 0 and self._doses.min() <= 0 <= self._doses.max()
        return (self.scale.center / self.scale.unit,) if has_none else ()

    def doubt(self, term: int, effect: np.ndarray) -> np.ndarray:
        return extrapolation(self.unvaried, effect)

    def information(self, term: int) -> np.ndarray:
        return self.variance

    def levels(self) -> tuple[np.ndarray, np.ndarray]:
        columns = [self._grid] + ([self.bend.heights] if self.bend else [])
        return np.column_stack(columns), self.basis.doses

    def scores(self, study: Study, arm: int, versus: int) -> Scores:
        factor, unit = self.factors[:, 0], self.scale.unit
        return Scores(
            weight=self.sample.weight,
            cluster=self.sample.cluster,
            residual=study.residual,
            inflation=self.adjustment.inflation,
            bias=study.bias / unit,
            effect=study.effects[:, 0] / unit,
            factor=factor * unit,
            variance=self.variance * unit**2,
            representer=self.adjustment.residual(factor / self.variance) / unit,
            side=np.where(factor > 0, 1, -1).astype(np.int8),
            outcome_gap=self.outcome_gap,
            lacks_treated=self.unvaried,
            lacks_control=np.zeros(len(factor), bool),
        )

    def outcome_scores(self, study: Study, doses: Sequence[float] | None) -> OutcomeScores:
        terms, knots = self.levels()
        at_doses = offsets_at(terms, knots, doses).T
        wanted = np.atleast_1d(np.asarray(doses, float))
        below, above, share = self.gaps(wanted)
        steps = offsets_at(terms, knots, above) - offsets_at(terms, knots, below)
        steps = steps @ np.average(study.effects, axis=0, weights=self.sample.weight)
        may_get = ~self.unvaried[:, None] | np.equal.outer(self._doses, wanted)
        tilts = [1 / np.maximum(1 - self.mass.chance, MASS)] if self.mass else []
        tilts += [self.mean.held_out, self.mean.held_out**2]
        representers = self.basis.representers(wanted, self.n_curves, tilts)
        available = may_get & (self._beyond(self.mean.held_out, self.variance, at_doses[0]) == 0)
        if self.mass and (at_mass := wanted == self.mass.dose).any():  # there it is an arm
            given, chance = self._doses == self.mass.dose, self.mass.chance
            inverse = given / chance / np.average(given / chance, weights=self.sample.weight)
            representers[:, at_mass] = inverse[:, None]
            available[:, at_mass] = ~lacks_arm(chance, given, self.sample.cluster)[:, None]
        return OutcomeScores(
            weight=self.sample.weight,
            cluster=self.sample.cluster,
            residual=study.residual,
            inflation=self.adjustment.inflation,
            bias=study.bias,
            labels=tuple(np.atleast_1d(np.asarray(doses)).tolist()),
            outcomes=study.baseline[:, None] + study.effects @ at_doses,
            representers=representers,
            available=available,
            interpolation_errors=tuple(share * steps**2 + self.misfit(study, wanted) ** 2),
        )

    def gaps(self, doses: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nearest doses that rows got, below and above each dose, and t (1 - t).

        The response may make its whole step anywhere between those two. At a share t of the way,
        the mean squared error of a line is then t (1 - t) times the square of that step.
        """
        given = np.unique(self._doses)
        place = np.interp(np.atleast_1d(doses).astype(float), given, np.arange(len(given)))
        below, above = (given[end(place).astype(np.intp)] for end in (np.floor, np.ceil))
        return below, above, place % 1 * (1 - place % 1)

    def beyond(self, X: np.ndarray, doses: Sequence[float]) -> np.ndarray:
        """(rows, doses) how far each dose lies beyond those that such encoded rows get."""
        cells = Cells.of(X, self.sample.schema.n_levels)
        mean, size = (fit.model().predict(cells, None) for fit in (self.mean, self.spread.size))
        wanted = self.scale.standardise(np.array(doses, float))
        return self._beyond(mean, self.spread.variance(size), wanted)

    def _beyond(self, mean: np.ndarray, variance: np.ndarray, doses: np.ndarray) -> np.ndarray:
        least, most = np.quantile(self._departures / np.sqrt(self.variance), [RARE, 1 - RARE])
        deviation = np.sqrt(variance)[:, None]
        z = (doses - mean[:, None]) / deviation
        slack = 1 / 2  # the mean is itself an estimate
        return deviation * np.maximum(np.maximum(least - z, z - most) - slack, 0)

    @property
    def n_curves(self) -> int:
        """The smoothest ones, that the response's error lies in. A faint bend does not pass."""
        return self.bend.n_curves if self.bend else LEAST_CURVES

    def faint_bends(self, doses: Sequence[float]) -> np.ndarray:
        """(doses, k) the largest bends that could have escaped notice, for noise of size 1."""
        heights = self.basis.at(np.array(doses, float))[:, 1 : max(self.n_curves - 1, 2)]
        return heights * SURE_Z / np.sqrt(len(self.terms))

    def misfit(self, study: Study, doses: ArrayLike) -> np.ndarray:
        """(doses,) the sure part of the mean residual nearest to each: a curve blurs a step."""
        n_near, sizes = min(2 * math.isqrt(len(self.terms)), len(self.terms)), []
        for dose in np.atleast_1d(doses):
            distance = np.abs(self._doses - dose)
            near = distance <= np.partition(distance, n_near - 1)[n_near - 1]
            problem = Problem(study.residual, 1.0 * near, self.sample.weight, self.sample.cluster)
            mean, error = problem.slope(np.ones(len(near)))
            sizes.append(mean * kept_share(mean / error, SURE_Z))
        return np.array(sizes)
