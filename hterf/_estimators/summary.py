"""One page about a fitted estimator: arms, overlap, average effect and drivers."""

from typing import Any

import numpy as np

from hterf._causal.scores import Scores
from hterf._inference.averages import TARGETS, average_effect
from hterf._inference.estimates import NotEstimable
from hterf._inference.tables import Estimates, Report, Table
from hterf._input.sample import Sample

N_DRIVERS = 5
MIN_IMPORTANCE = 0.01
NO_HETEROGENEITY = "No heterogeneity was found: the fitted effect is the same for every row."


class Summary(Report):
    """What `summary()` returns: print it, or let a notebook show it."""

    def __init__(self, estimator: Any) -> None:
        evidence, sample = estimator._scores(), estimator._sample
        clusters = "" if sample.cluster is None else f" in {sample.cluster.max() + 1:,} clusters"
        n_rows, n_columns = sample.X.shape
        self._parts: list[str | Table] = [
            f"{type(estimator).__name__}, fitted on {n_rows:,} rows{clusters} and "
            f"{n_columns:,} column{'s' * (n_columns > 1)}.",
            _arms(sample),
            _overlap(sample, evidence),
            *_averages(evidence),
            *_drivers(estimator, sample),
        ]

    def _blocks(self) -> list[str | Table]:
        return self._parts


def _arms(sample: Sample) -> Table:
    rows = []
    for role, label, arm in zip(
        ("control", "treated"), sample.treatments, (~sample.treated, sample.treated)
    ):
        mean = np.average(sample.y[arm], weights=sample.weight[arm])
        rows.append([f"{role} ({label})", f"{arm.sum():,}", f"{mean:.5g}"])
    return Table(["arm", "rows", "mean outcome"], rows)


def _overlap(sample: Sample, evidence: Scores) -> str:
    low, high = f"{evidence.chances[:, 1].min():.3g}", f"{evidence.chances[:, 1].max():.3g}"
    source = "estimated" if sample.propensity is None else "given"
    extent = f"is {low} for every row" if low == high else f"runs from {low} to {high}"
    findings = [
        f"{np.average(rows, weights=sample.weight):.1%} of rows have no comparable {arm} row."
        for rows, arm in ((evidence.lacks_treated, "treated"), (evidence.lacks_control, "control"))
        if rows.any()
    ] or ["No part of the data was found to lack an arm."]
    return "\n".join([f"Overlap: the {source} propensity {extent}.", *findings])


def _averages(evidence: Scores) -> list[str | Table]:
    estimates, refusals = {}, []
    for target in TARGETS:
        try:
            estimates[target] = average_effect(evidence, target)
        except NotEstimable as reason:
            refusals.append(f'No average for "{target}": {reason}.')
    return [*([Estimates("average effect", estimates)._table()] if estimates else []), *refusals]


def _drivers(estimator: Any, sample: Sample) -> list[str | Table]:
    if not getattr(estimator, "heterogeneous_", True):
        return [NO_HETEROGENEITY]
    importances = getattr(estimator, "feature_importances_", np.zeros(0))
    rows = [
        [sample.schema.names[column], f"{importances[column]:.2f}"]
        for column in np.argsort(-importances, kind="stable")[:N_DRIVERS]
        if importances[column] >= MIN_IMPORTANCE
    ]
    caution = "Only hterf.evaluate can tell whether the fitted differences in effect are real."
    return [Table(["driver of the effect", "importance"], rows), caution] if rows else [caution]
