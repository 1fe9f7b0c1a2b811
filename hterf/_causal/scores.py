"""Doubly robust scores: all that inference knows of a study, whatever its kind."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hterf._causal.overlap import LEAST_UNEXPLAINED


@dataclass(frozen=True, eq=False, kw_only=True)
class _ByRow:
    weight: np.ndarray
    cluster: np.ndarray | None  # codes 0..G-1
    residual: np.ndarray  # y, less its fitted mean given x and the treatment
    # n / (n - k), where k terms were projected off the representers too. It multiplies variances.
    inflation: float = 1.0
    # The standard deviation of what confounding too fine to remove may leave in any average.
    bias: float = 0.0
    unseen: np.ndarray | None = None  # the error of the part of y that no follow-up shows

    def take(self, rows: np.ndarray) -> Self:
        """The scores of some rows, given as positions or as a mask."""
        in_place = rows if rows.dtype == bool else rows == np.arange(len(rows))
        if len(rows) == len(self.weight) and in_place.all():
            return self
        taken: dict[str, Any] = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, np.ndarray):
                taken[field.name] = value[rows]
            elif isinstance(value, _ByRow):
                taken[field.name] = value.take(rows)
        if self.cluster is not None:
            taken["cluster"] = np.unique(taken["cluster"], return_inverse=True)[1]
        return replace(self, **taken)


@dataclass(frozen=True, eq=False, kw_only=True)
class Scores(_ByRow):
    """What each row says about one effect: an arm's against another, or a slope.

    A row's score is effect + representer x residual. It is noisy, but its mean at any x is the
    effect there, if either the fitted outcomes or the representer is right.
    """

    effect: np.ndarray  # fitted without the row
    factor: np.ndarray  # the treatment less its mean given x; 0 in an arm that is not compared
    variance: np.ndarray  # of the factor given x: e (1 - e) for two arms
    representer: np.ndarray  # factor / variance: 1 / e and -1 / (1 - e) for two arms
    side: np.ndarray  # int8: 1 if treated (a dose above its mean), -1 if not, 0 if not compared
    lacks_treated: np.ndarray  # bool: no comparable row is on side 1
    lacks_control: np.ndarray
    outcome_gap: float | None = None  # see `Treatment`
    # For arms alone.
    chances: np.ndarray | None = None  # (n, 2) propensities of the control and the treated arm
    retained: np.ndarray | float = 1.0  # the share of a row's effect that is left in its residual
    control_outcome: np.ndarray | None = None  # fitted without the row
    # With an instrument, an average is that of `reduced_form` over that of `first_stage`.
    reduced_form: Scores | None = None
    first_stage: Scores | None = None

    @property
    def parts(self) -> tuple[Scores, ...]:
        """The scores whose mean is the average effect, or the two whose means' ratio is."""
        if self.reduced_form is None or self.first_stage is None:
            return (self,)
        return self.reduced_form, self.first_stage

    def unclustered(self) -> Scores:
        parts = [part and part.unclustered() for part in (self.reduced_form, self.first_stage)]
        return replace(self, cluster=None, reduced_form=parts[0], first_stage=parts[1])

    @property
    def targets(self) -> tuple[str, ...]:
        arms = () if self.chances is None else ("treated", "control")
        return ("all", *arms, "overlap")

    @property
    def bound(self) -> float:
        """On the size of the effect. A slope has none."""
        return np.inf if self.chances is None else self.outcome_gap or np.inf

    @property
    def matched(self) -> np.ndarray:
        return ~(self.lacks_treated | self.lacks_control)

    @property
    def never_meet(self) -> bool:
        """Whether x all but decides which of the two arms a row has."""
        compared = self.side != 0
        unexplained, total = np.mean(self.factor[compared] ** 2), self.side[compared].var() / 4
        return self.chances is not None and unexplained < LEAST_UNEXPLAINED * total

    @property
    def unmatched_share(self) -> float:
        return float(np.average(~self.matched, weights=self.weight))

    @cached_property
    def centered_outcome(self) -> np.ndarray:
        """y - m, which the R-loss compares with factor x effect."""
        return self.residual + self.factor * self.effect

    @cached_property
    def residual_weight(self) -> np.ndarray:
        return self.representer_for("all")

    def representer_for(self, target: str) -> np.ndarray:
        """The representer of that target's average, normalised as in `shares`."""
        _, treated, control = self.shares(target)
        return (treated - control) * self.weight.sum() / self.weight

    @cached_property
    def values(self) -> np.ndarray:
        return self.effect + self.residual_weight * self.residual

    def shares(self, target: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Weights for the target population, and for each side made to resemble it.

        The average effect is population . effect + (treated - control) . residual. The first sums
        to 1. So do the others, until they are divided by `retained`, or by the gap between doses.
        """
        # The target's density is the sample's times `tilt`; `member` is unbiased for that given x.
        tilt: np.ndarray | float = 1.0
        member: np.ndarray | float = 1.0
        if target == "overlap":
            tilt, member = self.variance, self.factor**2
        elif target != "all" and self.chances is not None:
            treated = target == "treated"
            tilt, member = self.chances[:, int(treated)], self.side == 2 * treated - 1
        resembling = self.weight * tilt * self.representer
        population = self.weight * member
        upper, lower = resembling * (self.side > 0), resembling * (self.side < 0)
        for shares in (population, upper, lower):
            shares /= shares.sum()
        gap = self.retained if self.chances is not None else (upper - lower) @ self.factor
        return population, upper / gap, lower / gap


@dataclass(frozen=True, eq=False, kw_only=True)
class OutcomeScores(_ByRow):
    """What each row says about the mean outcome under each of K arms or doses, control first."""

    labels: tuple[Any, ...]
    outcomes: np.ndarray  # (n, K), fitted without the row
    representers: np.ndarray  # (n, K): for arms, 1 / e in the row's own and 0 in the others
    available: np.ndarray  # (n, K) bool: whether comparable rows got it
    interpolation_errors: tuple[float, ...] = ()  # squared, of the mean at a dose that no row got

    @cached_property
    def values(self) -> np.ndarray:
        return self.outcomes + self.representers * self.residual[:, None]


def row_variance(scores: Scores | OutcomeScores, fitted: np.ndarray) -> float:
    """That of one row's outcome and fit, which the mean of unmatched rows is taken to have."""
    centered = fitted - np.average(fitted, weights=scores.weight)
    squares = scores.residual**2
    if isinstance(scores, Scores) and scores.chances is None:  # a slope is y over the dose
        squares = squares / np.average(scores.variance, weights=scores.weight)
    return float(np.average(squares + centered**2, weights=scores.weight))
