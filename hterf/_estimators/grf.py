"""The causal forest of Athey, Tibshirani and Wager (2019)."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hterf._causal.published import local_centering
from hterf._estimators.base import CausalEstimator
from hterf._estimators.forest import IntervalForest, limits_of_inference
from hterf._estimators.parameters import plan_of
from hterf._forest.grow import Grower, Grown
from hterf._forest.targets import Scale, slope_target
from hterf._scoring.model import SlopeModel, local_slope

BALANCE = 0.05  # the least share of each arm that a split leaves on either side


class GRF(CausalEstimator, IntervalForest):
    """A generalized random forest: gradient splits, and a locally weighted slope of y on w.

    Both y and w are first centered by out-of-bag regression forests.

    Parameters
    ----------
    n_estimators : int, default=2000
    max_samples : float, default=0.5
        The share of the rows, or of the clusters, that each tree draws without replacement.
        Intervals need 0.5 or less.
    honest_fraction : float, default=0.5
        The share of that subsample which chooses the splits. The rest fills the leaves.
    min_samples_leaf : int, default=5
        The fewest splitting rows of each arm in a leaf.
    max_features : int, float, "sqrt" or "log2", optional
        The columns searched at each split. By default, sqrt(n_features) + 20.
    max_depth : int, optional
    control : label, optional
        The control's label, if the treatment is not 0/1 or bool.
    n_jobs : int, optional
        Threads. By default, all cores. Results do not depend on it.
    random_state : int or RandomState, optional
    verbose : bool, optional
        Whether to show a progress bar. By default, only for a long fit in a terminal or notebook.
    """

    _grown: Grown
    _model: SlopeModel

    def __init__(
        self,
        n_estimators: int = 2000,
        *,
        max_samples: float = 0.5,
        honest_fraction: float = 0.5,
        min_samples_leaf: int = 5,
        max_features: float | str | None = None,
        max_depth: int | None = None,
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
        self.control = control
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _fit(self, grower: Grower) -> dict[str, Any]:
        sample, n_columns = grower.sample, grower.sample.X.shape[1]
        searched = math.ceil(math.sqrt(n_columns)) + 20
        plan = plan_of(self, n_columns, min_share=BALANCE, max_features=searched)
        scale = Scale.of(sample.y, sample.weight)
        outcome, dose = local_centering(grower, scale.standardise(sample.y), plan)
        bag_size = 2 if plan.subsampling.fraction <= 0.5 else 1
        plan = replace(plan, subsampling=replace(plan.subsampling, bag_size=bag_size))
        grown = grower.grow(slope_target(outcome, sample.weight, sample.treated, dose), plan)
        return {
            "_grown": grown,
            "_model": SlopeModel(grown.forest, scale.unit, bag_size, **limits_of_inference(sample)),
            "_split_counts": grown.split_counts(n_columns),
        }

    def _out_of_bag(self) -> np.ndarray:
        moments = self._grown.out_of_bag(self._grown_cells(self._sample.X), self.n_jobs)
        return self._model.scale * local_slope(moments)[0]
