"""Judge a model's effects on rows that it has not seen."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from hterf._causal.scores import Scores
from hterf._estimators.base import CausalEstimator, draw_seed
from hterf._estimators.causal_forest import CausalForest
from hterf._estimators.regression import RegressionForest
from hterf._forest.sampling import assign_folds
from hterf._forest.targets import check_span
from hterf._inference import ranking
from hterf._inference.averages import average_effect
from hterf._inference.estimates import Codes, Estimate, Floats, estimating
from hterf._inference.tables import Estimates, Report, Table, left_out
from hterf._input import arguments
from hterf._input.checks import check_arms
from hterf._input.sample import Sample, causal_sample

# The rows are cut into six folds. Two only train; each later one is scored by a model of those
# before it. Plain cross-fitting would let two folds each vouch for the other's noise, which up to
# doubles the variance of every metric below without showing in its standard error.
N_FOLDS = 6
N_TRAINING_FOLDS = 2
MOST_GROUPS = 100


class Evaluation(Report):
    """How well scores find the rows that benefit, measured on held-out rows.

    Made by `evaluate` and `evaluate_scores`.

    Attributes
    ----------
    heterogeneity_p_value : float
        One-sided, against the hypothesis that the effect does not rise with the score.
        Where a model's scores are constant, `evaluate` tests a small forest's instead.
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
        evidence: Scores,
        scores: Floats,
        fold: Codes,
        level: float,
        tested: Floats | None = None,
    ) -> None:
        matched = evidence.matched
        self.unmatched_share = evidence.unmatched_share
        self.n_rows = int(matched.sum())
        self._evidence = evidence = evidence.take(matched)
        tested = (scores if tested is None else tested)[matched]
        scores, fold = scores[matched], fold[matched]
        self._level = level
        with estimating("the held-out effect", "More rows or clusters are needed."):
            self.average_effect = average_effect(evidence, "all", level)
            self._folds = folds = ranking.rank_folds(evidence, scores, fold)
            self.heterogeneity_p_value = ranking.heterogeneity_p_value(evidence, tested, folds)
            self.calibration_slope = ranking.calibration_slope(evidence, scores, folds, level)
        self.autoc = self._metric(ranking.autoc_curve)
        self.qini = self._metric(ranking.qini_curve)

    def toc(self, share: float) -> Estimate:
        """Estimate how far the effect in the best-scored `share` of rows exceeds the average."""
        arguments.share(share, "share")
        return self._metric(lambda u: np.minimum(u, share) / share - u)

    def policy_value(
        self, budget: float = 1.0, cost: float | None = None, *, versus: str = "nobody"
    ) -> Estimate:
        """Estimate what treating the best-scored rows gains, per row of the whole population.

        Parameters
        ----------
        budget : float, default=1.0
            The share of rows to treat. Ties are broken by lot.
        cost : float, optional
            The cost of one treatment, in the outcome's units. It is taken off each effect, and
            only rows that score above it are treated, up to the budget.
        versus : {"nobody", "random", "everyone"}, default="nobody"
            The policy to compare with. "random" treats as many rows, drawn by lot.
        """
        if not (isinstance(budget, Real) and 0 <= budget <= 1):
            raise ValueError(f"budget must be a share in [0, 1], not {budget!r}.")
        if cost is not None and not (isinstance(cost, Real) and math.isfinite(cost)):
            raise ValueError(f"cost must be one finite number, in units of y; got {cost!r}.")
        if versus not in ("nobody", "random", "everyone"):
            raise ValueError(f"versus must be 'nobody', 'random' or 'everyone'; got {versus!r}.")
        return ranking.policy_value(self._evidence, self._folds, budget, cost, versus, self._level)

    def quantile_effects(self, n_groups: int = 5) -> Estimates:
        """Estimate the effect in equal groups by score, numbered from 1 for the highest scores."""
        return Estimates(
            "group by score",
            {group + 1: self._metric(curve) for group, curve in enumerate(_groups(n_groups))},
        )

    def quantile_scores(self, n_groups: int = 5) -> Floats:
        """Return the mean score of each group of `quantile_effects`."""
        weights = [self._evidence.weight[fold.rows].sum() for fold in self._folds]
        means = [
            [np.diff(curve(fold.edges)) @ fold.scores for curve in _groups(n_groups)]
            for fold in self._folds
        ]
        return np.average(means, axis=0, weights=weights)

    def _metric(self, curve: ranking.Curve) -> Estimate:
        return ranking.rank_metric(self._evidence, self._folds, curve, self._level)

    def _blocks(self) -> list[str | Table]:
        p_value = self.heterogeneity_p_value
        metrics = {"average effect": self.average_effect, "AUTOC": self.autoc, "Qini": self.qini}
        found = p_value < 1 - self._level
        verdict = f"{'Heterogeneity' if found else 'No heterogeneity'} found (p = {p_value:.2g})."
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
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    propensity: ArrayLike | None = None,
    level: float = 0.95,
) -> Evaluation:
    """Test whether an estimator finds real heterogeneity, and what targeting by it is worth.

    Copies of the estimator are fitted on 2, 3, 4 and 5 sixths of the data, and each scores the
    next sixth. The estimator itself is left as it is, fitted or not. Its `control`,
    `random_state` and `n_jobs` apply, and so do its `outcome_model` and `propensity_model`.

    Parameters
    ----------
    estimator : CausalForest, HTERF, GRF, TLearner or SLearner
    X, y, treatment, sample_weight, groups, propensity
        As for `fit`. Nothing is carried over from an earlier fit.
    level : float, default=0.95
        The confidence level of every interval.
    """
    if not isinstance(estimator, CausalEstimator):
        raise TypeError(
            f"estimator must be one of hterf's causal estimators; got {type(estimator).__name__}. "
            "For any other model, pass its scores on held-out rows to hterf.evaluate_scores."
        )
    arguments.share(level, "level", up_to_one=False)
    sample = causal_sample(
        X,
        y,
        treatment,
        control=estimator.control,
        sample_weight=sample_weight,
        groups=groups,
        propensity=propensity,
    )
    _check_groups_are_repeated(estimator, sample)
    seed = draw_seed(estimator.random_state)
    evidence = estimator._pilot_study(sample, seed).scores()
    fold = assign_folds(sample, N_FOLDS, seed)
    scores, tested = np.empty((2, len(fold)))
    for label in range(N_TRAINING_FOLDS, N_FOLDS):
        earlier, rows = np.flatnonzero(fold < label), fold == label
        model = _refit(estimator, sample, earlier)
        scores[rows] = tested[rows] = model._predict_encoded(sample.X[rows])
        if np.ptp(scores[rows]) == 0:
            probe = _fit_probe(sample, evidence, earlier, seed, estimator.n_jobs)
            tested[rows] = probe._predict_encoded(sample.X[rows])
    rows = fold >= N_TRAINING_FOLDS
    return Evaluation(evidence.take(rows), scores[rows], fold[rows], level, tested[rows])


def _check_groups_are_repeated(estimator: CausalEstimator, sample: Sample) -> None:
    fitted = getattr(estimator, "_sample", sample)
    if sample.cluster is None and fitted.cluster is not None and np.array_equal(fitted.y, sample.y):
        raise ValueError(
            "The estimator was fitted to these rows with groups=. Pass the same groups to "
            "evaluate, or its folds would part clusters and its errors would be too small."
        )


def _refit(estimator: CausalEstimator, sample: Sample, rows: Codes) -> CausalEstimator:
    part = sample.take(rows)
    try:
        check_arms(part.treated, part.cluster, part.treatments)
        return clone(estimator)._fit_sample(part)
    except ValueError as error:
        raise ValueError(
            f"Holding rows out leaves {len(rows):,} of {len(sample.y):,} to fit on, "
            f"and that fit failed: {error}"
        ) from error


def _fit_probe(
    sample: Sample, evidence: Scores, rows: Codes, seed: int, n_jobs: int | None
) -> RegressionForest:
    """A coarse guess at where the effect is high, to test with where the model offers none.

    A model that predicts a constant until it is sure would waste the test's power. The mean of
    (w - e) (y - m - (w - e) c) at x is e (1 - e) (tau - c), so shallow trees are fitted to that.
    """
    target = evidence.factor[rows] * ranking.less_constant_effect(evidence, rows)
    forest = RegressionForest(
        100, max_depth=2, min_samples_leaf=len(rows) // 10, n_jobs=n_jobs, random_state=seed
    )
    return forest._fit_sample(replace(sample.take(rows), y=target))


def evaluate_scores(
    scores: ArrayLike,
    X: Any,
    y: ArrayLike,
    treatment: ArrayLike,
    *,
    control: Any = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    propensity: ArrayLike | None = None,
    level: float = 0.95,
    random_state: int | None = None,
    n_jobs: int | None = None,
) -> Evaluation:
    """Judge any model's scores, on rows that the model was not fitted to.

    Parameters
    ----------
    scores : array-like of shape (n_samples,)
        Higher for rows thought to benefit more. They need be effects only for the calibration
        slope and for a policy with a cost. Out-of-bag scores will not do: each depends on the
        other rows' outcomes.
    X, y, treatment, sample_weight, groups, propensity
        The held-out rows, as for `fit`. X serves to adjust for confounding and to cut noise.
    control, random_state, n_jobs
        As for `CausalForest`.
    level : float, default=0.95
        The confidence level of every interval.
    """
    arguments.share(level, "level", up_to_one=False)
    sample = causal_sample(
        X,
        y,
        treatment,
        control=control,
        sample_weight=sample_weight,
        groups=groups,
        propensity=propensity,
    )
    values = sample.rows.numbers(scores, "scores")
    check_span(values, "scores")
    evidence = CausalForest(n_jobs=n_jobs)._pilot_study(sample, draw_seed(random_state)).scores()
    return Evaluation(evidence, values, np.zeros(len(values), np.intp), level)
