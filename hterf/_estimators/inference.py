"""The questions that any fitted causal estimator answers about its training data."""

from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from hterf._causal.scores import Scores
from hterf._causal.study import Study
from hterf._estimators.summary import Summary
from hterf._inference import averages
from hterf._inference.covariates import levels_of, regression_terms
from hterf._inference.estimates import Codes, Estimate, estimating
from hterf._inference.segments import Segments
from hterf._inference.tables import Estimates
from hterf._input.sample import Sample


class Inference:
    """Averages, projections, segments and a summary, from `_sample` and `_study()`."""

    n_jobs: int | None
    _sample: Sample
    _seed: int
    _once: Callable[..., Any]

    def _study(self) -> Study:
        raise NotImplementedError

    @overload
    def average_effect(
        self, target: str = ..., *, subset: Any = ..., by: None = ..., level: float = ...
    ) -> Estimate: ...

    @overload
    def average_effect(
        self, target: str = ..., *, subset: Any = ..., by: ArrayLike, level: float = ...
    ) -> Estimates: ...

    def average_effect(
        self,
        target: str = "all",
        *,
        subset: ArrayLike | None = None,
        by: ArrayLike | None = None,
        level: float = 0.95,
    ) -> Estimate | Estimates:
        """Estimate the mean effect, doubly robustly, with a cluster-robust interval.

        Parameters
        ----------
        target : {"all", "treated", "control", "overlap"}, default="all"
            Whose mean. "overlap" weights each row by e (1 - e), e being its propensity. A target
            is refused where over an eighth of it has no comparable row in the other arm.
        subset : array-like of bool, shape (n_samples,), optional
            The training rows to average over. Do not choose them by their outcomes or their
            fitted effects: `hterf.evaluate` and `segments` answer those questions.
        by : str, int or array-like of shape (n_samples,), optional
            A column of X, or a label for each training row. Each level gets an estimate.
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        Estimate, or with `by` a mapping from each level (None for missing) to its Estimate.
        """
        evidence, rows = self._scores(), self._rows(subset)

        def average(members: Codes, what: str, advice: str = "") -> Estimate:
            with estimating(what, advice):
                return averages.average_effect(evidence.take(members), target, level)

        if by is None:
            return average(rows, "the average effect" + " of subset" * (subset is not None))
        name, levels = levels_of(self._sample, by, rows)
        advice = "To leave that level out, pass subset=."
        return Estimates(
            name,
            {
                label: average(members, f"the average effect where {name} is {label!r}", advice)
                for label, members in levels.items()
            },
        )

    def linear_projection(
        self,
        columns: Sequence[str | int] | str | int | None = None,
        *,
        target: str = "all",
        subset: ArrayLike | None = None,
        level: float = 0.95,
    ) -> Estimates:
        """Estimate the best linear fit to the effect. The effect need not be linear.

        Parameters
        ----------
        columns : list of str or int, optional
            Columns of X; by default all. A category is compared with its first level, a time
            counts in days, and missing values get a term of their own.
        target : {"all", "overlap"}, default="all"
        subset, level
            As for `average_effect`.

        Returns
        -------
        A mapping from each term, "(intercept)" first, to its Estimate.
        """
        evidence, rows = self._scores(), self._rows(subset)
        names, design = regression_terms(self._sample, columns, rows)
        with estimating("the linear projection"):
            estimates = averages.linear_projection(evidence.take(rows), design, target, level)
        return Estimates("term", dict(zip(names, estimates)))

    def segments(
        self, max_depth: int = 2, *, min_share: float = 0.1, level: float = 0.95
    ) -> Segments:
        """Describe who benefits in a few rules, with effects from rows that did not choose them.

        The rules summarise a quick model of the effect in half of the training rows, and not the
        estimator's own, which has seen every outcome.

        Parameters
        ----------
        max_depth : int, default=2
            The most conditions in a rule.
        min_share : float, default=0.1
            About the smallest share of the rows that a segment may hold.
        level : float, default=0.95
            The confidence level.
        """
        evidence = self._scores()
        return Segments(
            self._sample, evidence, max_depth, min_share, level, self._seed, self.n_jobs
        )

    def summary(self) -> Summary:
        """Report the arms, overlap, average effects and drivers, as text or notebook HTML."""
        return Summary(self)

    def _scores(self, arm: int = 1, versus: int = 0) -> Scores:
        return self._once(f"scores {arm} {versus}", lambda: self._study().scores(arm, versus))

    def _rows(self, subset: ArrayLike | None) -> Codes:
        if subset is None:
            return np.arange(len(self._sample.y))
        rows = np.flatnonzero(self._sample.rows.mask(subset, "subset"))
        if not len(rows):
            raise ValueError("subset is False in every row of positive weight. Select some rows.")
        return rows
