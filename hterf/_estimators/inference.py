"""The questions that any fitted causal estimator answers about its training data."""

from collections.abc import Callable, Sequence
from copy import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from hterf._causal.scores import Scores
from hterf._causal.study import Study
from hterf._estimators.report import page
from hterf._estimators.summary import Summary
from hterf._inference import averages
from hterf._inference.balance import balance
from hterf._inference.covariates import design_of, find_column, levels_of
from hterf._inference.estimates import Codes, Estimate, simultaneous
from hterf._inference.projection import linear_projection
from hterf._inference.sensitivity import Sensitivity, strength_of
from hterf._inference.tables import ByArm, Estimates, Results, attempt, for_each_arm
from hterf._inference.transport import Population
from hterf._input.sample import Sample
from hterf._scoring.container import Path, write_file


class Inference:
    """Averages, projections and a summary, from `_sample` and `_study()`."""

    n_jobs: int | None
    _sample: Sample
    _seed: int
    _once: Callable[..., Any]
    _pilot_study: Callable[..., Study]

    def _study(self) -> Study:
        raise NotImplementedError

    def average_effect(
        self,
        target: str = "all",
        *,
        subset: ArrayLike | None = None,
        by: Any = None,
        scale: str = "difference",
        versus: Any = None,
        level: float = 0.95,
    ) -> Any:
        """Estimate the mean effect, doubly robustly, with a cluster-robust interval.

        Parameters
        ----------
        target : {"all", "treated", "control", "overlap"}, default="all"
            Whose mean. "overlap" weights each row by e (1 - e), e being its propensity. A target
            is refused where over an eighth of it has no comparable row in the other arm.
        subset : array-like of bool, shape (n_samples,), optional
            The training rows to average over. Do not choose them by their outcomes or their
            fitted effects: `hterf.evaluate` and `segments` answer those questions.
        by : str, int, array-like of shape (n_samples,), or a list or frame of those, optional
            A column of X, or a label for each training row. Each level gets an estimate.
        scale : {"difference", "ratio"}, default="difference"
            "ratio" is the arm's mean outcome over the control's.
        versus : label, optional
            The arm to compare with, in place of the control.
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        Estimate, or with `by` a mapping from each level (None for missing) to its Estimate.
        With more than two arms, a mapping from each other arm to that.
        """
        rows = self._rows(subset)
        what = "the average effect" + " of subset" * (subset is not None)

        def average(scores: Scores) -> Estimate:
            return averages.average_effect(scores, target, level, scale)

        if by is None:
            return self._by_arm(what, lambda s: average(s.take(rows)), versus, Estimates)
        name, levels = levels_of(self._sample, by, rows)
        return self._by_arm(what, lambda s: averages.by_level(s, name, levels, average), versus)

    def contrasts(
        self,
        target: str = "all",
        *,
        subset: ArrayLike | None = None,
        scale: str = "difference",
        versus: Any = None,
        level: float = 0.95,
    ) -> Estimates:
        """Compare every pair of arms, or every arm with `versus`, allowing for their number.

        The intervals hold all at once at `level`, and the p-values are adjusted to match, by
        Sidak's correction. The arguments are those of `average_effect`.

        Returns
        -------
        A mapping from (arm, versus) to the Estimate of the first's effect against the second.
        """
        rows, labels = self._rows(subset), self._arms()
        if not labels:
            raise ValueError("contrasts compares arms, and there are none. Use average_effect.")
        pairs = [(arm, other) for other, arm in combinations(range(len(labels)), 2)]
        if versus is not None:
            other = self._position(versus)
            pairs = [(arm, other) for arm in range(len(labels)) if arm != other]

        def contrast(arm: int, other: int) -> Estimate:
            scores = self._study().scores(arm, other).take(rows)
            at_level = partial(averages.average_effect, scores, target, scale=scale)
            return simultaneous(at_level, level, len(pairs))

        estimates = {
            (labels[arm], labels[other]): attempt(
                f"{labels[arm]!r} against {labels[other]!r}", contrast, arm, other
            )
            for arm, other in pairs
        }
        note = f"Intervals and p-values allow for {len(pairs)} comparisons." * (len(pairs) > 1)
        return Estimates("arm, versus", estimates, note)

    def linear_projection(
        self,
        columns: Any = None,
        *,
        target: str = "all",
        subset: ArrayLike | None = None,
        level: float = 0.95,
    ) -> Any:
        """Estimate the best linear fit to the effect. The effect need not be linear.

        Parameters
        ----------
        columns : list, frame or mapping, optional
            Columns of X by name or position, by default all; or others, with a value for each
            training row: `["age", {"log income": values}]`. A category is compared with its first
            level, a time counts in days, and missing values get a term of their own.
        target : {"all", "overlap"}, default="all"
        subset, level
            As for `average_effect`.

        Returns
        -------
        A mapping from each term, "(intercept)" first, to its Estimate.
        With more than two arms, a mapping from each arm to that.
        """
        rows = self._rows(subset)
        design = design_of(self._sample, columns, rows)
        return self._by_arm(
            "the linear projection",
            lambda scores: linear_projection(scores.take(rows), design, target, level),
        )

    def transported_effect(self, X: Any, *, level: float = 0.95) -> Any:
        """Estimate the average effect in another population, from its X alone.

        It assumes that rows with the same X have the same effect in both populations. It is
        refused where over an eighth of the new rows are unlike any training row.

        Parameters
        ----------
        X : frame or array of shape (n_samples, n_features)
            At least 50 rows drawn from that population, with all the training columns.
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        Estimate, or with more than two arms a mapping from each arm to that.
        """
        check_is_fitted(self)
        sample = self._sample
        population = Population(sample, sample.schema.encode(X), self._seed, self.n_jobs)
        average = partial(population.average_effect, level=level)
        return self._by_arm("the average effect in X", average, collect=Estimates)

    def balance(self, target: str = "all") -> Any:
        """Compare the arms in each column, before and after weighting to resemble `target`.

        Returns
        -------
        Balance, or with more than two arms a mapping from each arm to that.
        """
        return self._by_arm("the balance", lambda s: balance(self._sample, s.parts[0], target))

    def sensitivity(
        self, benchmark: Sequence[Any] | str = (), *, target: str = "all", level: float = 0.95
    ) -> Any:
        """Say how strong a confounder that is not in X must be to explain the average effect.

        Parameters
        ----------
        benchmark : list, optional
            Columns of X, or lists of them, to compare with. Each costs a quick fit without it.
        target, level
            As for `average_effect`.

        Returns
        -------
        Sensitivity, or with more than two arms a mapping from each arm to that.
        """
        results = self._by_arm("the sensitivity", lambda s: Sensitivity(s, target, level))
        each_arm = self._each_arm(results)
        schema = self._sample.schema
        for group in _listed(benchmark):
            columns = [find_column(schema, column, "benchmark") for column in _listed(group)]
            name = ", ".join(schema.names[column] for column in columns)
            full = self._once("all columns", lambda: self._study_without([]))
            without = self._study_without(columns)
            for arm, result in each_arm.items():
                shares = strength_of(full.scores(arm), without.scores(arm), target)
                result.benchmarks[name] = result.bounds(*shares)
        return results

    @property
    def doubly_robust_scores_(self) -> np.ndarray:
        """Each training row's score, shaped like `predict`: noisy, but unbiased for its effect.

        It is NaN in a row of weight 0, and extrapolates where no comparable row got the arm.
        """
        check_is_fitted(self)
        values = np.column_stack([scores.values for scores in self._all_scores()])
        return self._sample.to_user_rows(values[:, 0] if values.shape[1] == 1 else values, np.nan)

    @property
    def propensity_(self) -> np.ndarray:
        """Each training row's chance of treatment, (n,); with more arms, of each, (n, K).

        It is fitted without the row, unless it was given. With an instrument it is the
        instrument's. It is NaN in a row of weight 0.
        """
        check_is_fitted(self)
        pairs = [scores.parts[0].chances for scores in self._all_scores()]
        if pairs[0] is None:
            raise AttributeError("propensity_ is the chance of an arm, and this study has none.")
        values = np.column_stack([pairs[0][:, 0], *np.array(pairs)[:, :, 1]])
        return self._sample.to_user_rows(values[:, 1] if len(pairs) == 1 else values, np.nan)

    def summary(self) -> Summary:
        """Report the arms, overlap, average effects and drivers, as text or notebook HTML."""
        check_is_fitted(self)
        return Summary(self)

    def report(self, path: Path, *, title: str | None = None) -> None:
        """Write one HTML page for a manager, which needs no other file and no network.

        It has the finding in a sentence, the effects, checks, drivers, segments and assumptions.
        """
        check_is_fitted(self)
        write_file(path, page(self, title).encode(errors="xmlcharrefreplace"))

    def _scores(self, arm: int = 1, versus: int = 0) -> Scores:
        return self._once(f"scores {arm} {versus}", lambda: self._study().scores(arm, versus))

    def _by_arm(
        self,
        what: str,
        compute: Callable[[Scores], Any],
        versus: Any = None,
        collect: type[Results] = ByArm,
    ) -> Any:
        check_is_fitted(self)
        other = 0 if versus is None else self._position(versus)
        return for_each_arm(
            what, self._arms(), other, lambda arm: compute(self._scores(arm, other)), collect
        )

    def _each_arm(self, results: Any) -> dict[int, Any]:
        """What `_by_arm` did not refuse, by the arm's position."""
        if self._study().n_effects == 1:
            return {1: results}
        labels = self._sample.treatments
        return {labels.index(label): each for label, each in results._granted().items()}

    def _all_scores(self) -> list[Scores]:
        return [self._scores(arm) for arm in range(1, self._study().n_effects + 1)]

    def _study_without(self, columns: list[int]) -> Study:
        """The columns stay, as constants, for a user's model that selects by position."""
        X = self._sample.X.copy()
        X[:, columns] = 0
        return self._pilot_study(replace(self._sample, X=X), self._seed)

    def _position(self, label: Any, name: str = "versus") -> int:
        return averages.position_of(label, self._arms(), name)

    def _arms(self) -> tuple[Any, ...]:
        """The labels that can be compared. A dose or an instrument has none."""
        return self._sample.treatments if averages.compares_arms(self._scores()) else ()

    def _rows(self, subset: ArrayLike | None) -> Codes:
        check_is_fitted(self)
        if subset is None:
            return np.arange(len(self._sample.y))
        rows = np.flatnonzero(self._sample.rows.mask(subset, "subset"))
        if not len(rows):
            raise ValueError("subset is False in every row of positive weight. Select some rows.")
        return rows


def _listed(columns: Any) -> list[Any]:
    return [columns] if np.isscalar(columns) else list(columns)
