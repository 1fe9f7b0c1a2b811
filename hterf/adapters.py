"""An hterf estimator under EconML's method names, for EconML's `DRTester` and for DoWhy."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from hterf._estimators.regression import RegressionForest
from hterf._inference.estimates import Floats
from hterf._input.table import InputTable, read_table
from hterf._input.values import Values
from hterf._input.vectors import Rows

__all__ = ["EconMLAdapter"]


class EconMLAdapter:
    """Give a causal estimator `fit(Y, T, X, W)`, `effect` and `effect_interval`.

    Parameters
    ----------
    estimator : a causal estimator of arms or of a dose
        Either fitted already, or to be copied and fitted by `fit`.

    Attributes
    ----------
    estimator_ : estimator
        The fitted estimator. After `fit` with W, its columns are X's and then W's others.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = self.estimator_ = estimator
        self._given_x: Any = estimator  # predicts the effect from X; None if there is no X
        self._offset = 0.0

    def fit(self, Y: ArrayLike, T: ArrayLike, *, X: Any = None, W: Any = None, **data: Any) -> Self:
        """Fit the effect as a function of X, adjusting for both X and the confounders W.

        X's columns become the estimator's `modifiers`. If it has no such parameter, a regression
        forest averages its effects given X. `data` is as for its `fit`: `sample_weight`, `groups`.
        """
        if X is None and W is None:
            raise ValueError("X and W are both None. Pass effect modifiers or confounders.")
        tables = [read_table(_as_table(each)) for each in (X, W) if each is not None]
        table, width = _side_by_side(tables[0], tables[-1]), tables[0].n_columns
        rows = Rows.of(table.n_rows, X=X, W=W)
        for name, argument in {"W": W, "Y": Y, "T": T, **data}.items():
            rows.check_index(argument, name)

        fitted, hides_columns = clone(self.estimator), table.n_columns > width
        if hides_columns and getattr(fitted, "modifiers", False) is None:
            fitted.set_params(modifiers=list(range(width)))
        fitted.fit(table, Y, T, **data)
        given_x, offset = None if X is None else fitted, 0.0
        if hides_columns and not hasattr(fitted, "modifiers"):
            given_x, offset = _averaged(fitted, width)
        # Only now, so that a failed fit leaves the last one whole.
        self.estimator_, self._given_x, self._offset = fitted, given_x, offset
        return self

    def effect(self, X: Any = None, *, T0: Any = None, T1: Any = None) -> Floats:
        """Return the effect of treatment T1 against T0 at each row of X, as (n,).

        T0 is the control by default, and with two arms T1 is the other. For a dose they are two
        amounts, or neither is given and the effect is the slope.
        """
        if self._bends(T0, T1):
            if self._given_x is None:
                curve = self.estimator_.dose_response([T0, T1])
                return _for_each_row(X, curve[T1].estimate - curve[T0].estimate)
            return np.diff(self.estimator_.predict_outcomes(_as_table(X), [T0, T1]))[:, 0]
        contrast = self._contrast(T0, T1)
        if self._given_x is None:
            parts = (contrast[k] * self._average(k).estimate for k in np.flatnonzero(contrast))
            return _for_each_row(X, sum(parts))
        effects = self._given_x.predict(_as_table(X)) + self._offset
        return effects.reshape(-1, len(contrast)) @ contrast

    def effect_interval(
        self, X: Any = None, *, T0: Any = None, T1: Any = None, alpha: float = 0.05
    ) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of the 1 - alpha intervals of `effect`."""
        contrast = self._contrast(T0, T1)
        if isinstance(self._given_x, RegressionForest):
            raise ValueError(
                "This estimator has no intervals for effects averaged over confounders. Use "
                "CausalForest, or pass the columns of W in X too."
            )
        if np.count_nonzero(contrast) > 1:
            raise ValueError("Intervals are for an arm against the control. Leave out T0.")
        k = int(np.abs(contrast).argmax())
        if self._bends(T0, T1):
            if self._given_x is None:
                raise ValueError("The response bends. Use estimator_.dose_response for intervals.")
            ends = self.estimator_.predict_gain_interval(_as_table(X), [T0, T1], 1 - alpha)
            return ends[:, 0, 0], ends[:, 0, 1]
        if self._given_x is None:
            average = self._average(k, level=1 - alpha)
            ends = np.column_stack(
                [_for_each_row(X, average.lower), _for_each_row(X, average.upper)]
            )
        else:
            ends = self.estimator_.predict_interval(_as_table(X), level=1 - alpha)
            ends = ends.reshape(-1, len(contrast), 2)[:, k]
        lower, upper = np.sort(contrast[k] * ends, axis=1).T
        return lower, upper

    def _labels(self) -> list[Any]:
        """The arms. There are none if the treatment is an amount, or has an instrument."""
        check_is_fitted(self.estimator_)
        return list(self.estimator_.treatments_) if self.estimator_._sample.uptake is None else []

    def _bends(self, before: Any, after: Any) -> bool:
        """Whether these are two doses, between which the slope does not give the effect."""
        if self._labels() or before is None or after is None:
            return False
        bends = self.estimator_._study().response is not None
        if bends and self._given_x is not None and self.estimator_.modifiers is not None:
            raise ValueError(
                "The response to the dose bends, and given X alone only its slope is fitted. Pass "
                "the columns of W in X too, or leave out T0 and T1 for the slope."
            )
        return bends

    def _contrast(self, before: Any, after: Any) -> Floats:
        """The weight of each of the estimator's effects in the step from `before` to `after`."""
        if not (labels := self._labels()):
            if (before is None) != (after is None) or np.ndim(before) or np.ndim(after):
                raise ValueError("For a dose, pass T0 and T1 as one number each, or neither.")
            return np.array([1.0 if after is None else after - before], float)
        before = labels[0] if before is None else before
        after = labels[1] if after is None and len(labels) == 2 else after
        for name, label in (("T0", before), ("T1", after)):
            if np.ndim(label) or label not in labels:
                raise ValueError(f"{name} must be one of the labels {labels}; got {label!r}.")
        is_arm = np.eye(len(labels))[:, 1:]
        return is_arm[labels.index(after)] - is_arm[labels.index(before)]

    def _average(self, k: Any, level: float = 0.95) -> Any:
        average, labels = self.estimator_.average_effect(level=level), self._labels()
        return average[labels[k + 1]] if len(labels) > 2 else average


def _averaged(fitted: Any, width: int) -> tuple[RegressionForest, float]:
    """The mean effect given the first columns, and the shift to the doubly robust average."""
    sample = fitted._sample
    narrow = replace(
        sample,
        schema=sample.schema.select(range(width)),
        X=np.ascontiguousarray(sample.X[:, :width]),
        dropped_X=sample.dropped_X[:, :width],
        y=fitted._predict_encoded(sample.X),
        arm=np.zeros_like(sample.arm),
    )
    forest = RegressionForest(random_state=fitted.random_state, n_jobs=fitted.n_jobs)
    level = np.average(forest._fit_sample(narrow)._predict_encoded(narrow.X), weights=sample.weight)
    return forest, fitted.average_effect().estimate - level


def _for_each_row(X: Any, value: float) -> Floats:
    return np.full(1 if X is None else len(X), value, float)


def _as_table(data: Any) -> Any:
    """EconML takes a vector for one column."""
    if len(getattr(data, "shape", ())) != 1:
        return data
    return data.to_frame() if hasattr(data, "to_frame") else np.asarray(data)[:, None]


def _side_by_side(first: InputTable, second: InputTable) -> InputTable:
    """`first`, with the columns of `second` that it lacks."""
    if second is first:
        return first
    if first.n_rows != second.n_rows:
        raise ValueError(f"W has {second.n_rows:,} rows, but X has {first.n_rows:,}.")
    own, others = ([*map(table.column, range(table.n_columns))] for table in (first, second))
    added = [j for j, column in enumerate(others) if not any(_same(column, x) for x in own)]
    columns, names = own + [others[j] for j in added], first.names
    if added:
        names = names and second.names and names + [second.names[j] for j in added]
    distinct = names and len(set(map(str.strip, names))) == len(names)
    return InputTable(first.n_rows, len(columns), names if distinct else None, columns.__getitem__)


def _same(one: Values, other: Values) -> bool:
    alike = one.kind == other.kind and list(map(repr, one.labels)) == list(map(repr, other.labels))
    return alike and np.array_equal(one.data, other.data, equal_nan=True)
