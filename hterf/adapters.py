"""An hterf estimator under EconML's method names, for EconML's `DRTester` and for DoWhy."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from hterf._estimators.regression import RegressionForest
from hterf._statistics.estimates import Floats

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
        averages the fitted effects given X, and is centred on the doubly robust average.
        With W, the columns of both must be numeric.
        """
        if X is None and W is None:
            raise ValueError("X and W are both None. Pass effect modifiers or confounders.")
        features, self._hides_columns, self._given_x = X, False, None
        if W is not None:
            modifiers = [] if X is None else list(_numeric_columns(X))
            others = [
                column
                for column in _numeric_columns(W)
                if not any(np.array_equal(column, each, equal_nan=True) for each in modifiers)
            ]
            if others:
                features, self._hides_columns = np.column_stack(modifiers + others), True
        shared: dict[str, Any] = {"sample_weight": sample_weight, "groups": groups}
        self.estimator_ = fitted = clone(self.estimator).fit(features, Y, treatment=T, **shared)
        if self._hides_columns:
            self._offset = fitted.average_effect().estimate
        if self._hides_columns and X is not None:
            forest = RegressionForest(random_state=fitted.random_state, n_jobs=fitted.n_jobs)
            self._given_x = forest.fit(X, fitted.predict(features), **shared)
            means = forest.predict(X)[fitted._sample.kept]
            self._offset -= np.average(means, weights=fitted._sample.weight)
        return self

    def effect(self, X: Any = None, *, T0: Any = None, T1: Any = None) -> Floats:
        """Return the effect of treatment T1 against T0 at each row of X, as (n,).

        T0 and T1 are the control and the treated label by default.
        """
        sign = self._sign(T0, T1)
        if not self._hides_columns:
            return sign * self.estimator_.predict(X)
        if self._given_x is None:
            return np.full(1 if X is None else len(X), sign * self._offset)
        return sign * (self._given_x.predict(X) + self._offset)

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
            ends = self.estimator_.predict_interval(X, level=1 - alpha)
        lower, upper = np.sort(self._sign(T0, T1) * ends, axis=1).T
        return lower, upper

    def _sign(self, before: Any, after: Any) -> int:
        labels = list(self.estimator_.treatments_)
        for name, label in (("T0", before), ("T1", after)):
            if label is not None and (np.ndim(label) or label not in labels):
                raise ValueError(f"{name} must be one of the labels {labels}; got {label!r}.")
        return (1 if after is None else labels.index(after)) - (
            0 if before is None else labels.index(before)
        )


def _numeric_columns(table: Any) -> Floats:
    values = np.asarray(table, dtype=np.float64)
    return values.reshape(len(values), -1).T
