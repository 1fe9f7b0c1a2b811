"""The estimator to pick: HTERF trees inside a pipeline that tunes itself."""

from typing import Any

import numpy as np

from hterf._causal.arms import Arms
from hterf._causal.backfit import fit_terms
from hterf._causal.centering import Centering, center
from hterf._causal.study import Study
from hterf._estimators.base import CausalEstimator
from hterf._estimators.forest import IntervalForest, limits_of_inference
from hterf._estimators.parameters import plan_of
from hterf._forest.grow import Grower
from hterf._learner.learner import Learner
from hterf._learner.plans import BALANCE, leaf_size, subsample
from hterf._scoring import model


class CausalForest(CausalEstimator, IntervalForest):
    """A causal forest that needs no tuning.

    It centers y and the treatment with cross-fitted models, and then blends boosted, shrunken
    HTERF forests with a smooth trend. Every amount of shrinkage is chosen out of bag.

    Parameters
    ----------
    n_estimators : int, default=150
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
        Models of E[y | x] and of P(treated | x) to center with, in place of the built-in ones.
        They are cross-fitted on five folds, with each level of a category as an indicator. A
        propensity given to `fit` comes before any model.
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

    _held_out: Study
    _always_in_bag: np.ndarray

    def __init__(
        self,
        n_estimators: int = 150,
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
        """Each row's mean outcome under each arm.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            In the order of `treatments_`: control first. The difference is `predict(X)`.
        """
        return self._predict_outcomes(X)

    def _fit(self, grower: Grower) -> dict[str, Any]:
        sample, (n_rows, n_columns) = grower.sample, grower.sample.X.shape
        share, leaf = subsample(n_rows, 0.7), leaf_size(n_rows, 3)
        plan = plan_of(self, n_columns, min_share=BALANCE, max_samples=share, min_samples_leaf=leaf)
        learner = Learner(grower)
        centering = self._center(learner)
        effects, terms = fit_terms(learner, centering, plan)

        treatment, (mean, unit) = centering.treatment, centering.scale
        baseline = model.Term((centering.baseline.fit * unit + mean).model())
        offsets, doses = treatment.levels()
        low, high = float(sample.y.min()), float(sample.y.max())
        outcomes = model.Outcomes(baseline, offsets, low, high, doses)
        heterogeneous, first = any(effect.fit.parts for effect in effects), effects[0].grown
        return {
            "heterogeneous_": heterogeneous,
            "_model": model.SumModel(
                tuple(terms), treatment.loadings, outcomes, **limits_of_inference(sample)
            ),
            "_held_out": centering.study(np.column_stack([each.fit.held_out for each in effects])),
            "_always_in_bag": first.n_out_of_bag(n_rows) == 0,
            "_split_counts": first.split_counts(n_columns) * heterogeneous,
        }

    def _center(self, learner: Learner) -> Centering:
        return center(learner, Arms.fit(learner, self.propensity_model), self.outcome_model)

    def _study(self) -> Study:
        return self._held_out

    def _out_of_bag(self) -> np.ndarray:
        return np.where(self._always_in_bag, np.nan, self._held_out.effects[:, 0])
