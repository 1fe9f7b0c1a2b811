"""What the forests share: a model to score with, out-of-bag results and importances."""

import math
from numbers import Real
from typing import Any, cast

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from hterf._estimators.base import Estimator
from hterf._forest.importance import depth_weighted_importance
from hterf._input.arguments import count
from hterf._input.sample import Sample
from hterf._scoring import model, shapley
from hterf._scoring.container import Path
from hterf._scoring.file_format import Contents
from hterf._scoring.forest import Cells
from hterf._scoring.scorer import Scorer


class _NotAvailableError(ValueError, AttributeError):
    """An AttributeError too, since a notebook reads every attribute to show an estimator."""


def _is_a_sum(forest: ForestEstimator) -> bool:
    if isinstance(getattr(forest, "_model", None), model.SlopeModel):
        raise AttributeError(
            "GRF's estimate is a ratio, not a sum of leaves, so it has no exact SHAP values. "
            "Use CausalForest or HTERF."
        )
    return True


class ForestEstimator(Estimator):
    """`_fit` gives `_model` and `_split_counts`, and `_out_of_bag` the training rows' estimates."""

    _model: model.Model
    _split_counts: np.ndarray  # (depths, columns)

    @property
    def oob_prediction_(self) -> np.ndarray:
        """Each training row's estimate, from the trees that saw neither it nor its cluster."""
        estimate = self._once("out of bag", self._out_of_bag)
        if n_missing := np.isnan(estimate).sum():
            raise _NotAvailableError(
                f"{n_missing} training rows are in every tree's subsample, so they have no "
                "out-of-bag estimate. Raise n_estimators or lower max_samples."
            )
        result = np.empty((len(self._sample.kept), *estimate.shape[1:]))
        result[self._sample.kept] = model.clipped(estimate, self._model.bound)
        result[~self._sample.kept] = self._predict_encoded(self._sample.dropped_X)
        return result

    @property
    def feature_importances_(self) -> np.ndarray:
        """`variable_importance()` with its defaults."""
        return self.variable_importance()

    def split_frequencies(self, max_depth: int = 10) -> np.ndarray:
        """Count the splits on each column at each depth, the root first.

        Returns
        -------
        ndarray of shape (max_depth, n_features)
        """
        check_is_fitted(self)
        counts = self._split_counts[: count(max_depth, "max_depth")]
        return np.pad(counts, ((0, max_depth - len(counts)), (0, 0)))

    def variable_importance(self, max_depth: int = 4, decay: float = 2) -> np.ndarray:
        """Each column's share of the splits at depth k, averaged with weights k^-decay.

        Returns
        -------
        ndarray of shape (n_features,)
            Sums to 1, or is all 0 if the model is a constant.
        """
        if not (isinstance(decay, Real) and 0 <= float(decay) < math.inf):
            raise ValueError(f"decay must be a finite number of at least 0, not {decay!r}.")
        return depth_weighted_importance(self.split_frequencies(max_depth), decay)

    @available_if(_is_a_sum)
    def shap_values(self, X: Any) -> np.ndarray:
        """Divide each row's estimate among the columns, by exact path-dependent TreeSHAP.

        They describe the fitted model, not what would happen if a column were changed.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In the order of the training columns. With `expected_value_`, a row sums to its
            estimate; for a 0/1 outcome, to the effect before it is clipped to [-1, 1].
        """
        cells = self._cells(self._encode(X))
        return cast(model.SumModel, self._model).effects_of(
            lambda term: shapley.shapley_values(*self._explained(term), cells, self.n_jobs)
        )

    @property
    def expected_value_(self) -> Any:
        """The estimate when no column is known, from which `shap_values` start."""
        _is_a_sum(self)
        check_is_fitted(self)
        return cast(model.SumModel, self._model).effects_of(
            lambda term: np.asarray(shapley.expected_value(*self._explained(term)))
        )[()]

    def save(self, path: Path) -> None:
        """Write a file for `hterf.load`: the model and its columns, without the training rows.

        If saving fails, any older file at `path` stays whole.
        """
        self._scorer().save(path)

    def _scorer(self) -> Scorer:
        check_is_fitted(self)
        return Scorer(Contents(self._model, self._sample.schema, self._sample.treatments))

    def _explained(self, term: model.Term) -> tuple[model.Ensemble, shapley.Means]:
        """The model, and the training means of its trend's parts."""
        effect = term.mean
        return effect, self._once(
            f"trend means {id(term)}",
            lambda: shapley.trend_means(effect.trend, self._sample.X, self.n_jobs),
        )

    def _out_of_bag(self) -> np.ndarray:
        raise NotImplementedError

    def _cells(self, X: np.ndarray) -> Cells:
        return Cells.of(X, self._sample.schema.n_levels)

    def _predict_encoded(self, X: np.ndarray) -> np.ndarray:
        return model.predict(self._model, self._cells(X), self.n_jobs)


class IntervalForest(ForestEstimator):
    """A forest that has intervals."""

    def predict_interval(self, X: Any, level: float = 0.95) -> np.ndarray:
        """Confidence intervals for the mean effect at each row, not for one individual's effect.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lower and upper ends.
        """
        return self._interval(self._cells(self._encode(X)), level)

    def _interval(self, cells: Cells, level: float) -> np.ndarray:
        return model.predict_interval(self._model, cells, level, self.n_jobs)


def limits_of_inference(sample: Sample) -> dict[str, float]:
    """A model's `bound` and `degrees_of_freedom`."""
    n_clusters = math.inf if sample.cluster is None else float(sample.cluster.max() + 1)
    return {
        "bound": 1.0 if sample.binary_outcome else math.inf,
        "degrees_of_freedom": n_clusters - 2,
    }
