"""A treatment that is a number. Its first term is a line; a second, if needed, is the bend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hterf._causal.dose_basis import MASS, Bend, DoseBasis
from hterf._causal.overlap import lacks_arm
from hterf._causal.scores import OutcomeScores, Scores
from hterf._causal.study import Study, Treatment
from hterf._forest.targets import Scale
from hterf._input.sample import Sample
from hterf._learner.learner import Learner
from hterf._learner.logistic import fit_probability
from hterf._learner.mean import fit_regression
from hterf._learner.problem import Fit
from hterf._scoring.forest import Cells
from hterf._scoring.outcomes import offsets_at

# X decides a dose if it leaves less of its variance: a fit of an exact rule can leave as much.
LEAST_UNEXPLAINED = 0.03
LEAST_VARIANCE = 0.2  # given x, over its mean: an average divides by it
RARE = 0.001  # the share of the rows, at each end, whose departures from their mean dose are luck


@dataclass(frozen=True, eq=False)
class Dose(Treatment):
    """Terms are in standard deviations of the dose."""

    scale: Scale
    mean: Fit  # of the standardised dose given x
    variance: np.ndarray  # (n,) of the first factor, given x
    unvaried: np.ndarray  # (n,) bool: all comparable rows get one dose, so they show no slope
    bend: Bend | None = None  # the second term

    @classmethod
    def fit(cls, learner: Learner, sample: Sample) -> Self:
        assert sample.dose is not None
        scale = Scale.of(sample.dose, sample.weight)
        dose = scale.standardise(sample.dose)
        mean = fit_regression(learner, dose)
        squares = (dose - mean.held_out) ** 2
        least = LEAST_VARIANCE * np.average(squares, weights=sample.weight)
        variance = np.maximum(fit_regression(learner, squares, rough=True).held_out, least)
        terms, loadings = dose[:, None], np.array([[1 / scale.unit]])
        factors, unvaried = terms - mean.held_out[:, None], _unvaried(learner, dose)
        return cls(sample, terms, factors, loadings, scale, mean, variance, unvaried)

    def __post_init__(self) -> None:
        unexplained = np.average(self.factors[:, 0] ** 2, weights=self.sample.weight)
        if unexplained < LEAST_UNEXPLAINED:
            raise ValueError(
                f"The columns of X all but decide the {self.sample.assigned}: they explain "
                f"{1 - unexplained:.1%} of its variance, so no rows that are alike differ in it. "
                "If a column records it or follows from it, drop that column. Otherwise these "
                "data cannot show the effect."
            )

    def bent(self, learner: Learner, line: Study) -> Self | None:
        """With a term for what the response does beyond a line, if it does more than chance."""
        bend = self.basis.bend(line.residual)
        if bend is None:
            return None
        term = np.interp(self.terms[:, 0], self._grid, bend.heights)
        terms = np.column_stack([self.terms[:, 0], term])
        factors = terms - np.column_stack(
            [self.mean.held_out, fit_regression(learner, term).held_out]
        )
        # The part that follows the line is left to the first term, and the rest has variance 1.
        gram = factors.T * self.sample.weight @ factors / len(term)
        slope = gram[0, 1] / gram[0, 0]
        turn = np.array([[1, -slope], [0, 1]]) / [1, np.sqrt(gram[1, 1] - slope * gram[0, 1])]
        bend = bend._replace(heights=np.column_stack([self._grid, bend.heights]) @ turn[:, 1])
        loadings = np.zeros((2, 1))  # the slope is the line's, which is fitted alone
        return replace(
            self, terms=terms @ turn, factors=factors @ turn, loadings=loadings, bend=bend
        )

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

    def unmatched(self, term: int) -> np.ndarray:
        return self.unvaried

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
        n_curves = self.bend.n_curves if self.bend else 3  # a bend may be too faint to have passed
        return OutcomeScores(
            weight=self.sample.weight,
            cluster=self.sample.cluster,
            residual=study.residual,
            inflation=self.adjustment.inflation,
            labels=tuple(np.atleast_1d(np.asarray(doses)).tolist()),
            outcomes=study.baseline[:, None] + study.effects @ at_doses,
            representers=self.basis.representers(wanted, n_curves),
            available=may_get & (self._beyond(self.mean.held_out, at_doses[0]) == 0),
            interpolation_errors=tuple(share * steps**2),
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
        mean = self.mean.model().predict(Cells.of(X, self.sample.schema.n_levels), None)
        return self._beyond(mean, self.scale.standardise(np.array(doses, float)))

    def _beyond(self, mean: np.ndarray, doses: np.ndarray) -> np.ndarray:
        least, most = np.quantile(self.terms[:, 0] - self.mean.held_out, [RARE, 1 - RARE])
        departure = doses - mean[:, None]
        slack = np.sqrt(self.variance.mean()) / 2  # the mean is itself an estimate
        return np.maximum(np.maximum(least - departure, departure - most) - slack, 0)


def _unvaried(learner: Learner, dose: np.ndarray) -> np.ndarray:
    """To get any dose but the commonest is an arm, which some rows may lack."""
    values, counts = np.unique(dose, return_counts=True)
    if counts.max() < MASS * len(dose):
        return np.zeros(len(dose), bool)
    other = dose != values[counts.argmax()]
    return lacks_arm(fit_probability(learner, other), other, learner.sample.cluster)
