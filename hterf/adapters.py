"""An hterf estimator under EconML's method names, for EconML's `DRTester` and for DoWhy."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from hterf._estimators.regression import RegressionForest
from hterf._inference.estimates import Floats
from hterf._input.sample import Sample, causal_sample
from hterf._input.schema import Schema

__all__ = ["EconMLAdapter"]


class EconMLAdapter:
    """Give a causal estimator `fit(Y, T, X, W)`, `effect` and `effect_interval`.

    Parameters
    ----------
    estimator : CausalForest, HTERF, GRF, TLearner or SLearner
        Either fitted already, or to be copied and fitted by `fit`.

    Attributes
    ----------
    estimator_ : estimator
        The fitted estimator. After `fit` with W, its columns are X's and then W's others.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = self.estimator_ = estimator
        self._hides_columns = False
        self._given_x: RegressionForest | None = None
        self._offset = 0.0

    def fit(
        self,
        Y: ArrayLike,
        T: ArrayLike,
        *,
        X: Any = None,
        W: Any = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the effect as a function of X, adjusting for both X and the confounders W.

        The estimator is fitted on both. `effect` will not be given W, so a regression forest then
        averages the fitted effects given X, and is centered on the doubly robust average.
        """
        if X is None and W is None:
            raise ValueError("X and W are both None. Pass effect modifiers or confounders.")
        given = {
            "control": self.estimator.control,
            "sample_weight": sample_weight,
            "groups": groups,
        }
        samples = [
            causal_sample(_as_table(each), Y, T, **given) for each in (X, W) if each is not None
        ]
        sample = samples[0]
        if len(samples) == 2:
            sample.rows.check_index(W, "W")
            sample = _side_by_side(*samples)
        fitted = clone(self.estimator)._fit_sample(sample)
        hides_columns, given_x = X is None or sample is not samples[0], None
        offset = fitted.average_effect().estimate if hides_columns else 0.0
        if hides_columns and X is not None:
            effects, no_arms = fitted._predict_encoded(sample.X), np.zeros_like(sample.arm)
            given_x = RegressionForest(random_state=fitted.random_state, n_jobs=fitted.n_jobs)
            given_x._fit_sample(replace(samples[0], y=effects, arm=no_arms))
            offset -= np.average(given_x._predict_encoded(samples[0].X), weights=sample.weight)
        # Only now, so that a failed fit leaves the last one whole.
        self.estimator_, self._hides_columns = fitted, hides_columns
        self._given_x, self._offset = given_x, offset
        return self

    def effect(self, X: Any = None, *, T0: Any = None, T1: Any = None) -> Floats:
        """Return the effect of treatment T1 against T0 at each row of X, as (n,).

        T0 and T1 are the control and the treated label by default.
        """
        sign = self._sign(T0, T1)
        if not self._hides_columns:
            return sign * self.estimator_.predict(_as_table(X))
        if self._given_x is None:
            return np.full(1 if X is None else len(X), sign * self._offset)
        return sign * (self._given_x.predict(_as_table(X)) + self._offset)

    def effect_interval(
        self, X: Any = None, *, T0: Any = None, T1: Any = None, alpha: float = 0.05
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of the 1 - alpha intervals of `effect`."""
        if self._given_x is not None:
            raise ValueError(
                "There are no intervals for effects averaged over confounders. Pass the columns "
                "of W in X too (in DoWhy, list the common causes as effect modifiers)."
            )
        if self._hides_columns:
            average = self.estimator_.average_effect(level=1 - alpha)
            ends = np.tile([average.lower, average.upper], (1 if X is None else len(X), 1))
        else:
            ends = self.estimator_.predict_interval(_as_table(X), level=1 - alpha)
        lower, upper = np.sort(self._sign(T0, T1) * ends, axis=1).T
        return lower, upper

    def _sign(self, before: Any, after: Any) -> int:
        check_is_fitted(self.estimator_)
        labels = list(self.estimator_.treatments_)
        for name, label in (("T0", before), ("T1", after)):
            if label is not None and (np.ndim(label) or label not in labels):
                raise ValueError(f"{name} must be one of the labels {labels}; got {label!r}.")
        return (1 if after is None else labels.index(after)) - (
            0 if before is None else labels.index(before)
        )


def _as_table(data: Any) -> Any:
    """EconML takes a vector for one column."""
    if len(getattr(data, "shape", ())) != 1:
        return data
    return data.to_frame() if hasattr(data, "to_frame") else np.asarray(data)[:, None]


def _side_by_side(first: Sample, second: Sample) -> Sample:
    """`first`, with the columns of `second` that it lacks. It is `first` itself if none are."""
    added = [
        position
        for position, values in enumerate(second.X.T)
        if not any(np.array_equal(values, known, equal_nan=True) for known in first.X.T)
    ]
    if not added:
        return first
    columns = [*first.schema.columns, *(second.schema.columns[position] for position in added)]
    distinct = len({column.name.strip() for column in columns}) == len(columns)
    named = first.schema.named and second.schema.named and distinct
    if not named:
        columns = [replace(column, name=f"x{position}") for position, column in enumerate(columns)]
    return replace(
        first,
        schema=Schema(tuple(columns), named),
        X=np.ascontiguousarray(np.hstack([first.X, second.X[:, added]])),
        dropped_X=np.ascontiguousarray(np.hstack([first.dropped_X, second.dropped_X[:, added]])),
    )
