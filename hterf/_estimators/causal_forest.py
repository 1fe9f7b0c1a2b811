"""The estimator to pick: HTERF trees inside a pipeline that tunes itself."""

from dataclasses import replace
from typing import Any

import numpy as np

from hterf._estimators.base import CausalEstimator
from hterf._estimators.forest import IntervalForest, limits_of_inference
from hterf._estimators.parameters import plan_of
from hterf._scoring import model
from hterf._statistics.centering import Nuisance, center, fit_mean
from hterf._statistics.effect import fit_effect, fit_spread
from hterf._statistics.plans import leaf_size
from hterf._statistics.trend import TrendFitter
from hterf._training.grow import Nursery, open_nursery
from hterf._training.targets import standardise

K = dict(share=0.0)


class CausalForest(CausalEstimator, IntervalForest):
    """A causal forest that needs no tuning.

    It centers y and the treatment with cross-fitted models, and then blends boosted, shrunken
    HTERF forests with an additive trend. Every amount of shrinkage is chosen out of bag.

    Parameters
    ----------
    n_estimators : int, default=200
        The trees in the main forest. Boosting may add smaller forests.
    max_samples : float, optional
        The share of the rows, or of the clusters, that each tree draws without replacement. By
        default it follows from the number of rows.
    honest_fraction : float, default=0.5
        The share of that subsample which chooses the splits. The rest fills the leaves.
    min_samples_leaf : int, optional
        The fewest splitting rows of each arm in a leaf. By default it grows with the rows.
    max_features : int, float, "sqrt" or "log2", optional
        The most columns searched at each split.
    max_depth : int, optional
    outcome_model, propensity_model : scikit-learn estimator, optional
        Models of E[y | x] and of P(treated | x) to use in place of the built-in ones. They are
        cross-fitted on five folds, with each level of a category as an indicator.
    control : label, optional
        The control's label, if the treatment is not 0/1 or bool.
    n_jobs : int, optional
        Threads. By default, all cores. Results do not depend on it.
    random_state : int or RandomState, optional
    verbose : bool, optional
        Whether to show a progress bar. By default, only for a long fit in a terminal or notebook.

    Attributes
    ----------
    heterogeneous_ : bool
        False if nothing predicted the effect out of bag. The effect is then a constant, and the
        importances are all 0. For a test with a p-value, use `hterf.evaluate`.
    treatments_ : tuple
        The labels of the control and of the treatment.
    """

    _held_out: Nuisance

    def __init__(
        self,
        n_estimators: int = 200,
        *,
        max_samples: float | None = None,
        honest_fraction: float = 0.5,
        min_samples_leaf: int | None = None,
        max_features: float | str | None = None,
        max_depth: int | None = None,
        outcome_model: Any = None,
        propensity_model: Any = None,
        control: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.honest_fraction = honest_fraction
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.max_depth = max_depth
        self.outcome_model = outcome_model
        self.propensity_model = propensity_model
        self.control = control
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def predict_outcomes(self, X: Any) -> np.ndarray:
        """Each row's mean outcome under each arm. The first call fits one more model.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            In the order of `treatments_`: control first. The difference is `predict(X)`.
        """
        cells, sample = self._cells(self._encode(X)), self._sample
        share, mean = self._once("outcomes", self._fit_outcomes)
        effect = model.predict(self._model, cells, self.n_jobs)
        control = mean.predict(cells, self.n_jobs) - share * effect
        if sample.binary_outcome:
            control = control.clip(np.maximum(0, -effect), np.minimum(1, 1 - effect))
        outcomes = np.column_stack([control, control + effect])
        return outcomes.clip(0, 1) if sample.binary_outcome else outcomes

    def _fit_outcomes(self) -> tuple[float, model.Ensemble]:
        """The treated share s, and a model of y - (w - s) tau."""
        sample = self._sample
        share = float(np.average(sample.treated, weights=sample.weight))
        target = sample.y - (sample.treated - share) * self._held_out.effect
        z, centre, scale = standardise(target, sample.weight)
        with open_nursery(sample, self._seed, self.n_jobs, self.verbose) as nursery:
            mean = fit_mean(nursery, TrendFitter(nursery), z, 4).model.scaled(scale)
        return share, replace(mean, constant=mean.constant + centre)

    def _fit(self, nursery: Nursery) -> dict[str, Any]:
        sample, (n_rows, n_columns) = nursery.sample, nursery.sample.X.shape
        plan = plan_of(self, n_columns, max_samples=0.7, min_samples_leaf=leaf_size(n_rows))
        plan = replace(plan, limits=replace(plan.limits, min_share=K["share"]))
        y, centre, scale = standardise(sample.y, sample.weight)
        trends = TrendFitter(nursery)
        centering = center(nursery, trends, y, self.outcome_model, self.propensity_model)
        effect = fit_effect(nursery, trends, centering, plan)
        spread = fit_spread(nursery, centering.problem, effect, plan)
        spread = model.Spread(
            spread.floor * scale**2,
            spread.bags.scaled(scale),
            spread.bag_size,
            tuple(bias.scaled(scale) for bias in spread.biases),
        )
        mean = centre + scale * (y - centering.problem.outcome)
        heterogeneous = not effect.fit.is_constant
        return {
            "heterogeneous_": heterogeneous,
            "_held_out": Nuisance(centering.propensity, mean, scale * effect.fit.held_out),
            "_model": model.SumModel(
                effect.fit.model.scaled(scale), spread, **limits_of_inference(sample)
            ),
            "_split_counts": effect.forest.split_counts(n_columns) * heterogeneous,
        }

    def _nuisance(self) -> Nuisance:
        return self._held_out

    def _out_of_bag(self) -> np.ndarray:
        return self._held_out.effect
