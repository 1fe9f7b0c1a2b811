"""Groups of terms that all but repeat each other, such as two dates or one amount in two units.

Given its twin, each seems needless, so both would be shrunk away. And their difference, such as the
time between the dates, is too small to be found under a prior that suits either.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import pinvh

from hterf._learner.problem import NEGLIGIBLE

ALIKE = 0.9  # the squared correlation of their first terms
SURE = 0.99  # the posterior chance at which a difference is kept
SAME = 1e-9  # a share of the variance that is rounding
LEAST_SPREAD = 0.25  # a difference's least variance in a fold, over its mean


def untwinned(
    gram: np.ndarray, by_fold: Iterable[np.ndarray], edges: np.ndarray
) -> np.ndarray | None:
    """(terms, terms) new terms as sums of the old, or None if no group has a twin.

    A group becomes what an earlier twin leaves of it, scaled back to its own variance. A difference
    that lies in a few rows, such as gaps, becomes 0: their held-out values would be wild. Exact
    copies share the first one's curve equally.
    """
    first = gram[np.ix_(edges[:-1], edges[:-1])]
    twins = np.triu(first**2 > ALIKE * np.outer(first.diagonal(), first.diagonal()), 1)
    if not twins.any():
        return None
    turn, folds, n_alike = np.eye(len(gram)), np.array([*by_fold]), np.ones(len(gram))
    for later in np.flatnonzero(twins.any(axis=0)):
        lead = twins[:, later].argmax()
        own, other = slice(*edges[later : later + 2]), slice(*edges[lead : lead + 2])
        turn[other, own] = -pinvh(gram[other, other], rtol=SAME) @ gram[other, own]
        both = np.r_[other, own]
        terms = turn[both, own]
        left = (terms * (folds[:, both[:, None], both] @ terms)).sum(axis=1)
        share = left.sum(axis=0) / (gram.diagonal()[own] + NEGLIGIBLE)
        kept = (share > SAME) & (left.min(axis=0) > LEAST_SPREAD * left.mean(axis=0))
        turn[:, own] /= np.sqrt(np.where(kept, share, np.inf))
        if share[0] <= SAME:
            turn[own, other] = pinvh(gram[own, own], rtol=SAME) @ gram[own, other]
            n_alike[other] += 1
    return turn / n_alike


def without_doubtful(turn: np.ndarray, used: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Without the differences that may be noise, since a gap in one twin would magnify them."""
    is_difference = np.triu(turn, 1).any(axis=0)
    return turn * ~(is_difference & np.repeat(used < SURE, np.diff(edges)))
