"""The price at which a cap is spent, and the rows to which each arm may be given."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hterf._forest.grow import Limits, Plan, open_grower
from hterf._forest.sampling import Subsampling
from hterf._forest.targets import mean_target
from hterf._inference.estimates import Floats, Mask
from hterf._input.sample import Sample
from hterf._scoring.file_format import Contents
from hterf._scoring.knapsack import Cutoff, Lottery, cheapest, climb
from hterf._scoring.model import Ensemble, SumModel, Term
from hterf._scoring.privacy import FEWEST_ROWS

TOLERANCE = 0.05  # the share of a binding cap that identical rows may leave unspent
ROUNDING = 1 + 1e-9  # by which a sum may pass a cap that it meets exactly
OVERLAP_PLAN = Plan(20, Subsampling(0.5, None), Limits(FEWEST_ROWS, max_depth=32))  # ids need depth
AGREEMENT = 0.9  # of that forest's trees, so that a boundary in doubt is drawn on the safe side


class Cap(NamedTuple):
    name: str | None = None  # "spend" or "budget"
    limit: float = np.inf  # on the mean for each row


class Knapsack:
    """All the rows' steps, from the best rate down."""

    def __init__(self, gain: Floats, usage: Floats, weight: Floats) -> None:
        share, arm = weight / weight.sum(), cheapest(gain, usage)
        self.least = float(share @ usage[np.arange(len(arm)), arm])
        rows, _, rates, usages = map(np.concatenate, zip(*climb(gain, usage, arm, 0)))
        order = np.argsort(-rates, kind="stable")
        self._rows, self._rates = rows[order], rates[order]
        self._usages = usages[order] * share[self._rows]
        self.most = self.least + float(self._usages.sum())

    def cutoff(self, limit: float, lottery: Lottery) -> tuple[Cutoff, bool]:
        """The most that fits the limit, and whether rows with one draw leave much of it unspent."""
        room = max(limit - self.least, 0) * ROUNDING
        marginal = np.cumsum(self._usages).searchsorted(room, "right")
        if marginal == len(self._rates):
            return Cutoff(), False
        price = self._rates[marginal]
        tied = self._rates == price
        room -= self._usages[: tied.argmax()].sum()
        draws, group, sizes = np.unique(
            lottery(self._rows[tied]), return_inverse=True, return_counts=True
        )
        spent = np.append(0, np.cumsum(np.bincount(group, self._usages[tied])))
        first_out = spent[1:-1].searchsorted(room, "right")
        lumpy = sizes[first_out] > 1 and room - spent[first_out] > TOLERANCE * abs(limit)
        return Cutoff(float(price), float(draws[first_out])), bool(lumpy)


def fit_overlap(sample: Sample, available: Mask, seed: int, n_jobs: int | None) -> Contents:
    """A model that is positive for each arm where it is available, so as to judge new rows."""
    terms = []
    with open_grower(replace(sample, cluster=None), seed, n_jobs) as grower:
        for flag in available.T:
            mean = Ensemble(1.0)
            if not flag.all():
                grown = grower.grow(mean_target(flag * 1.0, np.ones(len(flag))), OVERLAP_PLAN)
                forest = grown.with_values(grown.forest.value[:, 0]).averaged()
                mean = Ensemble(-AGREEMENT, forest=forest)
            terms.append(Term(mean))
    return Contents(SumModel(tuple(terms), np.eye(len(terms))), sample.schema, ())
