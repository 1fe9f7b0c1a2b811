"""A plain regression forest on the same kernel."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from hterf._estimators.forest import ForestEstimator
from hterf._estimators.parameters import plan_of
from hterf._forest.grow import Grower, Grown
from hterf._forest.sampling import by_weight
from hterf._forest.targets import Scale, mean_target
from hterf._input.sample import regression_sample
from hterf._scoring.model import Ensemble, SumModel


class RegressionForest(RegressorMixin, ForestEstimator):
    """A random forest of CART trees on subsamples, with out-of-bag predictions.

    Parameters
    ----------
    n_estimators : int, default=200
    max_samples : float, default=0.5
        The share of the rows, or of the clusters, that each tree draws without replacement.
    honest_fraction : float, optional
        The share of that subsample which chooses the splits, while the rest fills the leaves.
        By default the whole subsample does both.
    min_samples_leaf : int, default=5
    max_features : int, float, "sqrt" or "log2", optional
        The columns searched at each split. By default, all.
    max_depth : int, optional
    n_jobs : int, optional
        Threads. By default, all cores. Results do not depend on it.
    random_state : int or RandomState, optional
    verbose : bool, optional
        Whether to show a progress bar. By default, only for a long fit in a terminal or notebook.
    """

    __metadata_request__fit: ClassVar = {"groups": True, "sample_weight": True}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    _grown: Grown
    _center: float

    def __init__(
        self,
        n_estimators: int = 200,
        *,
        max_samples: float = 0.5,
        honest_fraction: float | None = None,
        min_samples_leaf: int = 5,
        max_features: float | str | None = None,
        max_depth: int | None = None,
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
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the mean of y given X. The arguments are those of `CausalForest.fit`."""
        return self._fit_sample(regression_sample(X, y, sample_weight=sample_weight, groups=groups))

    def _fit(self, grower: Grower) -> dict[str, Any]:
        sample = grower.sample
        plan = plan_of(self, sample.X.shape[1], honest=self.honest_fraction is not None)
        scale = Scale.of(sample.y, sample.weight)
        subsampling, weight = by_weight(plan.subsampling, grower.units, sample.weight)
        target = mean_target(scale.standardise(sample.y), weight)
        grown = grower.grow(target, replace(plan, subsampling=subsampling))
        grown = grown.with_values(grown.forest.value[:, 0] * scale.unit)
        return {
            "_grown": grown,
            "_center": scale.center,
            "_model": SumModel.of(Ensemble(scale.center, forest=grown.averaged())),
            "_split_counts": grown.split_counts(sample.X.shape[1]),
        }

    def _out_of_bag(self) -> np.ndarray:
        return (
            self._center
            + self._grown.out_of_bag(self._grown_cells(self._sample.X), self.n_jobs)[:, 0]
        )
