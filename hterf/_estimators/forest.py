"""What the forests share: a model to score with, out-of-bag results and importances."""

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from hterf._estimators.base import Estimator
from hterf._forest.importance import depth_weighted_importance
from hterf._input.arguments import count
from hterf._input.sample import Sample
from hterf._input.schema import Schema
from hterf._scoring import model, privacy
from hterf._scoring.container import Path
from hterf._scoring.drift import Drift, Profile
from hterf._scoring.file_format import Contents
from hterf._scoring.forest import Cells
from hterf._scoring.outcomes import predict_outcomes, with_calibrated_risks
from hterf._scoring.scorer import NotAvailableError, Scorer, check_is_a_sum
from hterf._scoring.shapley import Background

BACKGROUND_ROWS = 40_000  # give a mean to within 0.005 standard deviations
CALIBRATION_ROWS = 4096  # to find how far keeping risks within 0 and 1 moves their mean


def _is_a_sum(forest: ForestEstimator) -> bool:
    return not hasattr(forest, "_model") or bool(check_is_a_sum(forest._model))


class ForestEstimator(Estimator):
    """`_fit` gives `_model` and `_split_counts`, and `_out_of_bag` the training rows' estimates.

    If the model needs only some columns, `_fit` also gives their positions as `_model_columns`.
    """

    _model: model.Model
    _schema: Schema  # the model's: it lacks the sample's rare labels, and perhaps some columns
    _metadata: dict[str, Any]
    _split_counts: np.ndarray  # (depths, columns)
    _is_shard = False  # whether a label is rare is then judged over all the shards

    @property
    def oob_prediction_(self) -> np.ndarray:
        """Each training row's estimate, from the trees that saw neither it nor its cluster."""
        estimate = self._once("out of bag", self._out_of_bag)
        if n_missing := np.isnan(estimate).sum():
            raise NotAvailableError(
                f"{n_missing} training rows are in every tree's subsample, so they have no "
                "out-of-bag estimate. Raise n_estimators or lower max_samples."
            )
        left_out = self._predict_encoded(self._sample.dropped_X)
        return self._sample.to_user_rows(model.clipped(estimate, self._model.bound), left_out)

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
        ndarray of shape (n_samples, n_features), or (n_samples, n_features, n_arms - 1)
            In the order of the model's columns. With `expected_value_`, a row sums to its
            estimate; for a 0/1 outcome or a censored time, to the effect before it is clipped.
        """
        return self._scorer().shap_values(X, n_jobs=self.n_jobs)

    @property
    def expected_value_(self) -> Any:
        """The estimate when no column is known, from which `shap_values` start."""
        return self._scorer().expected_value

    @property
    def metadata(self) -> dict[str, Any]:
        """What a saved model says of itself: see `Scorer.metadata`."""
        return self._scorer().metadata

    def drift(self, X: Any) -> Drift:
        """Say, by column, what is new, missing, out of range or shifted since training."""
        return self._scorer().drift(X)

    def unfamiliar(self, X: Any) -> np.ndarray:
        """Flag the rows unlike any in training: see `Scorer.unfamiliar`."""
        return self._scorer().unfamiliar(X)

    def save(self, path: Path, *, notes: Any = None) -> None:
        """Write a file for `hterf.load`: the model and its columns, without the training rows.

        If saving fails, any older file at `path` stays whole.

        Parameters
        ----------
        notes : text, or any value that JSON can hold, optional
            It becomes the loaded model's `metadata["notes"]`.
        """
        self._scorer().save(path, notes=notes)

    def _finish(self, sample: Sample, fitted: dict[str, Any]) -> dict[str, Any]:
        """Take out of the model what its file may not show, so that the two score alike."""
        columns = list(fitted.pop("_model_columns", range(sample.X.shape[1])))
        schema = source = sample.schema.select(set(columns))
        if not self._is_shard:
            counts = privacy.level_counts(sample.schema, sample.X)
            schema = privacy.published_schema(source, [counts[j] for j in columns])
        result = privacy.relabelled(fitted["_model"], source, schema)
        result = privacy.with_blurred_knots(
            result, schema, lambda j: sample.X[:, columns[j]], self.n_jobs
        )
        if isinstance(result, model.SumModel) and result.outcomes:
            result = replace(
                result, outcomes=_finished_outcomes(result, result.outcomes, sample, schema)
            )
        return fitted | {
            "_model": result,
            "_schema": schema,
            "_metadata": describe(self, len(sample.y)),
        }

    def _scorer(self) -> Scorer:
        return self._once("scorer", lambda: Scorer(self._contents()))

    def _contents(self) -> Contents:
        sample, schema, backgrounds = self._sample, self._schema, None
        X = privacy.recode(sample.X, sample.schema, schema)
        if isinstance(self._model, model.SumModel):
            terms, rows = self._model.terms, _some_rows(X, BACKGROUND_ROWS)
            backgrounds = tuple(Background.of(term.mean, rows, self.n_jobs) for term in terms)
        profile = Profile.of(schema, X, np.isnan(sample.X)[:, list(schema.needed) or slice(None)])
        return Contents(
            self._model, schema, sample.treatments, backgrounds, profile, self._metadata
        )

    def _out_of_bag(self) -> np.ndarray:
        raise NotImplementedError

    def _read(self, X: Any) -> Cells:
        """The model's cells of a frame or an array."""
        check_is_fitted(self)
        return Cells.of(self._schema.encode(X), self._schema.n_levels)

    def _cells(self, X: np.ndarray) -> Cells:
        """The model's cells of rows that are encoded as the sample's are."""
        return Cells.of(privacy.recode(X, self._sample.schema, self._schema), self._schema.n_levels)

    def _grown_cells(self, X: np.ndarray) -> Cells:
        """Cells of such rows for trees as they were grown, which know every label."""
        return Cells.of(X, self._sample.schema.n_levels)

    def _predict(self, X: Any) -> np.ndarray:
        cells = self._read(X)
        return model.predict(self._model, cells, self.n_jobs)

    def _predict_encoded(self, X: np.ndarray) -> np.ndarray:
        return model.predict(self._model, self._cells(X), self.n_jobs)

    def _predict_outcomes(self, X: Any, doses: Any = None) -> np.ndarray:
        cells = self._read(X)
        return predict_outcomes(self._model, cells, doses, self.n_jobs)


class IntervalForest(ForestEstimator):
    """A forest that has intervals."""

    def predict_interval(self, X: Any, level: float = 0.95) -> np.ndarray:
        """Confidence intervals for the mean effect at each row, not for one individual's effect.

        Returns
        -------
        ndarray of shape (n_samples, 2), or (n_samples, n_arms - 1, 2)
            The lower and upper ends.
        """
        return self._interval(self._read(X), level)

    def _interval(self, cells: Cells, level: float) -> np.ndarray:
        return model.predict_interval(self._model, cells, level, self.n_jobs)


def limits_of_inference(sample: Sample) -> dict[str, Any]:
    """A model's `bound` and `degrees_of_freedom`."""
    n_clusters = math.inf if sample.cluster is None else float(sample.cluster.max() + 1)
    return {
        "bound": 1.0 if sample.binary_outcome else math.inf,
        "degrees_of_freedom": n_clusters - 2,
    }


def _some_rows(X: np.ndarray, most: int) -> np.ndarray:
    return X if len(X) <= most else X[np.random.default_rng(0).choice(len(X), most, replace=False)]


def _finished_outcomes(
    fitted: model.SumModel, outcomes: model.Outcomes, sample: Sample, schema: Schema
) -> model.Outcomes:
    y = sample.y
    if (outcomes.low, outcomes.high) == (0, 1):
        X = privacy.recode(_some_rows(sample.X, CALIBRATION_ROWS), sample.schema, schema)
        cells = Cells.of(X, schema.n_levels)
        return with_calibrated_risks(fitted, outcomes, cells, len(y))
    if (outcomes.low, outcomes.high) != (y.min(), y.max()):
        return outcomes
    low, high = privacy.blurred_range(privacy.sorted_values(y)).tolist()
    if y.min() >= 0:  # an amount stays one
        low = max(low, 0.0)
    return replace(outcomes, low=low, high=high)


def describe(estimator: Estimator, n_rows: int) -> dict[str, Any]:
    return {
        "release": import_module("hterf").__version__,
        "estimator": type(estimator).__name__,
        "parameters": _plain(estimator.get_params(deep=False)),
        "n_rows": n_rows,
        "notes": None,
    }


def _plain(value: Any) -> Any:
    """A parameter as JSON holds it. An object, which may hold data, gives its class's name."""
    match value:
        case np.generic():
            return _plain(value.item())
        case float():
            return value if math.isfinite(value) else str(value)
        case None | int() | str():
            return value
        case timedelta():
            return str(value)
        case Mapping():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple() | range() | np.ndarray(ndim=1):
            return list(map(_plain, value))
    return type(value).__name__
