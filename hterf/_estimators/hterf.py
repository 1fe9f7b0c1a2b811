"""The algorithm of Jocteur, Maume-Deschamps and Ribereau (2024), with its published settings."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from hterf._causal.difference import fit_difference
from hterf._estimators.base import CausalEstimator
from hterf._estimators.forest import IntervalForest, limits_of_inference
from hterf._estimators.parameters import plan_of
from hterf._forest.grow import Grower, Grown
from hterf._forest.jackknife import infinitesimal_jackknife, trees_needed
from hterf._forest.neighbours import forest_weights
from hterf._forest.sampling import Subsampling
from hterf._scoring import model
from hterf._scoring.forest import Cells
from hterf._scoring.privacy import recode


class HTERF(CausalEstimator, IntervalForest):
    """Honest trees that split on the difference between their children's effects.

    It is the paper's method, for study and comparison. It does not weight by a propensity, so
    under confounding it relies on its centering alone: prefer `CausalForest`.

    Parameters
    ----------
    n_estimators : int, default=500
    centering : "forest", None or a scikit-learn regressor, default="forest"
        The model of the outcome in one arm that is taken off y. It learns from the controls, or
        from the treated if they are over 55% of the rows. "forest" is tuned out of bag.
    max_samples : float, default=0.7
        The share of the rows, or of the clusters, that each tree draws without replacement.
    honest_fraction : float, default=0.5
        The share of that subsample which chooses the splits. The rest fills the leaves.
    min_samples_leaf : int, default=5
        The fewest splitting rows of each arm in a leaf.
    max_features : int, float, "sqrt" or "log2", optional
        The columns searched at each split. By default, all.
    max_depth : int, optional
    control : label, optional
        The control's label, if the treatment is not 0/1 or bool.
    n_jobs : int, optional
        Threads. By default, all cores. Results do not depend on it.
    random_state : int or RandomState, optional
    verbose : bool, optional
        Whether to show a progress bar. By default, only for a long fit in a terminal or notebook.

    Attributes
    ----------
    centered_y_ : ndarray of shape (n_samples,)
        y less the centering model's prediction; 0 for rows of weight 0.
    """

    _grown: Grown
    _subsampling: Subsampling

    def __init__(
        self,
        n_estimators: int = 500,
        *,
        centering: Any = "forest",
        max_samples: float = 0.7,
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
        self.centering = centering
        self.max_samples = max_samples
        self.honest_fraction = honest_fraction
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.max_depth = max_depth
        self.control = control
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def forest_weights(self, X: Any) -> sparse.csr_array:
        """The weight of each training row in each row's estimate: Equations 3.3 and 3.4.

        Returns
        -------
        sparse array of shape (n_samples, n_training_samples)
            A row sums to 1 over each arm. The effect is the weighted sum of `centered_y_` over
            the treated, less that over the controls.
        """
        cells, rows = self._as_grown(self._read(X)), self._sample.rows
        alpha = forest_weights(self._grown, self._subsampling, self._sample, cells, self.n_jobs)
        if self._sample.source is None and self._sample.kept.all():
            return alpha
        entries = alpha.data, np.asarray(rows.kept)[alpha.indices], alpha.indptr
        alpha = sparse.csr_array(entries, (len(cells.X), rows.n_rows))
        alpha.sum_duplicates()
        return alpha

    def _fit(self, grower: Grower) -> dict[str, Any]:
        sample = grower.sample
        plan = plan_of(self, sample.X.shape[1])
        if isinstance(self.centering, str) and self.centering != "forest":
            raise ValueError(
                f'centering must be "forest", None or a regressor, not {self.centering!r}.'
            )
        grown, centered = fit_difference(grower, self.centering, plan)
        effect = model.Ensemble(forest=grown.averaged())
        return {
            "centered_y_": sample.to_user_rows(centered, 0),
            "_grown": grown,
            "_subsampling": plan.subsampling,
            "_model": model.SumModel.of(effect, **limits_of_inference(sample)),
            "_split_counts": grown.split_counts(sample.X.shape[1]),
        }

    def _out_of_bag(self) -> np.ndarray:
        return self._grown.out_of_bag(self._grown_cells(self._sample.X), self.n_jobs)[:, 0]

    def _as_grown(self, cells: Cells) -> Cells:
        """The model's cells for the trees as they were grown, with rare labels still unseen."""
        return self._grown_cells(recode(cells.X, self._schema, self._sample.schema))

    def _interval(self, cells: Cells, level: float) -> np.ndarray:
        model.check_level(level)
        sample, n_trees = self._sample, self._grown.forest.n_trees
        if self._subsampling.fraction == 1 or n_trees < 2:
            raise ValueError("HTERF's intervals need max_samples below 1, and thousands of trees.")
        unit_rows = np.arange(len(sample.y))
        if sample.cluster is not None:
            unit_rows = np.unique(sample.cluster, return_index=True)[1]
        needed = self._once(
            "trees needed",
            lambda: trees_needed(self._grown, unit_rows, self._grown_cells(sample.X)),
        )
        if n_trees < needed:  # the advice has a margin, since `needed` is itself an estimate
            raise ValueError(
                f"With {n_trees} trees, Monte Carlo error swamps the jackknife. Refit with "
                f"n_estimators={1000 * math.ceil(1.5 * needed / 1000)} trees, or use CausalForest."
            )
        error = np.sqrt(infinitesimal_jackknife(self._grown, unit_rows, self._as_grown(cells)))
        estimate = model.predict(self._model, cells, self.n_jobs)
        return model.interval_around(estimate, error, level, self._model)
