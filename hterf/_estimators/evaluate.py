"""Judge a model's effects on rows that it has not seen."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hterf._causal.adjustment import judging_folds
from hterf._causal.scores import Scores
from hterf._estimators.base import CausalEstimator, draw_seed
from hterf._estimators.causal_forest import CausalForest
from hterf._estimators.decisions import cross_fits, modifiers_of, narrowed
from hterf._forest.grow import open_grower
from hterf._forest.sampling import N_FOLDS
from hterf._forest.targets import check_span
from hterf._inference import ranking
from hterf._inference.averages import average_effect
from hterf._inference.estimates import Codes, Estimate, Floats, p_text
from hterf._inference.heterogeneity import combined, cross_fitted_p_value, noise_scale
from hterf._inference.tables import Block, ByArm, Estimates, Report, Table, for_each_arm, left_out
from hterf._input import arguments
from hterf._input.sample import Sample
from hterf._input.table import read_table
from hterf._input.values import show_all
from hterf._learner.learner import Learner

MOST_GROUPS = 100


class Evaluation(Report):
    """How well scores find the rows that benefit, measured on held-out rows.

    Made by `evaluate` and `evaluate_scores`.

    Attributes
    ----------
    heterogeneity_p_value : float
        Against a constant effect. It tests that the effect rises with the score; `evaluate` also
        tests along each column, which finds what is too faint for the model to rank.
    calibration_slope : Estimate or None
        The slope of the effect on the score: 1 where differences between scores are right in
        size, less where they are exaggerated. None for constant scores.
    average_effect : Estimate
        The mean effect of the held-out rows.
    autoc : Estimate
        The mean of `toc` over all shares. It is the sharper metric where few rows stand out.
    qini : Estimate
        The mean of share times `toc`, for effects that vary widely.
    n_rows : int
        How many held-out rows the metrics rest on.
    unmatched_share : float
        The share of held-out rows left out, for having no comparable row in the other arm.
    """

    def __init__(
        self,
        scores: Scores,
        priority: Floats,
        fold: Codes,
        level: float,
        noise: float = 0.0,
        p_value: float | None = None,
        outcome: str | None = None,
    ) -> None:
        self._outcome = outcome or "the outcome"
        matched, self.unmatched_share = scores.matched, scores.unmatched_share
        scores, priority, fold = scores.take(matched), priority[matched], fold[matched]
        self.n_rows, self._scores, self._level, self._noise = len(fold), scores, level, noise
        self.average_effect = average_effect(scores, "all", level)
        self._folds = folds = ranking.rank_folds(scores, priority, fold)
        if p_value is None:
            p_value = ranking.heterogeneity_p_value(scores, priority, folds)
        self.heterogeneity_p_value = p_value
        self.calibration_slope = ranking.calibration_slope(scores, priority, folds, noise, level)
        self.autoc = self._metric(ranking.autoc_curve)
        if scores.first_stage is not None:  # Qini is an area under `policy_value`
            scores, folds = ranking.among_compliers(scores, folds)
        self.qini = ranking.rank_metric(scores, folds, ranking.qini_curve, noise, level)

    def toc(self, share: float) -> Estimate:
        """Estimate how far the effect in the best-scored `share` of rows exceeds the average.

        With an instrument, both means count every row alike, and not by its chance to comply.
        """
        arguments.share(share, "share")
        return self._metric(lambda u: np.minimum(u, share) / share - u)

    def policy_value(
        self, budget: float = 1.0, cost: float | None = None, *, versus: str = "nobody"
    ) -> ranking.PolicyEstimate:
        """Estimate what treating the best-scored rows gains, per row of the whole population.

        With an instrument, it is what a unit of that gains there: only compliers take up the
        treatment, and only they cost anything.

        Parameters
        ----------
        budget : float, default=1.0
            The share of rows to treat. Ties are broken by lot.
        cost : float, optional
            The cost of one treatment, in the outcome's units. It is taken off each effect, and
            only rows that score above it are treated, up to the budget.
        versus : {"nobody", "random", "everyone"}, default="nobody"
            The policy to compare with. "random" treats as many rows, drawn by lot.

        Returns
        -------
        An Estimate that also has `share_treated`.
        """
        if not (isinstance(budget, Real) and 0 <= budget <= 1):
            raise ValueError(f"budget must be a share in [0, 1], not {budget!r}.")
        if cost is not None and not (isinstance(cost, Real) and math.isfinite(cost)):
            raise ValueError(f"cost must be one finite number, in units of y; got {cost!r}.")
        if versus not in ("nobody", "random", "everyone"):
            raise ValueError(f"versus must be 'nobody', 'random' or 'everyone'; got {versus!r}.")
        return ranking.policy_value(
            self._scores, self._folds, budget, cost, versus, self._noise, self._level
        )

    def quantile_effects(self, n_groups: int = 5) -> Estimates:
        """Estimate the effect in equal groups by score, numbered from 1 for the highest scores."""
        return Estimates(
            "group by score",
            {group + 1: self._metric(curve) for group, curve in enumerate(_groups(n_groups))},
        )

    def quantile_scores(self, n_groups: int = 5) -> Floats:
        """Return the mean score of each group of `quantile_effects`."""
        weights = [self._scores.weight[fold.rows].sum() for fold in self._folds]
        means = [
            [np.diff(curve(fold.edges)) @ fold.priority for curve in _groups(n_groups)]
            for fold in self._folds
        ]
        return np.average(means, axis=0, weights=weights)

    def _metric(self, curve: ranking.Curve) -> Estimate:
        return ranking.rank_metric(self._scores, self._folds, curve, self._noise, self._level)

    def _blocks(self) -> list[Block]:
        metrics = {"average effect": self.average_effect, "AUTOC": self.autoc, "Qini": self.qini}
        verdict = _verdict(self.heterogeneity_p_value, self._level)
        groups = []
        if self.calibration_slope is None:
            verdict += " The scores are constant, so they rank no one."
        else:
            metrics["calibration slope"] = self.calibration_slope
            groups.append(self._group_table())
        rows = f"Measured on {self.n_rows:,} held-out rows.{left_out(self.unmatched_share)}"
        return [f"{verdict}\n{rows}", Estimates("", metrics)._table(), *groups]

    def _group_table(self) -> Table:
        labels = ["highest fifth", "second", "third", "fourth", "lowest fifth"]
        table = Estimates("effect by score", dict(zip(labels, self.quantile_effects().values())))
        return table._table().with_column(
            "mean score", map("{:.3g}".format, self.quantile_scores())
        )


class Evaluations(ByArm[Evaluation]):
    """A mapping from each arm's label to its `Evaluation` against the control."""

    @property
    def heterogeneity_p_value(self) -> float:
        """Against the hypothesis that every arm's effect is constant."""
        return combined(each.heterogeneity_p_value for each in self._granted().values())

    def _blocks(self) -> list[Block]:
        level = next((each._level for each in self._granted().values()), 0.95)
        return [f"All arms: {_verdict(self.heterogeneity_p_value, level)}", *super()._blocks()]


def _verdict(p_value: float, level: float) -> str:
    found = "Heterogeneity" if p_value < 1 - level else "No heterogeneity"
    return f"{found} found ({p_text(p_value)})."


def _groups(n_groups: int) -> list[ranking.Curve]:
    if arguments.count(n_groups, "n_groups") > MOST_GROUPS:
        raise ValueError(f"n_groups must be at most {MOST_GROUPS}, not {n_groups!r}.")

    def curve(group: int) -> ranking.Curve:
        return lambda u: np.clip(u * n_groups - group, 0, 1)

    return [curve(group) for group in range(n_groups)]


def evaluate(
    estimator: CausalEstimator,
    X: Any,
    y: ArrayLike,
    treatment: ArrayLike,
    *,
    level: float = 0.95,
    **data: Any,
) -> Any:
    """Test whether the effect varies, and what targeting by an estimator is worth.

    Each fifth of the rows is ranked by a copy of the estimator that was fitted to the others. The
    estimator itself is left as it is, fitted or not, and all of its parameters apply.

    Parameters
    ----------
    estimator : any of hterf's causal estimators
    X, y, treatment, **data
        As for its `fit`: `sample_weight`, `groups`, `propensity`, `instrument`, `event` and so on.
        Nothing is carried over from an earlier fit.
    level : float, default=0.95
        The confidence level of every interval.

    Returns
    -------
    Evaluation
        With several arms, a mapping from each one's label to its Evaluation. That has a
        `heterogeneity_p_value` too, for all the arms at once.
    """
    if not isinstance(estimator, CausalEstimator):
        raise TypeError(
            f"estimator must be one of hterf's causal estimators; got {type(estimator).__name__}. "
            "For any other model, pass its scores on held-out rows to hterf.evaluate_scores."
        )
    arguments.share(level, "level", up_to_one=False)
    sample = estimator._read_sample(X, y, treatment, **data)
    _check_groups_are_repeated(estimator, sample)
    seed = draw_seed(estimator.random_state)
    study, fold = estimator._pilot_study(sample, seed), judging_folds(sample, seed)
    fits = []
    for model in cross_fits(estimator, sample, seed):
        fits.append(model._predict_encoded(sample.X))
    modifiers = narrowed(sample, modifiers_of(model))
    predictions = np.reshape(fits, (N_FOLDS, len(fold), -1))
    with open_grower(sample, seed, estimator.n_jobs) as grower:
        noise = noise_scale(Learner(grower), study.residual)

    def evaluation(arm: int) -> Evaluation:
        scores, copies = study.scores(arm), predictions[..., arm - 1]
        priority = copies[fold, np.arange(len(fold))]
        p_value = cross_fitted_p_value(scores, priority, fold, modifiers, noise)
        share = _noise_share(copies)
        return Evaluation(scores, priority, fold, level, share, p_value, sample.outcome_name)

    return _by_arm(sample, evaluation)


def _by_arm(sample: Sample, evaluation: Callable[[int], Evaluation]) -> Any:
    return for_each_arm("the held-out effect", sample.treatments, 0, evaluation, Evaluations)


def _noise_share(copies: Floats) -> float:
    """Of the variance of (folds, rows) predictions: the jackknife's estimate, up to all of it."""
    centered = copies - copies.mean(axis=1, keepdims=True)
    noise = (len(copies) - 1) * centered.var(axis=0).mean()
    return float(noise / centered.var()) if noise < centered.var() else 1.0


def _check_groups_are_repeated(estimator: CausalEstimator, sample: Sample) -> None:
    def outcomes(rows: Sample) -> np.ndarray:
        return np.sort(rows.y + 1j * rows.arm)  # in an order that is not the rows' own

    fitted = getattr(estimator, "_sample", sample)
    forgotten = sample.cluster is None and fitted.cluster is not None
    if forgotten and np.array_equal(outcomes(fitted), outcomes(sample)):
        raise ValueError(
            "The estimator was fitted to these rows with groups=. Pass the same groups to "
            "evaluate, or its folds would part clusters and its errors would be too small."
        )


def evaluate_scores(
    scores: ArrayLike,
    X: Any,
    y: ArrayLike,
    treatment: ArrayLike,
    *,
    control: Any = None,
    level: float = 0.95,
    random_state: int | None = None,
    n_jobs: int | None = None,
    **data: Any,
) -> Any:
    """Judge any model's scores, on rows that the model was not fitted to.

    Parameters
    ----------
    scores : array-like of shape (n_samples,) or (n_samples, n_arms - 1)
        Higher for rows thought to benefit more. They need be effects only for the calibration
        slope and for a policy with a cost. Out-of-bag scores will not do: each depends on the
        other rows' outcomes. With several arms, a frame's columns are matched by label.
    X, y, treatment, **data
        The held-out rows, as for `CausalForest.fit`. X adjusts for confounding and cuts noise.
    control, random_state, n_jobs
        As for `CausalForest`.
    level : float, default=0.95
        The confidence level of every interval.
    """
    arguments.share(level, "level", up_to_one=False)
    forest = CausalForest(control=control, n_jobs=n_jobs)
    sample = forest._read_sample(X, y, treatment, **data)
    priorities = _read_priorities(scores, sample)
    study = forest._pilot_study(sample, draw_seed(random_state))
    fold = np.zeros(len(sample.y), np.intp)

    def evaluation(arm: int) -> Evaluation:
        scores, priority = study.scores(arm), priorities[arm - 1]
        return Evaluation(scores, priority, fold, level, outcome=sample.outcome_name)

    return _by_arm(sample, evaluation)


def _read_priorities(scores: Any, sample: Sample) -> list[Floats]:
    """One vector for each arm but the control."""
    names = list(map(str, sample.treatments[1:]))
    columns = [scores] * len(names)
    if len(names) > 1 and np.ndim(scores) == 2:
        table = read_table(scores)
        if sorted(table.names or names) != sorted(names) or table.n_columns != len(names):
            raise ValueError(f"scores must have one column for each of the arms {show_all(names)}.")
        sample.rows.check_index(scores, "scores")
        columns = [np.asarray(scores)[:, (table.names or names).index(name)] for name in names]
    vectors = [sample.rows.numbers(column, "scores") for column in columns]
    for vector in vectors:
        check_span(vector, "scores")
    return vectors
