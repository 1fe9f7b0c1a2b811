"""Test a given propensity against the arms that the rows got: overall, and along each column.

No propensity is then fitted, so nothing later would notice a wrong one, or a column that follows
from the treatment.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logit, rel_entr

from hterf._input.screening import FALSE_ALARM, spread
from hterf._input.treatment import arm_name

if TYPE_CHECKING:
    from hterf._input.sample import Sample

_QUANTILES = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
_MOST_ROWS = 20_000  # for the columns: enough to show any gap that matters
# In log odds: 48% or 52% for 50%. Rounding or a few lost rows do as much, and harm nothing.
_TOLERANCE = 0.1


class _Gap(NamedTuple):
    """A set of rows in which an arm's share is not what the propensity says."""

    position: int
    rows: np.ndarray
    arm: int
    found: float
    expected: float


def check_propensity(sample: Sample) -> None:
    n_rows, role = len(sample.y), sample.assigned
    advice = "correct propensity, or leave it out to have it fitted."
    if sample.cluster is None:
        advice += f" If the {role} went by cluster, pass groups=."

    def shown(gap: _Gap) -> str:
        weighted = "" if (sample.weight == 1).all() else ", by sample_weight,"
        arm = arm_name(sample.treatments, gap.arm)
        return f"{gap.found:.1%}{weighted} are in {arm}, where it says {gap.expected:.1%}"

    if gap := _Trial(sample).worst_gap(np.ones((1, n_rows), bool), 1):
        raise ValueError(
            f"The rows refute propensity: {shown(gap)}. Check control=, and that this is the "
            f"probability of being in that arm. Otherwise {advice}"
        )
    if n_rows > _MOST_ROWS:
        sample = sample.take(np.random.default_rng(0).choice(n_rows, _MOST_ROWS, replace=False))
    trial = _Trial(sample)
    for sets in _below_cuts(trial.chance[:, 1:]):
        if gap := trial.worst_gap(sets, len(_QUANTILES)):
            raise ValueError(
                f"The rows refute propensity: at some of its values, {shown(gap)}. If it is the "
                f"probability of being a control, pass 1 - propensity. Otherwise {advice}"
            )
    for columns, sets in _sets_by_column(sample):
        if gap := trial.worst_gap(sets, len(_QUANTILES) * sample.X.shape[1] / len(set(columns))):
            name = sample.schema.names[columns[gap.position]]
            raise ValueError(
                f"The rows refute propensity: of the {gap.rows.mean():.1%} that have certain "
                f"values of column {name!r}, {shown(gap)}. If the column records the {role} or "
                f"follows from it, drop it. Otherwise {advice}"
            )


def _sets_by_column(sample: Sample) -> Iterator[tuple[list[int], Any]]:
    """Batches of sets of rows, as (sets, rows) flags, with the column that defines each set."""
    X = sample.X
    for position in np.flatnonzero(sample.schema.n_levels > 2).tolist():
        level = np.nan_to_num(X[:, position] + 1).astype(np.intp)
        sets = csr_array((np.ones(len(X), bool), (level, np.arange(len(X)))))
        yield [position] * sets.shape[0], sets
    for sets in _below_cuts(X):
        yield list(range(X.shape[1])), sets


def _below_cuts(X: np.ndarray) -> Iterator[np.ndarray]:
    """(columns, rows) flags, for one cut of each column at a time. The last cut parts NaN."""
    least, most = np.fmin.reduce(X), np.fmax.reduce(X)
    ordered = np.sort(spread(X), axis=0)
    inner = ordered[(_QUANTILES * len(ordered)).astype(np.intp)]
    for cut in np.unique([least, *inner, np.nextafter(most, -np.inf), most], axis=0):
        yield np.less_equal(X, cut).T


class _Trial:
    """Rows whose arms are said to have been drawn with known chances."""

    def __init__(self, sample: Sample) -> None:
        assert sample.propensity is not None
        self.sample, self.chance = sample, sample.propensity
        in_arm = (sample.arm == np.arange(len(sample.treatments))[:, None]) * sample.weight
        self.terms = np.vstack([in_arm, in_arm * sample.weight, self.chance.T * sample.weight]).T
        self.totals = self.terms.sum(axis=0)

    def worst_gap(self, sets: Any, n_batches: float) -> _Gap | None:
        """The least likely gap in any of the sets or their complements, if it is beyond chance."""
        inside = sets.astype(np.float64) @ self.terms
        found, expected, surprisal = _compare(np.vstack([inside, self.totals - inside]))
        needed = np.log(n_batches * surprisal.size / FALSE_ALARM)
        beyond = surprisal > needed
        beyond[:, 0] &= beyond.shape[1] > 2  # of two arms, the control's gap is the other's
        for part, k in np.argwhere(beyond)[np.argsort(-surprisal[beyond], kind="stable")]:
            outside, position = divmod(part, len(inside))
            rows = (sets.T @ (np.arange(len(inside)) == position)) != outside
            if rows.any() and surprisal[part, k] > needed * self._design_effect(rows, k):
                return _Gap(position, rows, k, found[part, k], expected[part, k])
        return None

    def _design_effect(self, rows: np.ndarray, k: int) -> float:
        """1 + (size - 1) rho, for rho the correlation of being in arm k within a cluster."""
        if self.sample.cluster is None:
            return 1.0
        weight = self.sample.weight[rows]
        totals = np.bincount(self.sample.cluster[rows], weight)
        return 1 + (totals @ totals / (weight @ weight) - 1) * self._correlations[k]

    @cached_property
    def _correlations(self) -> list[float]:
        """For each arm, 1 less the share of its indicator's variance that is within clusters."""
        cluster, correlations = self.sample.cluster, []
        assert cluster is not None
        sizes = np.bincount(cluster)
        for in_arm in self.sample.arm == np.arange(self.chance.shape[1])[:, None]:
            counts = np.bincount(cluster, in_arm)
            within = counts @ (1 - counts / sizes) / max(1, len(cluster) - len(sizes))
            correlations.append(max(0, 1 - within / in_arm.var(ddof=1)) if within else 1)
        return correlations


def _compare(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each arm's found and expected share, and minus the log of Chernoff's bound on their gap."""
    in_arm, squares, chances = np.split(sums.clip(0), 3, axis=1)
    total, all_squares = in_arm.sum(axis=1, keepdims=True), squares.sum(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        found, expected = in_arm / total, (chances / total).clip(1e-9, 1 - 1e-9)
        # The effective number of rows, which is less if the heavy ones are all in one arm.
        variance = (squares * (1 - 2 * found) + all_squares * found**2) / total**2
        n_draws = np.fmin(total**2 / all_squares, np.abs(found * (1 - found) / variance))
        divergence = rel_entr(found, expected) + rel_entr(1 - found, 1 - expected)
        matters = np.abs(logit(found) - logit(expected)) > _TOLERANCE
        return found, expected, np.where(matters, n_draws * divergence, 0)
