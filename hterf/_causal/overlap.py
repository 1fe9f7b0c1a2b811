"""Find the rows that have no comparable row in an arm.

A small propensity proves nothing: with 2% treated everywhere, every control has comparable treated
rows. So this counts rows. Ordered by an arm's propensity, a tail is unmatched if that arm is all
but absent from it, though at the sample's own rate it would appear there many times.
"""

import numpy as np

MIN_EXPECTED = 7  # Chance alone leaves such a tail empty once in e^7, or 1,100, samples.
STRAY_RATE = 0.02  # A few strays of the arm, against the number expected, match no tail...
MAX_STRAYS = 10  # ...but more than this many do, however long the tail.
# There is no overlap if X leaves less than this share of the treatment's variance.
LEAST_UNEXPLAINED = 0.1
FAR = 1 / 4  # of the rows: a shorter tail lies nearer to rows that have the arm


def lacks_arm(chance: np.ndarray, in_arm: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
    """The longest run of lowest chances that all but lacks the arm. It never parts tied rows."""
    count = np.ones(len(in_arm))
    if cluster is not None:
        sizes, n_in_arm = np.bincount(cluster), np.bincount(cluster, in_arm)
        if ((n_in_arm == 0) | (n_in_arm == sizes)).all():
            count /= sizes[cluster]  # Treatment went by cluster, so a cluster is one draw.
    order = np.argsort(chance)
    ordered = chance[order]
    seen, found = np.cumsum(count[order]), np.cumsum((count * in_arm)[order])
    expected = seen * (found[-1] / seen[-1])
    # A stray that the propensities call all but impossible cannot stand in for its whole tail.
    found = np.minimum(found, np.cumsum(count[order] * ordered))
    lacking = (expected >= MIN_EXPECTED) & (found <= np.minimum(STRAY_RATE * expected, MAX_STRAYS))
    ends = np.flatnonzero(lacking[:-1] & (ordered[:-1] < ordered[1:]))
    return chance <= (ordered[ends[-1]] if len(ends) else -np.inf)


def extrapolation(unmatched: np.ndarray, effect: np.ndarray) -> np.ndarray:
    """An effect on unmatched rows may be wrong by all of its usual size: two errors."""
    return unmatched * (min(unmatched.mean() / FAR, 1) * np.sqrt(np.mean(effect**2)) / 2)
