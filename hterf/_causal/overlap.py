"""Find the rows that have no comparable row in the other arm.

A small propensity proves nothing: with 2% treated everywhere, every control has comparable treated
rows. So this counts rows. Ordered by propensity, a tail is unmatched if the other arm is all but
absent from it, though at the sample's own rate it would appear there many times.
"""

import numpy as np

from hterf._inference.estimates import Codes, Floats, Mask

MIN_EXPECTED = 7  # Chance alone leaves such a tail empty once in e^7, or 1,100, samples.
STRAY_RATE = 0.02  # A few strays of the other arm, against the number expected, match no tail...
MAX_STRAYS = 10  # ...but more than this many do, however long the tail.


def unmatched_rows(propensity: Floats, treated: Mask, cluster: Codes | None) -> tuple[Mask, Mask]:
    """Return the rows that lack comparable treated rows, and those that lack controls."""
    count = np.ones(len(treated))
    if cluster is not None:
        sizes, n_treated = np.bincount(cluster), np.bincount(cluster, treated)
        if ((n_treated == 0) | (n_treated == sizes)).all():
            count /= sizes[cluster]  # Treatment went by cluster, so a cluster is one draw.
    order = np.argsort(propensity)
    return (
        _tail_without(treated, propensity, order, count),
        _tail_without(~treated, 1 - propensity, order[::-1], count),
    )


def _tail_without(arm: Mask, chance: Floats, order: Codes, count: Floats) -> Mask:
    """The longest run of lowest chances that all but lacks the arm. It never parts tied rows."""
    ordered = chance[order]
    seen, found = np.cumsum(count[order]), np.cumsum((count * arm)[order])
    expected = seen * (found[-1] / seen[-1])
    # A stray that the propensities call all but impossible cannot stand in for its whole tail.
    found = np.minimum(found, np.cumsum(count[order] * ordered))
    lacking = (expected >= MIN_EXPECTED) & (found <= np.minimum(STRAY_RATE * expected, MAX_STRAYS))
    ends = np.flatnonzero(lacking[:-1] & (ordered[:-1] < ordered[1:]))
    return chance <= (ordered[ends[-1]] if len(ends) else -np.inf)
