"""Checked training data: the one record that every estimator fits from."""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hterf._input import checks
from hterf._input.adoption import check_adoption
from hterf._input.calibration import check_propensity
from hterf._input.column import as_label
from hterf._input.copies import check_copies, check_sums
from hterf._input.features import read_features
from hterf._input.leaks import check_separation
from hterf._input.propensity import read_propensity
from hterf._input.repeats import find_repeats
from hterf._input.schema import Schema
from hterf._input.screening import Screen
from hterf._input.table import read_table
from hterf._input.times import read_event, read_horizon, read_times
from hterf._input.treatment import MAX_ARMS, read_amounts, read_arms
from hterf._input.vectors import Rows, column_name, renumber


@dataclass(frozen=True)
class Sample:
    """The n rows of positive weight, each repeated by its frequency.

    No array is a view of the user's data.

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
        (n, arms) float64 as the user gave it, summing to 1 in each row, or None. Only with
        more than two arms can it be 0, and never for the control or for the row's own arm.
    treatments
        The arms' labels, control first. Empty where there are no arms.
    kept
        (n_input,) bool: which of the user's rows these are.
    dropped_X
        The features of the other rows.
    index
        The pandas index of the user's n_input rows, or None.
    dose
        (n,) float64, where what was assigned is a number.
    uptake
        (n,) float64: the treatment that was taken, where there is an instrument.
    event
        (n,) bool, where y is a time: False if it is censored.
    horizon
        Where y is a time: the time up to which arms are compared, in y's unit.
    time_unit
        "days" if y and the horizon were timedeltas.
    outcome_name
        The name of the column that y came from, if it had one.
    source
        (n,) increasing positions among the user's rows, where they came with a frequency.
    repeats
        What a cluster's rows share, in words, where the clusters were found and not given.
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
    horizon: float | None = None
    time_unit: str | None = None
    outcome_name: str | None = None
    source: np.ndarray | None = None
    repeats: str | None = None

    @property
    def treated(self) -> np.ndarray:
        """(n,) bool: in any arm but the control."""
        return self.arm > 0

    @property
    def assigned(self) -> str:
        """The argument that `arm` or `dose` came from."""
        return "treatment" if self.uptake is None else "instrument"

    @property
    def binary_outcome(self) -> bool:
        return bool(((self.y == 0) | (self.y == 1)).all())

    @property
    def rows(self) -> Rows:
        """Reads an argument with a value for each of the user's rows, and returns the n kept."""
        positions = np.flatnonzero(self.kept) if self.source is None else self.source
        return Rows(len(self.kept), self.index, kept=positions)

    def to_user_rows(self, values: np.ndarray, fill: Any = np.nan) -> np.ndarray:
        """From (n, ...) numbers to (n_input, ...): the mean over each row's copies.

        Rows that were left out get `fill`: one value, or one for each row of `dropped_X`.
        """
        if self.source is not None:
            _, first, counts = np.unique(self.source, return_index=True, return_counts=True)
            values = (np.add.reduceat(values, first, dtype=np.float64).T / counts).T
        result = np.empty((len(self.kept), *values.shape[1:]))
        result[self.kept], result[~self.kept] = values, fill
        return result

    def take(self, rows: np.ndarray) -> Sample:
        """The sample of some rows, given as positions or as a mask."""
        y = self.y[rows]
        return replace(
            self,
            X=np.ascontiguousarray(self.X[rows]),
            y=y,
            arm=self.arm[rows],
            weight=_with_mean_one(self.weight[rows]),
            cluster=None if self.cluster is None else renumber(self.cluster[rows]),
            propensity=None if self.propensity is None else self.propensity[rows],
            kept=np.ones(len(y), dtype=bool),
            dropped_X=np.empty((0, self.X.shape[1])),
            index=None,
            source=None,
            dose=None if self.dose is None else self.dose[rows],
            uptake=None if self.uptake is None else self.uptake[rows],
            event=None if self.event is None else self.event[rows],
        )


def regression_sample(X: Any, y: Any, *, sample_weight: Any = None, groups: Any = None) -> Sample:
    """Check and encode the arguments of a plain regression."""
    return _read_units(X, y, {}, None, sample_weight=sample_weight, groups=groups)[0]


def causal_sample(
    X: Any,
    y: Any,
    treatment: Any,
    *,
    control: Any = None,
    most_arms: int = 2,
    propensity: Any = None,
    schema: Schema | None = None,
    treatments: tuple[Any, ...] | None = None,
    **design: Any,
) -> Sample:
    """Check and encode a study of arms. `design` is `sample_weight`, `groups` and `frequency`.

    Given a fitted model's `schema` and `treatments`, read the data as that model would.
    """
    sample, rows = _read_units(X, y, {"treatment": treatment}, schema, **design)
    arms = read_arms(rows, treatment, control, treatments, most_arms)
    return _guarded(_with_arms(sample, rows, *arms, propensity), schema)


def dose_sample(
    X: Any,
    y: Any,
    treatment: Any,
    *,
    schema: Schema | None = None,
    treatments: tuple[Any, ...] | None = None,
    **design: Any,
) -> Sample:
    """As `causal_sample`, where the treatment is a number. `treatments` is empty."""
    sample, rows = _read_units(X, y, {"treatment": treatment}, schema, **design)
    return _guarded(replace(sample, dose=read_amounts(rows, treatment, "treatment")), schema)


def instrument_sample(
    X: Any,
    y: Any,
    treatment: Any,
    instrument: Any,
    *,
    propensity: Any = None,
    schema: Schema | None = None,
    treatments: tuple[Any, ...] | None = None,
    **design: Any,
) -> Sample:
    """As `causal_sample`, where the instrument was assigned: as two arms, or else as a dose."""
    vectors = {"treatment": treatment, "instrument": instrument}
    sample, rows = _read_units(X, y, vectors, schema, **design)
    sample = replace(sample, uptake=read_amounts(rows, treatment, "treatment"))
    offer = read_amounts(rows, instrument, "instrument")
    if treatments is None:
        ends = offer.min(), offer.max()
        treatments = tuple(map(as_label, ends)) if np.isin(offer, ends).all() else ()
    if treatments:
        arms = read_arms(rows, instrument, None, treatments, 2, "instrument")
        return _guarded(_with_arms(sample, rows, *arms, propensity), schema)
    if propensity is not None:
        raise ValueError(
            "propensity is the chance of an instrument's higher value, but this instrument has "
            "more than two values. Leave propensity out."
        )
    return _guarded(replace(sample, dose=offer), schema)


def survival_sample(
    X: Any,
    y: Any,
    treatment: Any,
    event: Any,
    horizon: Any,
    *,
    control: Any = None,
    propensity: Any = None,
    schema: Schema | None = None,
    treatments: tuple[Any, ...] | None = None,
    **design: Any,
) -> Sample:
    """As `causal_sample`, where y is a time that may be censored."""
    horizon, unit = read_horizon(horizon)
    vectors = {"treatment": treatment, "event": event}
    sample, rows = _read_units(X, y, vectors, schema, partial(read_times, unit=unit), **design)
    sample = replace(sample, event=read_event(rows, event), horizon=horizon, time_unit=unit)
    arms = read_arms(rows, treatment, control, treatments, MAX_ARMS)
    return _guarded(_with_arms(sample, rows, *arms, propensity), schema)


def _read_outcome(rows: Rows, y: Any) -> np.ndarray:
    return rows.numbers(
        y,
        "y",
        "To leave those rows out, drop them or give them a sample_weight of 0. That biases the "
        "effect if the treatment or the outcome has a part in who is missing, so first compare "
        "the arms' missing shares. If missing means none, as with no purchase, fill in 0.",
    )


def _read_units(
    X: Any,
    y: Any,
    vectors: dict[str, Any],
    schema: Schema | None,
    read_outcome: Callable[[Rows, Any], np.ndarray] = _read_outcome,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    frequency: Any = None,
) -> tuple[Sample, Rows]:
    """The sample without a treatment, and the rows against which to read the other `vectors`."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    table = read_table(X)
    checks.check_shape(table.n_rows, table.n_columns)
    if schema is not None:
        schema.locate(table)
    design = {"sample_weight": sample_weight, "groups": groups, "frequency": frequency}
    rows = Rows.of(table.n_rows, X=X, y=y, **vectors, **design)
    weight = checks.read_weights(rows, sample_weight)
    copies = (weight > 0).astype(np.intp)
    if frequency is not None:
        copies = checks.read_frequency(rows, frequency, weight > 0, table.n_columns)
    if frequency is not None or not copies.all():
        rows = rows._replace(kept=np.repeat(np.arange(table.n_rows), copies))
        weight = weight[rows.kept]
    outcome = read_outcome(rows, y)
    cluster = _read_clusters(rows, groups)
    schema, features, dropped = read_features(X, table, rows.kept, schema)
    sample = Sample(
        schema=schema,
        X=features,
        y=outcome,
        arm=np.zeros(len(outcome), np.intp),
        weight=_with_mean_one(weight),
        cluster=cluster,
        propensity=None,
        treatments=(),
        kept=copies > 0,
        dropped_X=dropped,
        index=rows.labels,
        outcome_name=column_name(y),
        source=None if frequency is None else rows.kept,
    )
    return sample, rows


def _with_arms(
    sample: Sample, rows: Rows, arm: np.ndarray, labels: tuple[Any, ...], propensity: Any
) -> Sample:
    checks.check_arms(arm, sample.cluster, labels, sample.assigned)
    checks.check_arm_weights(arm, sample.weight, labels)
    if propensity is not None:
        propensity = read_propensity(rows, propensity, arm, labels)
    return replace(sample, arm=arm, treatments=labels, propensity=propensity)


def _guarded(sample: Sample, fitted: Schema | None) -> Sample:
    """Refuse rows that cannot show the effect, and make clusters of those that repeat a unit."""
    schema, X, role, screen = sample.schema, sample.X, sample.assigned, Screen.of(sample.X)
    if fitted is None:
        _check_columns(sample, screen)
    assigned = sample.arm if sample.dose is None else sample.dose
    described = sample.cluster is not None or sample.source is not None
    if not described and (found := find_repeats(schema, X, sample.y, assigned, screen, role)):
        sample = replace(sample, cluster=found[0], repeats=found[1])
        checks.check_arms(sample.arm, sample.cluster, sample.treatments, role)
    if sample.propensity is not None:
        check_propensity(sample)
    return sample


def _check_columns(sample: Sample, screen: Screen) -> None:
    """Refuse columns that give away what was assigned, or what followed."""
    schema, X, cluster = sample.schema, sample.X, sample.cluster
    check_separation(schema, X, sample.arm, cluster, sample.treatments, sample.assigned)
    for role, values in (
        (sample.assigned, sample.dose),
        ("treatment", sample.uptake),
        ("outcome", sample.y),
        ("event", sample.event),
    ):
        if values is not None:
            check_copies(schema, X, values.astype(np.float64, copy=False), cluster, role)
    check_sums(schema, X, sample.y)
    if sample.propensity is None:
        treated = sample.treated if sample.dose is None else sample.dose > sample.dose.min()
        check_adoption(schema, X, treated, cluster, screen, sample.assigned)


def _read_clusters(rows: Rows, groups: Any) -> np.ndarray | None:
    if groups is None:
        return None
    cluster = rows.codes(groups, "groups")
    checks.check_cluster_count(cluster)
    return cluster


def _with_mean_one(weight: np.ndarray) -> np.ndarray:
    if (weight == weight[:1]).all():
        return np.ones(len(weight))
    return weight / weight.mean()
