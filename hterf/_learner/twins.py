"""Groups of terms that all but repeat each other, such as two dates or one amount in two units.

Given its twin, each seems needless, so both would be shrunk away. And their difference, such as the
time between the dates, is too small to be found under a prior that suits either.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import pinvh

from hterf._learner.problem import NEGLIGIBLE

ALIKE = 0.99  # a squared correlation; the ridge itself tells apart columns that have less
SAME = 1e-9  # a share of the variance that is rounding
SURE = 0.99  # the posterior chance at which a difference is kept
LEAST_SPREAD = 0.25  # a difference's least variance in a fold, over its mean


class Twins(NamedTuple):
    turn: np.ndarray  # (terms, terms) new terms as sums of the old
    is_difference: np.ndarray  # (terms,) bool

    def without_doubtful(self, used: np.ndarray) -> np.ndarray:
        """The turn without differences that may be noise, which a gap in one twin would magnify."""
        return self.turn * ~(self.is_difference & (used < SURE))


def find_twins(moments: np.ndarray, by_fold: np.ndarray, edges: np.ndarray) -> Twins | None:
    """From the products of the terms, the constant and the outcome.

    The twin that explains most leads. Each other becomes what the lead and its nearest stronger
    twin leave of it, scaled back to its own variance. A difference that lies in a few rows, such as
    gaps, becomes 0: their held-out values would be wild. Exact copies share the lead's curve.
    """
    firsts = np.append(edges, edges[-1] + 1)  # and the constant, and the outcome
    of_firsts = _centered(moments[firsts[:, None], firsts])
    squares = of_firsts.diagonal()[:-2] + NEGLIGIBLE
    alike = of_firsts[:-2, :-2] ** 2 / squares / squares[:, None]
    if np.count_nonzero(alike > ALIKE) <= np.count_nonzero(alike.diagonal() > ALIKE):
        return None
    order = np.argsort(-(of_firsts[:-2, -1] ** 2 / squares).astype(np.float32), kind="stable")
    gram, *rest = (_centered(each)[:-2, :-2] for each in (moments, *by_fold))
    spans, folds = np.split(np.arange(len(gram)), edges[1:-1]), np.array(rest)
    turn, n_copies, is_difference = np.eye(len(gram)), np.ones(len(gram)), np.zeros(len(gram), bool)
    for rank, group in enumerate(order):
        stronger = order[:rank][alike[group, order[:rank]] > ALIKE]
        if not len(stronger):
            continue
        own, lead = spans[group], spans[stronger[0]]
        other = np.union1d(lead, spans[stronger[alike[group, stronger].argmax()]])
        turn[np.ix_(other, own)] = -_regression(gram, other, own)
        both = np.append(other, own)
        terms = turn[np.ix_(both, own)]
        left = (terms * (folds[:, both[:, None], both] @ terms)).sum(axis=1)
        share = left.sum(axis=0) / (gram.diagonal()[own] + NEGLIGIBLE)
        kept = (share > SAME) & (left.min(axis=0) > LEAST_SPREAD * left.mean(axis=0))
        turn[:, own] /= np.sqrt(np.where(kept, share, np.inf))
        is_difference[own] = True
        if alike[group, stronger[0]] > 1 - SAME and not is_difference[lead].any():
            turn[np.ix_(own, lead)] = _regression(gram, own, lead)
            n_copies[lead] += 1
    return Twins(turn / n_copies, is_difference)


def _centered(moments: np.ndarray) -> np.ndarray:
    """With the constant projected out. One fold may hold all that is known of it."""
    return moments - moments[-2, :, None] * (moments[-2] / max(moments[-2, -2], NEGLIGIBLE))


def _regression(gram: np.ndarray, on: np.ndarray, of: np.ndarray) -> np.ndarray:
    return pinvh(gram[np.ix_(on, on)], rtol=SAME) @ gram[np.ix_(on, of)]
