"""Checks that training data can support a fit: its size, weights, arms and clusters."""

from typing import Any

import numpy as np

from hterf._input.schema import MAX_COLUMNS, MAX_ROWS
from hterf._input.treatment import arm_name
from hterf._input.vectors import Rows

MIN_ARM_WEIGHT = 1e-6  # as a share of the total
MIN_ROWS_PER_ARM = 5
MIN_CLUSTERS = 10
MIN_CLUSTERS_PER_ARM = 4
# Rows are repeated by their frequency, so that a small table could otherwise exhaust memory.
MAX_EXPANDED_ROWS, MAX_EXPANDED_CELLS = 10_000_000, 100_000_000

_WEIGHT_BITS = 32


def check_shape(n_rows: int, n_columns: int) -> None:
    shape = f"(shape=({n_rows}, {n_columns}))"
    if n_columns == 0:
        raise ValueError(f"X has 0 feature(s) {shape} while a minimum of 1 is required.")
    if n_rows < 2:
        raise ValueError(f"X has {n_rows} sample(s) {shape} while a minimum of 2 is required.")
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"X has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}. Select fewer columns, "
            "or transpose X if its rows and columns are swapped."
        )
    if n_rows > MAX_ROWS:
        raise ValueError(
            f"X has {n_rows:,} rows; the limit is {MAX_ROWS:,}. Fit on a sample, or on shards "
            "with hterf.dask."
        )


def read_weights(rows: Rows, sample_weight: Any) -> np.ndarray:
    """(n,) weights relative to the largest, which is 1."""
    if sample_weight is None:
        return np.ones(rows.n_rows)
    weight = rows.numbers(sample_weight, "sample_weight")
    if weight.min() < 0:
        raise ValueError(
            f"sample_weight is negative in {rows.where(weight < 0, weight)}. "
            "Weights must be zero or more."
        )
    if (positive := np.count_nonzero(weight)) < 2:
        raise ValueError(
            f"sample_weight is zero in {'all rows but one' if positive else 'every row'}. "
            "Give the rows to fit on a positive weight."
        )
    # The division's last bits depend on the weights' unit, and could decide between tied cuts.
    mantissa, exponent = np.frexp(weight / weight.max())
    return np.ldexp(np.rint(np.ldexp(mantissa, _WEIGHT_BITS)), exponent - _WEIGHT_BITS)


def read_frequency(rows: Rows, frequency: Any, kept: np.ndarray, n_columns: int) -> np.ndarray:
    """(n,) intp: how many alike units each row stands for."""
    counts = rows.numbers(frequency, "frequency") * kept
    if (faulty := (counts < 0) | (counts != counts.round())).any():
        raise ValueError(
            f"frequency must be a whole number of zero or more, but is not in "
            f"{rows.where(faulty, counts)}. Pass sampling weights as sample_weight."
        )
    limit = min(MAX_EXPANDED_ROWS, MAX_EXPANDED_CELLS // n_columns)
    if (total := counts.sum()) > max(limit, len(counts)):
        raise ValueError(
            f"frequency adds up to {total:,.0f} rows; with {n_columns:,} columns the limit is "
            f"{limit:,}. Fit on a random share of the units, as numpy.random.default_rng()"
            f".binomial(frequency, {0.9 * limit / total:.2g}) gives."
        )
    if total < 2:
        raise ValueError(f"frequency adds up to {total:.0f}. Give each row its count of units.")
    return counts.astype(np.intp)


def check_arm_weights(arm: np.ndarray, weight: np.ndarray, labels: tuple[Any, ...]) -> None:
    """Refuse weights that all but remove an arm: no propensity is fitted so near 0 or 1."""
    shares = np.bincount(arm, weight) / weight.sum()
    for k in np.flatnonzero(shares < np.minimum(MIN_ARM_WEIGHT, np.bincount(arm) / len(arm) / 2)):
        raise ValueError(
            f"sample_weight leaves {arm_name(labels, int(k))} {shares[k]:.2g} of the total weight, "
            f"where at least {MIN_ARM_WEIGHT:g} is needed. Rescale that arm's weights, or cap the "
            "largest in the others."
        )


def check_cluster_count(cluster: np.ndarray) -> None:
    if (count := int(cluster.max()) + 1) < MIN_CLUSTERS:
        raise ValueError(
            f"groups has too few clusters: {count}, where at least {MIN_CLUSTERS} are needed to "
            "hold some out and to estimate errors. If rows were sampled and treated one by one "
            "within these groups, leave out groups= and make it a column of X."
        )


def check_arms(
    arm: np.ndarray, cluster: np.ndarray | None, labels: tuple[Any, ...], role: str = "treatment"
) -> None:
    """Each arm needs enough rows, spread over enough clusters, to be split and held out."""
    for k, count in enumerate(np.bincount(arm, minlength=len(labels))[: len(labels)]):
        if count < MIN_ROWS_PER_ARM:
            advice = " Merge it with another, or drop its rows." if len(labels) > 2 else ""
            raise ValueError(
                f"{role} has too few rows in {arm_name(labels, k)}: {count} of {len(arm):,}. "
                f"Each arm needs at least {MIN_ROWS_PER_ARM} rows of positive weight, and many "
                f"more to show how effects vary.{advice}"
            )
        if cluster is None:
            continue
        if (count := np.count_nonzero(np.bincount(cluster[arm == k]))) < MIN_CLUSTERS_PER_ARM:
            raise ValueError(
                f"groups has too few clusters with rows of {arm_name(labels, k)}: {count}. "
                f"Each arm needs at least {MIN_CLUSTERS_PER_ARM}, or the {role}'s effect "
                "cannot be told from the differences between clusters."
            )
