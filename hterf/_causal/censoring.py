"""A time that may be censored, as doubly robust pseudo-outcomes that any treatment can use.

Time is cut into bins. With h the event's hazard in a bin, K the chance of still being followed,
and dN whether the event came, the pseudo-outcome for outlasting that bin is

    S = S_before (1 - h) - (dN - h x exposure) / K.

Its mean given x and the arm is the true survival if either h or K is right. Without censoring it
is the indicator of survival itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit

from hterf._causal.arms import Arms
from hterf._causal.follow_up import check_follow_up
from hterf._causal.propensity import fit_propensity
from hterf._causal.scores import OutcomeScores, Scores
from hterf._causal.study import Study
from hterf._forest.targets import Scale
from hterf._input.sample import Sample
from hterf._learner.effect import fit_pilot
from hterf._learner.learner import Learner
from hterf._learner.logistic import deviance
from hterf._learner.mean import fit_mean

MOST_BINS = 24
LEAST_FOLLOWED = 0.02  # below this chance, the model of the event takes over from the weights
MOST_NEWTON_STEPS = 30
CONVERGED = 0.1  # a gain in deviance
RIDGE = 0.1


class Bin(NamedTuple):
    """One bin of time, for the rows that are still at risk when it starts."""

    start: float
    end: float
    rows: np.ndarray
    died: np.ndarray
    lost: np.ndarray
    # The share of the bin's events, and of its censorings, that each row could have met.
    exposed_to_event: np.ndarray
    exposed_to_loss: np.ndarray


@dataclass(frozen=True, eq=False)
class Hazard:
    """In each bin, a logistic regression on the arm and on two fitted risk scores."""

    scores: np.ndarray  # (n, 1 + arms) held out: over all arms, and the further risk in each
    coefficients: list[np.ndarray]  # by bin: the arms' intercepts, then the scores' slopes

    @classmethod
    def fit(cls, learner: Learner, sample: Sample, bins: list[Bin], of_event: bool) -> Self:
        seen = [
            (b.died, b.exposed_to_event) if of_event else (b.lost, b.exposed_to_loss) for b in bins
        ]
        n_arms, residual, rates = len(sample.treatments), np.zeros(len(sample.y)), []
        for each, (happened, exposure) in zip(bins, seen):
            arm, weight = sample.arm[each.rows], sample.weight[each.rows]
            count, exposed = (np.bincount(arm, weight * x, n_arms) for x in (happened, exposure))
            # One more row is imagined to stay, or a few who all leave would get endless weights.
            rates.append((count + 1e-9) / (exposed + 1))
            residual[each.rows] += happened - exposure * rates[-1][arm]  # a martingale's
        scores = _risk_scores(learner, sample, residual)
        features = np.column_stack([scores[:, 0], _of_arm(scores, sample.arm)])
        coefficients = [
            _logistic(
                sample.arm[each.rows],
                features[each.rows],
                happened,
                exposure * sample.weight[each.rows],
                rate,
            )
            for each, (happened, exposure), rate in zip(bins, seen, rates)
        ]
        return cls(scores, coefficients)

    def chance(self, number: int, arm: np.ndarray | int) -> np.ndarray:
        *intercepts, common, further = self.coefficients[number]
        risk = common * self.scores[:, 0] + further * _of_arm(self.scores, arm)
        return expit(np.take(intercepts, arm) + risk)


@dataclass(frozen=True, eq=False)
class Censoring:
    sample: Sample
    edges: np.ndarray  # of the bins, from 0 to the horizon
    event: Hazard
    loss: Hazard

    @classmethod
    def fit(cls, learner: Learner, sample: Sample) -> Self:
        assert sample.horizon is not None
        check_follow_up(sample)
        seen = sample.y[sample.y <= sample.horizon]
        n_bins = min(MOST_BINS, round(1.5 * len(seen) ** (1 / 3)))
        inner = np.quantile(seen, np.arange(1, n_bins) / n_bins, method="inverted_cdf")
        rounded = [min(float(f"{time:.3g}"), sample.horizon) for time in inner]
        edges = np.append(0.0, np.unique([*rounded, sample.horizon]))
        bins = list(_bins(sample, edges))
        event, loss = (Hazard.fit(learner, sample, bins, of_event) for of_event in (True, False))
        return cls(sample, edges, event, loss)

    def survival(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """At each bin's end, pseudo-outcomes for outlasting it and for the time lived in it."""
        sample = self.sample
        alive, followed = np.ones((2, len(sample.y)))
        for number, each in enumerate(_bins(sample, self.edges)):
            hazard, kept = (
                self.event.chance(number, sample.arm),
                1 - self.loss.chance(number, sample.arm),
            )
            before, alive, rows = alive, alive * (1 - hazard), each.rows
            deaths = rows[each.died]
            lateness = each.exposed_to_loss[each.died].mean() if len(deaths) else 0.0
            weight = 1 / np.maximum(followed * kept**lateness, LEAST_FOLLOWED)
            alive[rows] -= weight[rows] * (each.died - hazard[rows] * each.exposed_to_event)
            usual = sample.y[deaths].mean() if len(deaths) else each.end
            lived = alive * (each.end - usual) + before * (usual - each.start)
            lived[deaths] += weight[deaths] * (sample.y[deaths] - usual)
            followed *= kept
            yield alive, lived

    def outcome(self, estimand: str) -> np.ndarray:
        """The pseudo-outcome for the mean time up to the horizon, or for outlasting it."""
        total = np.zeros(len(self.sample.y))
        for alive, lived in self.survival():
            total = alive if estimand == "survival" else total + lived
        return total

    def unfollowed(self) -> Iterator[np.ndarray]:
        """At each bin's end, the error of the survival that no follow-up of such rows shows.

        The log of that part H of the cumulative hazard is given an error of 1, so S has one of S H.
        """
        arm, (alive, followed) = self.sample.arm, np.ones((2, len(self.sample.y)))
        hazard, error = np.zeros((2, len(self.sample.y)))
        for number in range(len(self.edges) - 1):
            survives = 1 - self.event.chance(number, arm)
            hazard -= np.log(survives + 1e-300) * (followed < LEAST_FOLLOWED)
            alive *= survives
            followed *= 1 - self.loss.chance(number, arm)
            yield (error := np.maximum(error, alive * hazard))

    def unseen(self, estimand: str) -> np.ndarray:
        """The same for the outcome."""
        total = np.zeros(len(self.sample.y))
        for error, width in zip(self.unfollowed(), np.diff(self.edges)):
            total = error if estimand == "survival" else total + error * width
        return total

    def fitted_survival(self) -> Iterator[np.ndarray]:
        """At each bin's end, the (n, arms) survival under the model of the event."""
        arms, alive = range(len(self.sample.treatments)), 1.0
        for number in range(len(self.edges) - 1):
            alive = alive * (1 - np.column_stack([self.event.chance(number, arm) for arm in arms]))
            yield alive


@dataclass(frozen=True, eq=False)
class CensoredArms(Arms):
    """Arms whose sample has the pseudo-outcome as its y."""

    censoring: Censoring
    most: float  # that the outcome's mean can be
    unseen: np.ndarray  # see `Censoring`

    @classmethod
    def fit(
        cls, learner: Learner, sample: Sample, model: Any = None, estimand: str = "rmst"
    ) -> Self:
        censoring = Censoring.fit(learner, sample)
        sample = replace(sample, y=censoring.outcome(estimand))
        most = float(censoring.edges[-1]) if estimand == "rmst" else 1.0
        return cls.of(
            sample,
            fit_propensity(learner, model),
            censoring=censoring,
            most=most,
            unseen=censoring.unseen(estimand),
        )

    def doubt(self, term: int, effect: np.ndarray) -> np.ndarray:
        unit = Scale.of(self.sample.y, self.sample.weight).unit or np.inf
        return np.hypot(super().doubt(term, effect), (term == 0) * self.unseen / unit)

    def scores(self, study: Study, arm: int, versus: int) -> Scores:
        return replace(super().scores(study, arm, versus), unseen=self.unseen)

    def outcome_scores(self, study: Study, doses: Sequence[float] | None) -> OutcomeScores:
        return replace(super().outcome_scores(study, doses), unseen=self.unseen)

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, self.most

    def survival_scores(self, study: Study) -> Iterator[tuple[float, OutcomeScores]]:
        """The scores for outlasting the end of each bin."""
        scores, censoring, own = study.outcome_scores(), self.censoring, self.sample.arm[:, None]
        curves = zip(censoring.edges[1:], censoring.survival(), censoring.fitted_survival())
        for (time, (alive, _), fitted), unseen in zip(curves, censoring.unfollowed()):
            error = alive - np.take_along_axis(fitted, own, 1)[:, 0]
            residual = self.adjustment.residual(error)
            outcomes = fitted + (error - residual)[:, None]
            yield (
                float(time),
                replace(scores, outcomes=outcomes, residual=residual, unseen=unseen),
            )


def _bins(sample: Sample, edges: np.ndarray) -> Iterator[Bin]:
    """A bin holds its end. Where the two tie, the event comes before the censoring."""
    assert sample.event is not None
    rows = np.arange(len(sample.y))
    for start, end in pairwise(edges):
        time = sample.y[rows]
        leaves = time <= end
        died, lost = leaves & sample.event[rows], leaves & ~sample.event[rows]
        to_event, to_loss = np.ones((2, len(rows)))
        to_event[lost] = np.sort(time[died]).searchsorted(time[lost], "right") / max(died.sum(), 1)
        to_loss[died] = np.sort(time[lost]).searchsorted(time[died], "left") / max(lost.sum(), 1)
        yield Bin(start, end, rows, died, lost, to_event, to_loss)
        rows = rows[~leaves]


def _of_arm(scores: np.ndarray, arm: np.ndarray | int) -> np.ndarray:
    return scores[np.arange(len(scores)), 1 + arm]


def _risk_scores(learner: Learner, sample: Sample, residual: np.ndarray) -> np.ndarray:
    """A martingale residual's mean given x points along the log hazard."""
    n_arms = len(sample.treatments)
    deviation = np.sqrt(np.average(residual**2, weights=sample.weight))
    if deviation < 1e-6:  # it never happens
        return np.zeros((len(residual), 1 + n_arms))
    problem = learner.problem(residual / deviation)
    mean = fit_mean(learner, problem, rough=True)
    rest, shares = problem.less(mean.fit).outcome, np.bincount(sample.arm, sample.weight)
    shares /= shares.sum()

    def against_the_others(arm: int) -> np.ndarray:
        side = sample.arm == arm
        return fit_pilot(learner, learner.problem(rest, side - shares[arm], side), mean).held_out

    gaps = np.column_stack([*map(against_the_others, range(n_arms == 2, n_arms))])
    gaps = gaps * [-1, 1] if n_arms == 2 else gaps  # of two arms, one fit serves both
    return deviation * np.column_stack([mean.fit.held_out, gaps * (1 - shares)])


def _logistic(
    arm: np.ndarray, features: np.ndarray, flag: np.ndarray, weight: np.ndarray, rates: np.ndarray
) -> np.ndarray:
    """Newton's method, from each arm's own rate. A light ridge keeps a thin bin's slopes finite."""
    design = np.column_stack([arm[:, None] == np.arange(len(rates)), features])
    start, change = np.append(np.log(rates / (1 - rates)), [0, 0]), np.zeros(design.shape[1])

    def loss(change: np.ndarray) -> float:
        return deviance(flag, weight, design @ (start + change)) + RIDGE * change @ change

    least = loss(change)
    for _ in range(MOST_NEWTON_STEPS):
        chance = expit(design @ (start + change))
        hessian = design.T * (weight * chance * (1 - chance)) @ design + RIDGE * np.eye(len(start))
        gradient = weight * (flag - chance) @ design - RIDGE * change
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < CONVERGED:
            return start + change + step
        # Where x all but decides who leaves, a whole step overshoots and the next ones diverge.
        while (reached := loss(change + step)) > least:
            step /= 2
        change, least = change + step, reached
    return start + change
