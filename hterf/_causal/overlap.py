"""Find the rows that have no comparable row in an arm.

A small propensity proves nothing: with 2% treated everywhere, every control has comparable treated
rows. So this counts rows. Ordered by an arm's propensity, a tail is unmatched if that arm is all
but absent from it, though at the sample's own rate it would appear there many times.
"""

import numpy as np

from hterf._causal.adjustment import is_constant, stratifies
from hterf._input.sample import Sample

MIN_EXPECTED = 7  # Chance alone leaves such a tail empty once in e^7, or 1,100, samples.
STRAY_RATE = 0.02  # A few strays of the arm, against the number expected, match no tail...
MAX_STRAYS = 10  # ...but more than this many do, however long the tail.
STRAY_LEVELS = 0.15  # the same rate for levels, where it is only an estimate
LEAST_EXPECTED = 2  # rows of an arm, in a level that can be said to lack it
FEW_LEVELS = 8  # a fitted propensity learns so few
PROBED_ROWS = 256  # are enough to show that a column has more
# There is no overlap if X leaves less than this share of the treatment's variance.
LEAST_UNEXPLAINED = 0.1
FAR = 1 / 4  # of the rows: a shorter tail lies nearer to rows that have the arm


def lacks_arm(chance: np.ndarray, in_arm: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
    """The longest run of lowest chances that all but lacks the arm. It never parts tied rows."""
    by_cluster = cluster is not None and is_constant(in_arm, cluster)
    count, order = _draws(cluster if by_cluster else None, len(chance)), np.argsort(chance)
    ordered = chance[order]
    seen, found = np.cumsum(count[order]), np.cumsum((count * in_arm)[order])
    expected = seen * (found[-1] / seen[-1])
    # A stray that the propensities call all but impossible cannot stand in for its whole tail.
    found = np.minimum(found, np.cumsum(count[order] * ordered))
    lacking = (expected >= MIN_EXPECTED) & (found <= np.minimum(STRAY_RATE * expected, MAX_STRAYS))
    ends = np.flatnonzero(lacking[:-1] & (ordered[:-1] < ordered[1:]))
    return chance <= (ordered[ends[-1]] if len(ends) else -np.inf)


def lacking_levels(sample: Sample, most_skipped: int = FEW_LEVELS) -> np.ndarray:
    """(arms, rows) bool: the row has a label or an id, such as a store, that never gets the arm.

    A fitted propensity cannot learn many small levels. But if their rates merely differ, levels
    that happen to lack an arm would expect as many of it as there are levels with one (Robbins).
    A cluster is one draw, since what describes it would pass for its id.
    Columns with up to `most_skipped` levels are passed over.
    """
    X, flags = sample.X, sample.arm == np.arange(len(sample.treatments))[:, None]
    lacking, some = np.zeros(flags.shape, bool), X[:: 1 + len(X) // PROBED_ROWS]
    probes = {
        column: probe
        for column, probe in enumerate(each[np.isfinite(each)] for each in some.T)
        if (probe == probe.round()).all() and len(np.unique(probe)) > most_skipped
    }
    if not probes:
        return lacking
    count = _draws(None if stratifies(sample) else sample.cluster, len(X))
    members = [np.flatnonzero(flag) for flag in flags]
    rates = [count[rows].sum() / count.sum() for rows in members]
    for column, probe in probes.items():
        # A gap is a level too, and a rare collision only joins two.
        level = np.nan_to_num(X[:, column], nan=-1).clip(-1e18, 1e18).astype(np.int64)
        level %= 2 * len(X) + 1
        sizes = np.bincount(level, count)
        if np.count_nonzero(sizes) / 2 < np.ptp(np.quantile(probe / 2, [0.25, 0.75])):
            continue  # ids fill their range, and amounts do not
        order = np.flatnonzero(sizes > LEAST_EXPECTED)
        order = order[np.argsort(-sizes[order], kind="stable")]
        for own, rows, rate in zip(lacking, members, rates):
            expected = sizes[order] * rate
            found = np.bincount(level[rows], count[rows], len(sizes))[order]
            empty = (found == 0) & (expected >= LEAST_EXPECTED)
            missed, strays = np.cumsum(expected * empty), np.cumsum((found > 0) & (found < 1.5))
            sure = missed >= MIN_EXPECTED + np.log(len(order) + 1) + strays / STRAY_LEVELS
            if sure.any():
                least = sizes[order[sure][-1]]
                own |= np.isin(level, order[empty & (sizes[order] >= least)])
    return lacking


def _draws(cluster: np.ndarray | None, n_rows: int) -> np.ndarray:
    """(rows,) each row's part of one draw of the treatment."""
    return np.ones(n_rows) if cluster is None else 1 / np.bincount(cluster)[cluster]


def extrapolation(unmatched: np.ndarray, effect: np.ndarray) -> np.ndarray:
    """An effect on unmatched rows may be wrong by all of its usual size: two errors."""
    return unmatched * (min(unmatched.mean() / FAR, 1) * np.sqrt(np.mean(effect**2)) / 2)
