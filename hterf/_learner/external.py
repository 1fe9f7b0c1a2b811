"""Fits a user's scikit-learn estimator to encoded rows."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from hterf._forest.sampling import N_FOLDS, assign_folds
from hterf._input.sample import Sample
from hterf._learner.design import Design


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted estimator of a conditional mean."""

    estimator: Any
    read: Callable[[np.ndarray], Any] | None  # None for this package's own, which take encoded rows

    def __call__(self, X: np.ndarray) -> np.ndarray:
        if self.read is None:
            return self.estimator._predict_encoded(X)
        if not len(X):
            return np.empty(0)
        if is_classifier(self.estimator):
            return self.estimator.predict_proba(self.read(X)) @ self.estimator.classes_
        return np.asarray(self.estimator.predict(self.read(X)), float).reshape(len(X))


class _WeightedPipeline(Pipeline):
    """Takes `sample_weight` as other estimators do, so that weights reach it at any depth."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        if sample_weight is not None:
            params[f"{self.steps[-1][0]}__sample_weight"] = sample_weight
        return super().fit(X, y, **params)


def fit_learner(model: Any, name: str, sample: Sample, seed: int) -> Predictor:
    """Fit a clone of `model`, the argument called `name`, to `sample.y`."""
    if isinstance(model, type) or not (hasattr(model, "fit") and _can(model, "predict")):
        raise TypeError(f"{name} must be a scikit-learn predictor instance, not {model!r}.")
    if is_classifier(model) and not (sample.binary_outcome and _can(model, "predict_proba")):
        raise ValueError(
            f"{name} is a classifier, which needs a 0/1 target and predict_proba. Pass a regressor."
        )
    estimator = clone(model)
    parts = list(_parts(estimator))
    for part in parts:
        if getattr(part, "random_state", seed) is None:
            part.random_state = seed
        if type(part) is Pipeline:
            part.__class__ = _WeightedPipeline
    if hasattr(estimator, "_fit_sample"):
        if not is_regressor(estimator):
            raise TypeError(f"{name} must predict y from X, but {model!r} estimates effects.")
        regression = replace(sample, arm=np.zeros_like(sample.arm))
        return Predictor(estimator._fit_sample(regression), None)

    read, given = _reader(estimator, parts, sample)
    weights = {} if (sample.weight == 1).all() else {"sample_weight": sample.weight}
    try:
        with config_context(enable_metadata_routing=False):
            return Predictor(estimator.fit(read(sample.X), sample.y, **weights), read)
    except Exception as error:
        if weights and re.search("TypeError.*sample.weight", repr(error)):
            raise ValueError(
                f"{name} takes no sample_weight. Pass an estimator that does."
            ) from error
        error.add_note(f"This came from {name}, which is fitted to {given}.")
        raise


def _can(model: Any, method: str) -> bool:
    """An unfitted stack hides the methods of its default final estimator."""
    return hasattr(model, method) or getattr(model, "final_estimator", True) is None


def _parts(value: Any) -> Iterator[Any]:
    """The estimators and splitters in `value`, at any depth, a search's candidates included."""
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item)
    elif hasattr(value, "get_params") and not isinstance(value, type):
        yield value
        yield from _parts(value.get_params(deep=False))
    elif hasattr(value, "get_n_splits"):
        yield value


def _reader(estimator: Any, parts: list[Any], sample: Sample) -> tuple[Callable, str]:
    """The user's own columns for an estimator that picks among them, and else plain numbers."""
    if any(map(_picks_columns, parts)):
        imputes = any(hasattr(part, "missing_values") for part in parts)
        return Design.of(sample, imputes or _takes_nan(estimator)).table, "the columns of X"
    return Design.of(sample, _takes_nan(estimator)).numbers, "a plain array of numbers"


def _picks_columns(part: Any) -> bool:
    return (
        isinstance(part, ColumnTransformer)
        or isinstance(getattr(part, "monotonic_cst", None), dict)
        or not isinstance(getattr(part, "categorical_features", None), str | None)
    )


def _takes_nan(estimator: Any) -> bool:
    return not isinstance(estimator, Pipeline) and get_tags(estimator).input_tags.allow_nan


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
