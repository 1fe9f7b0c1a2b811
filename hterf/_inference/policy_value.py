"""What a policy gains: the mean of the doubly robust scores of the arms that it gives.

A policy that was learned is made anew without each fold, and that copy decides the fold's rows.
The folds then vouch for each other's noise, which adds a covariance that the spread of the scores
does not show. The Efron-Stein inequality bounds it by how far the copies disagree.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hterf._causal.scores import OutcomeScores, row_variance
from hterf._inference.allocation import Cap
from hterf._inference.averages import MAX_UNMATCHED_SHARE, one_more_event
from hterf._inference.estimates import (
    Codes,
    Estimate,
    Floats,
    Mask,
    NotEstimable,
    Statistic,
    cluster_totals,
    degrees_of_freedom,
    jackknife_errors,
    weighted_mean,
)
from hterf._inference.tables import Block, Estimates, Refusal, attempt
from hterf._scoring.policy import usage


class PolicyValue(Estimates):
    """A policy's gain for each row, net of costs, over each of three rivals.

    Its keys are "no one" (the control for all), "best single arm" (one arm, by lot, for as many
    rows as the cap allows) and "random choice" (the policy's shares of the arms, by lot).

    Attributes
    ----------
    gain : Estimate
        The gain over treating no one.
    rivals : Estimates
        What each of the other two gains over treating no one.
    best_arm : label
    """

    def __init__(
        self, entries: dict[str, Any], rivals: dict[str, Any], best_arm: Any, note: str
    ) -> None:
        super().__init__("the policy's gain over", entries, note)
        self.rivals, self.best_arm = Estimates("gain over no one of", rivals), best_arm

    @property
    def gain(self) -> Estimate:
        return self["no one"]

    def _blocks(self) -> list[Block]:
        table, *notes = super()._blocks()
        return [table, self.rivals._table(), *notes]


class GainCurve(Estimates):
    """A mapping from each cap to the gain, net of costs, of the best policy under it.

    Attributes
    ----------
    single_arm : ndarray
        The gain of the best single arm under each cap, given by lot.
    """

    def __init__(self, title: str, entries: dict[float, Any], single_arm: list[float]) -> None:
        super().__init__(title, entries, "Gains are for each row, over treating no one.")
        self.single_arm = np.array(single_arm)

    def _blocks(self) -> list[Block]:
        cells = map("{:.3g}".format, self.single_arm)
        table = self._table(tested=False).with_column("best single arm", cells)
        return [table, *super()._blocks()[1:]]


@dataclass(frozen=True, eq=False)
class Valuation:
    """Values policies that are given as one (rows,) vector of arms for each fold left out."""

    scores: OutcomeScores
    value: float
    costs: Floats  # (rows, arms)
    gains: Floats  # (rows, arms) value x score - cost, less the first arm's
    allowed: Mask  # (rows, arms)
    fold: Codes

    def report(self, arms: list[Codes], cap: Cap, level: float) -> PolicyValue:
        labels, each_arm = self.scores.labels, np.arange(self.gains.shape[1])
        own = self.totals(chosen[:, None] == each_arm for chosen in arms)
        nobody = self.totals([each_arm == 0])
        best_arm, single = self.single_arm(cap)
        random = self.totals(
            self._by_lot(self._mean(chosen[:, None] == each_arm)) for chosen in arms
        )
        rivals = {"best single arm": single, "random choice": random}

        def gain(totals: Floats, base: Floats) -> Estimate | Refusal:
            return attempt("the gain", self.estimate, totals - base, level)

        how = "as the rule is given" if len(arms) == 1 else "each decided without its own fifth"
        return PolicyValue(
            {name: gain(own, base) for name, base in ({"no one": nobody} | rivals).items()},
            {name: gain(totals, nobody) for name, totals in rivals.items()},
            labels[best_arm],
            f"Gains are for each row, net of costs, from {len(self.fold):,} rows, {how}. "
            f"The best single arm is {labels[best_arm]}; its gain is that of choosing one arm "
            "without each fifth." + self._barred(),
        )

    def _barred(self) -> str:
        shares = zip(self.scores.labels, self._mean(~self.allowed))
        barred = ", ".join(f"{label} from {share:.1%}" for label, share in shares if share)
        return barred and f" Arms are kept from rows unlike any that got them: {barred}."

    def curve(
        self, title: str, caps: list[Cap], arms: Callable[[Cap], list[Codes]], level: float
    ) -> GainCurve:
        each_arm, entries, single = np.arange(self.gains.shape[1]), {}, []
        nobody = self.totals([each_arm == 0])
        for cap in caps:
            own = self.totals(chosen[:, None] == each_arm for chosen in arms(cap))
            entries[cap.limit] = attempt("the gain", self.estimate, own - nobody, level)
            single.append(float(self._mean(self._held_out(self.single_arm(cap)[1])[0])))
        return GainCurve(title, entries, single)

    def single_arm(self, cap: Cap) -> tuple[int, Floats]:
        """The best arm on all rows, and the totals of that which is best without each fold."""
        used = usage(cap.name, self.costs)
        extra = self._mean((used - used[:, :1]) * self.allowed)
        room = max(cap.limit - self._mean(used[:, 0]), 0)
        reach = np.divide(room, extra, out=np.ones(len(extra)), where=extra > room)
        chances = self.allowed * reach
        weighted = self.gains * chances * self.scores.weight[:, None]
        by_fold = np.array([weighted[self.fold == k].sum(axis=0) for k in np.unique(self.fold)])

        def only(arm: np.intp) -> Floats:
            given = chances * (np.arange(len(reach)) == arm)
            given[:, 0] += 1 - given.sum(axis=1)
            return given

        total = by_fold.sum(axis=0)
        return int(total.argmax()), self.totals(map(only, (total - by_fold).argmax(axis=1)))

    def totals(self, copies: Iterable[np.ndarray]) -> Floats:
        """(copies, 2 + k, rows) from chances of each arm: gain, representer, and k of the chances.

        Those are of the arms that some rows lack, or that lie between doses.
        """

        def totals(chances: np.ndarray) -> Floats:
            sums = [np.vecdot(part, chances) for part in (self.gains, self.scores.representers)]
            return np.vstack([sums, np.broadcast_to(chances, self.gains.shape).T[self._doubtful]])

        return np.array([*map(totals, copies)])

    @cached_property
    def _interpolation_errors(self) -> Floats:
        return np.array(self.scores.interpolation_errors or np.zeros(self.gains.shape[1]))

    @cached_property
    def _doubtful(self) -> Mask:
        return ~self.scores.available.all(axis=0) | (self._interpolation_errors > 0)

    def estimate(self, totals: Floats, level: float) -> Estimate:
        """Of the difference between two policies' totals."""
        scores, share = self.scores, self.scores.weight / self.scores.weight.sum()
        (gain, representer), chances = np.split(self._held_out(totals), [2])
        lacking = np.sum(np.abs(chances) * ~scores.available.T[self._doubtful], axis=0)
        if (unmatched := float(share @ np.minimum(lacking, 1))) > MAX_UNMATCHED_SHARE:
            raise NotEstimable(f"{unmatched:.0%} of the rows have no comparable row in its arm")
        value, shifts = weighted_mean(gain, scores.weight, scores.cluster)
        noise = self.value * share * scores.residual
        gaps = [cluster_totals((copy[1] - representer) * noise, scores.cluster) for copy in totals]
        allowance = sum(gap @ gap for gap in gaps) / 2
        allowance += (self.value * unmatched) ** 2 * row_variance(scores, scores.outcomes[:, 0])
        lever = np.abs(share * representer)
        allowance += one_more_event(lever, self.value * np.abs(scores.residual).max())
        # A row whose arm differs between the policies has a lever of twice its share, on average.
        unseen = 0.0 if scores.unseen is None else lever @ scores.unseen / 2
        between = (chances @ share) ** 2 @ self._interpolation_errors[self._doubtful]
        allowance += self.value**2 * ((scores.bias * lever.sum() / 2) ** 2 + unseen**2 + between)
        degrees = degrees_of_freedom(lever, scores.cluster)
        errors = jackknife_errors(shifts, scores.inflation)
        return Statistic(value, errors, float(allowance), degrees, unmatched).estimate(level)

    def _held_out(self, totals: Floats) -> Floats:
        return totals[self.fold % len(totals), :, np.arange(len(self.fold))].T

    def _by_lot(self, shares: Floats) -> Floats:
        """(rows, arms) chances that give about these shares, where each arm is allowed."""
        chances = self.allowed * (shares / np.maximum(self._mean(self.allowed), 1e-9))
        chances[:, 0] = 0
        chances /= np.maximum(chances.sum(axis=1, keepdims=True), 1)
        chances[:, 0] = 1 - chances.sum(axis=1)
        return chances

    def _mean(self, values: np.ndarray) -> Any:
        return np.average(values, axis=0, weights=self.scores.weight)
