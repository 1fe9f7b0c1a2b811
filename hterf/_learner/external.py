"""Fits a user's scikit-learn estimator to encoded rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from hterf._forest.sampling import N_FOLDS, assign_folds
from hterf._input.sample import Sample

MOST_INDICATORS = 500  # a category's rarer levels share the row of zeros


@dataclass(frozen=True, eq=False)
class Numeric:
    """Turns encoded rows into plain numbers: an indicator for each level, and no infinities."""

    ordered: np.ndarray  # column numbers
    low: np.ndarray  # the finite range of those columns, which stands in for infinities
    high: np.ndarray
    fill: np.ndarray | None  # their medians, unless the estimator takes NaN
    gaps: np.ndarray  # the columns that get an indicator of NaN
    levels: dict[int, np.ndarray]

    @classmethod
    def of(cls, sample: Sample, allow_nan: bool) -> Numeric:
        ordered = np.flatnonzero(sample.schema.n_levels == 0)
        summaries = np.zeros((len(ordered), 3))
        for summary, column in zip(summaries, ordered):
            finite = sample.X[np.isfinite(sample.X[:, column]), column]
            if len(finite):
                summary[:] = finite.min(), finite.max(), np.median(finite)
        levels = {}
        for column in np.flatnonzero(sample.schema.n_levels):
            codes = sample.X[~np.isnan(sample.X[:, column]), column]
            present, counts = np.unique(codes, return_counts=True)
            levels[int(column)] = present[np.argsort(-counts, kind="stable")[:MOST_INDICATORS]]
        low, high, median = summaries.T
        gaps = np.flatnonzero(np.isnan(sample.X).any(axis=0))
        return cls(ordered, low, high, None if allow_nan else median, gaps, levels)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        numbers = X[:, self.ordered]
        numbers = np.where(np.isinf(numbers), np.clip(numbers, self.low, self.high), numbers)
        if self.fill is not None:
            numbers = np.where(np.isnan(numbers), self.fill, numbers)
        indicators = [X[:, [column]] == levels for column, levels in self.levels.items()]
        return np.hstack([numbers, np.isnan(X[:, self.gaps]), *indicators])


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted estimator of a conditional mean."""

    estimator: Any
    numeric: Numeric | None  # None for this package's own, which read encoded rows

    def __call__(self, X: np.ndarray) -> np.ndarray:
        if self.numeric is None:
            return self.estimator._predict_encoded(X)
        if not len(X):
            return np.empty(0)
        if is_classifier(self.estimator):
            return self.estimator.predict_proba(self.numeric(X)) @ self.estimator.classes_
        return np.asarray(self.estimator.predict(self.numeric(X)), float).reshape(len(X))


def fit_learner(model: Any, name: str, sample: Sample, seed: int) -> Predictor:
    """Fit a clone of `model`, the argument called `name`, to `sample.y`."""
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise TypeError(f"{name} must be a scikit-learn predictor instance, not {model!r}.")
    if is_classifier(model) and not (sample.binary_outcome and hasattr(model, "predict_proba")):
        raise ValueError(
            f"{name} is a classifier, which needs a 0/1 target and predict_proba. Pass a regressor."
        )
    estimator = clone(model)
    unseeded = [
        key
        for key, value in estimator.get_params().items()
        if key.endswith("random_state") and value is None
    ]
    estimator.set_params(**dict.fromkeys(unseeded, seed))
    if hasattr(estimator, "_fit_sample"):
        if not is_regressor(estimator):
            raise TypeError(f"{name} must predict y from X, but {model!r} estimates effects.")
        regression = replace(sample, arm=np.zeros_like(sample.arm))
        return Predictor(estimator._fit_sample(regression), None)

    prefix, first, last = "", estimator, estimator
    if isinstance(estimator, Pipeline):
        prefix, first, last = f"{estimator.steps[-1][0]}__", estimator[0], estimator[-1]
    weights = {} if (sample.weight == 1).all() else {f"{prefix}sample_weight": sample.weight}
    if weights and not any(has_fit_parameter(last, key) for key in ("sample_weight", "params")):
        raise ValueError(f"{name} takes no sample_weight. Pass an estimator that does.")
    numeric = Numeric.of(sample, first is last and get_tags(first).input_tags.allow_nan)
    try:
        with config_context(enable_metadata_routing=False):
            return Predictor(estimator.fit(numeric(sample.X), sample.y, **weights), numeric)
    except Exception as error:
        error.add_note(f"This came from {name}, which is fitted to a plain array of numbers.")
        raise


def cross_fit(model: Any, name: str, sample: Sample, target: np.ndarray, seed: int) -> np.ndarray:
    """Predict each row's target with a model that saw neither the row nor its cluster."""
    folds, sample = assign_folds(sample, N_FOLDS, seed), replace(sample, y=target)
    prediction = np.empty(len(target))
    for fold in range(N_FOLDS):
        learner = fit_learner(model, name, sample.take(folds != fold), seed)
        prediction[folds == fold] = learner(sample.X[folds == fold])
    if not np.isfinite(prediction).all():
        raise ValueError(f"{name} predicted NaN or infinity. Pass another estimator.")
    return prediction
