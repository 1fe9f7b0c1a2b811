"""Checked training data: the one record that every estimator fits from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hterf._input import checks
from hterf._input.column_types import check_names, infer_column
from hterf._input.leaks import check_leaks, check_near_copies
from hterf._input.schema import Schema
from hterf._input.table import InputTable, is_plain, read_table
from hterf._input.treatment import read_treatment
from hterf._input.vectors import Rows, renumber


@dataclass(frozen=True)
class Sample:
    """The n rows of positive weight. No array is a view of the user's data.

    Attributes
    ----------
    X
        (n, p) C-order float64, encoded by `schema`.
    y
        (n,) float64, in the user's units.
    arm
        (n,) intp positions in `treatments`, so 0 is the control. All 0 where there are no arms.
        With an instrument, this or `dose` is the instrument.
    weight
        (n,) float64, positive, with mean 1. Exactly 1 if the weights are constant.
    cluster
        (n,) intp codes 0, 1, ... in order of first appearance, or None.
    propensity
        (n, arms) float64 in (0, 1) as the user gave it, summing to 1 in each row, or None.
    treatments
        The arms' labels, control first. Empty where there are no arms.
    kept
        (n_input,) bool: which of the user's rows these are.
    dropped_X
        (n_input - n, p): the features of the other rows.
    index
        The pandas index of the user's n_input rows, or None.
    dose
        (n,) float64, where what was assigned is a number.
    uptake
        (n,) float64: the treatment that was taken, where there is an instrument.
    event
        (n,) bool, where y is a time: False if it is censored.
    """

    schema: Schema
    X: np.ndarray
    y: np.ndarray
    arm: np.ndarray
    weight: np.ndarray
    cluster: np.ndarray | None
    propensity: np.ndarray | None
    treatments: tuple[Any, ...]
    kept: np.ndarray
    dropped_X: np.ndarray
    index: Any = None
    dose: np.ndarray | None = None
    uptake: np.ndarray | None = None
    event: np.ndarray | None = None

    @property
    def treated(self) -> np.ndarray:
        """(n,) bool: in any arm but the control."""
        return self.arm > 0

    @property
    def binary_outcome(self) -> bool:
        return bool(((self.y == 0) | (self.y == 1)).all())

    @property
    def rows(self) -> Rows:
        """Reads an argument with a value for each of the user's rows, and returns the n kept."""
        return Rows(len(self.kept), self.index, kept=self.kept)

    def take(self, rows: np.ndarray) -> Sample:
        """The sample of some rows, given as positions or as a mask."""
        y = self.y[rows]
        return Sample(
            schema=self.schema,
            X=np.ascontiguousarray(self.X[rows]),
            y=y,
            arm=self.arm[rows],
            weight=_with_mean_one(self.weight[rows]),
            cluster=None if self.cluster is None else renumber(self.cluster[rows]),
            propensity=None if self.propensity is None else self.propensity[rows],
            treatments=self.treatments,
            kept=np.ones(len(y), dtype=bool),
            dropped_X=np.empty((0, self.X.shape[1])),
            dose=None if self.dose is None else self.dose[rows],
            uptake=None if self.uptake is None else self.uptake[rows],
            event=None if self.event is None else self.event[rows],
        )


def causal_sample(
    X: Any,
    y: Any,
    treatment: Any,
    *,
    control: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    propensity: Any = None,
    schema: Schema | None = None,
    treatments: tuple[Any, ...] | None = None,
) -> Sample:
    """Check and encode the arguments of a causal fit.

    Given a fitted model's `schema` and `treatments`, read the data as that model would.
    """
    table, rows, weight = _read_rows(
        X, y, sample_weight, treatment=treatment, groups=groups, propensity=propensity
    )
    if schema is not None:
        schema.locate(table)
    outcome = rows.numbers(y, "y")
    treated, treatments = read_treatment(rows, treatment, control, treatments)
    cluster = _read_clusters(rows, groups)
    checks.check_arms(treated, cluster, treatments)
    checks.check_arm_weights(treated, weight)
    probability = None
    if propensity is not None:
        probability = checks.read_propensity(rows, propensity)
        checks.check_propensity_arm(probability, treated, weight, cluster)
    fitting = schema is None
    schema, features, dropped = _read_features(X, table, rows, schema)
    if fitting:
        check_leaks(schema, features, outcome, treated, cluster)
    if fitting and probability is not None:
        check_near_copies(schema, features, treated, weight, cluster, probability)
    return Sample(
        schema=schema,
        X=features,
        y=outcome,
        arm=treated.astype(np.intp),
        weight=weight,
        cluster=cluster,
        propensity=None if probability is None else np.column_stack([1 - probability, probability]),
        treatments=treatments,
        kept=_kept(rows),
        dropped_X=dropped,
        index=rows.labels,
    )


def regression_sample(X: Any, y: Any, *, sample_weight: Any = None, groups: Any = None) -> Sample:
    """Check and encode the arguments of a plain regression."""
    table, rows, weight = _read_rows(X, y, sample_weight, groups=groups)
    outcome = rows.numbers(y, "y")
    cluster = _read_clusters(rows, groups)
    schema, features, dropped = _read_features(X, table, rows, None)
    return Sample(
        schema=schema,
        X=features,
        y=outcome,
        arm=np.zeros(len(outcome), np.intp),
        weight=weight,
        cluster=cluster,
        propensity=None,
        treatments=(),
        kept=_kept(rows),
        dropped_X=dropped,
        index=rows.labels,
    )


def _read_rows(
    X: Any, y: Any, sample_weight: Any, **others: Any
) -> tuple[InputTable, Rows, np.ndarray]:
    """X unread, the rows of positive weight, and their weights."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    table = read_table(X)
    checks.check_shape(table.n_rows, table.n_columns)
    rows = Rows.of(table.n_rows, X=X, y=y, sample_weight=sample_weight, **others)
    weight = checks.read_weights(rows, sample_weight)
    if not weight.all():
        rows = rows._replace(kept=weight > 0)
        weight = weight[rows.kept]
    return table, rows, _with_mean_one(weight)


def _read_clusters(rows: Rows, groups: Any) -> np.ndarray | None:
    if groups is None:
        return None
    cluster = rows.codes(groups, "groups")
    checks.check_cluster_count(cluster)
    return cluster


def _read_features(
    X: Any, table: InputTable, rows: Rows, schema: Schema | None
) -> tuple[Schema, np.ndarray, np.ndarray]:
    """The schema, which the kept rows alone decide; their features; and the other rows'."""
    if schema is None:
        names = table.names or [f"x{position}" for position in range(table.n_columns)]
        check_names(names)
        columns = list(map(table.column, range(table.n_columns)))
        described = (
            infer_column(name, values if rows.kept is None else values.take(rows.kept))
            for name, values in zip(names, columns, strict=True)
        )
        schema = Schema(tuple(described), named=table.names is not None)
        if is_plain(X):
            encoded = schema.encode(X)
        else:
            encoded = np.empty((table.n_rows, table.n_columns))
            schema.fill(encoded, range(table.n_columns), iter(columns))
    else:
        encoded = schema.encode(X)
    if rows.kept is None:
        kept = encoded.copy() if encoded is X or not encoded.flags.owndata else encoded
        others = np.empty((0, len(schema.columns)))
    else:
        kept, others = encoded[rows.kept], encoded[~rows.kept]
    kept[np.isnan(kept)] = np.nan  # R's NA is a signalling NaN, on which arithmetic warns
    return schema, kept, others


def _kept(rows: Rows) -> np.ndarray:
    return np.ones(rows.n_rows, dtype=bool) if rows.kept is None else rows.kept


def _with_mean_one(weight: np.ndarray) -> np.ndarray:
    if (weight == weight[:1]).all():
        return np.ones(len(weight))
    return weight / weight.mean()
