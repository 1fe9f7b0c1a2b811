"""Removes the confounding that cross-fitting leaves, by projecting the residuals in sample.

Shrinkage leaves many small true effects in both the treatment's and the outcome's residuals, where
their product is bias. Least squares on the right regressors leaves none.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hterf._causal.blocks import Block, FixedEffects, Lines
from hterf._causal.screening import Candidate, Screen
from hterf._forest.sampling import N_FOLDS, assign_folds
from hterf._input.sample import Sample

MOST_BLOCKS = 6
SMALL_CELL = 15  # rows: too few for an effect of their own
MOST_SWEEPS, CONVERGED = 30, 1e-6  # of alternating projections; the latter a share of the variance
LEAST_BIAS = 0.25  # standard errors: less costs an interval under 1% of its coverage
LARGE_SHIFT = 3.0  # standard errors
FINER_Z = 2**0.5  # finer cells then remove more squared bias than they add variance


@dataclass(frozen=True, eq=False)
class Adjustment:
    blocks: tuple[Block, ...] = ()
    inflation: float = 1.0  # n / (n - the blocks' terms)
    bias: float = 0.0  # what may be left, in residual per unit of the factor
    too_fine: tuple[int, ...] = ()  # the columns of a grid that leaves much of that
    shift: np.ndarray | None = None  # (J,) of the terms' effects, if they move by far

    def residual(self, values: np.ndarray) -> np.ndarray:
        """What a regression of (n,) or (n, k) values on all the blocks leaves."""
        if values.ndim == 2 and self.blocks:
            return np.column_stack([self.residual(column) for column in values.T])
        for _ in range(MOST_SWEEPS if len(self.blocks) > 1 else 1):
            before = values
            for block in self.blocks:
                values = values - block.fitted(values)
            if np.mean((values - before) ** 2) <= CONVERGED * np.mean(values**2):
                break
        return values

    def among(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The same for the rows of a mask alone. The others get 0."""
        if rows.all():
            return self.residual(values)
        blocks = (replace(block, weight=block.weight * rows) for block in self.blocks)
        return Adjustment(tuple(blocks)).residual(values) * rows

    @property
    def fixed_effects(self) -> list[FixedEffects]:
        return [block for block in self.blocks if isinstance(block, FixedEffects)]

    def held_out_together(self, sample: Sample) -> np.ndarray | None:
        """(n,) the clusters that are independent once the residuals are projected.

        Clusters that are strata are learned within. The rows of a small cell share its mean, and
        so stay together.
        """
        finest = max(self.fixed_effects, key=lambda block: block.rank, default=None)
        if finest and SMALL_CELL * finest.rank > len(finest.cell):
            return finest.cell if sample.cluster is None else sample.cluster
        return None if finest and stratifies(sample) else sample.cluster

    @property
    def levels(self) -> Adjustment:
        return Adjustment(tuple(block for block in self.fixed_effects if not block.is_grid))

    def extended(
        self, sample: Sample, factors: np.ndarray, outcome: np.ndarray, seed: int
    ) -> Adjustment:
        """Add the block that holds the most bias, while one holds more than chance would."""
        screen, blocks = Screen(sample, seed), list(self.blocks)
        if not blocks and stratifies(sample):
            assert sample.cluster is not None
            blocks.append(FixedEffects(sample.cluster, sample.weight))
        worst = _Choice()
        for _ in range(MOST_BLOCKS):
            adjustment = Adjustment(tuple(blocks))
            left = _Residuals(sample, adjustment.residual(factors), adjustment.residual(outcome))
            room = left.n_units / 2 - sum(block.rank for block in blocks)
            found = [
                left.choose(each, room) for each in screen.candidates(left.factors, left.noise)
            ]
            best = max(found, key=lambda each: (each.z, each.bias), default=_Choice())
            worst = max(worst, best, key=lambda each: each.bias)
            if best.block is None:
                break
            blocks.append(best.block)
        too_fine = worst.columns if worst.bias > left.error.max() / 2 else ()
        far = blocks and (np.abs(left.slopes) > LARGE_SHIFT * left.error).any()
        n_terms = sum(block.rank for block in blocks if not within_clusters(block, sample))
        inflation = left.n_units / (left.n_units - n_terms)
        bias, shift = max(self.bias, worst.bias), left.slopes if far else None
        return Adjustment(tuple(blocks), inflation, bias, too_fine, shift)


def stratifies(sample: Sample) -> bool:
    """Whether a column of labels or integers is the cluster, and the treatment varies within it.

    A held-out cluster's level would never be seen, so such data are fitted within clusters.
    """
    if sample.cluster is None or treated_by_cluster(sample):
        return False
    first = np.unique(sample.cluster, return_index=True)[1]
    for labels, column in zip(sample.X[first].T, sample.X.T):
        labels = labels[~np.isnan(labels)]
        is_whole = 2 * len(labels) > len(first) and np.array_equal(labels, labels.round())
        if is_whole and len(np.unique(labels)) == len(labels):
            present = ~np.isnan(column)
            if is_constant(column[present], sample.cluster[present]):
                return True
    return False


def judging_folds(sample: Sample, seed: int) -> np.ndarray:
    """(rows,) folds for judging what is learned. Strata are learned within, and so judged."""
    return assign_folds(
        replace(sample, cluster=None) if stratifies(sample) else sample, N_FOLDS, seed
    )


def treated_by_cluster(sample: Sample) -> bool:
    assigned = sample.arm if sample.dose is None else sample.dose
    return sample.cluster is not None and is_constant(assigned, sample.cluster)


def within_clusters(block: Block, sample: Sample) -> bool:
    """Whether it compares rows of one cluster. A cluster-robust variance then loses no freedom."""
    if sample.cluster is None or isinstance(block, Lines) or treated_by_cluster(sample):
        return False
    return is_constant(sample.cluster, block.cell)


def is_constant(values: np.ndarray, group: np.ndarray) -> bool:
    some = np.empty(group.max() + 1, values.dtype)
    some[group] = values
    return np.array_equal(some[group], values)


class _Choice(NamedTuple):
    z: float = 0.0
    block: Block | None = None
    bias: float = 0.0  # that it leaves
    columns: tuple[int, ...] = ()


class _Residuals:
    """The factors, and what their best constant effects leave of the outcome."""

    def __init__(self, sample: Sample, factors: np.ndarray, outcome: np.ndarray) -> None:
        self.cluster, self.factors, self.weighted = (
            sample.cluster,
            factors,
            factors.T * sample.weight,
        )
        gram = self.weighted @ factors
        self.slopes = np.linalg.lstsq(gram, self.weighted @ outcome)[0]
        self.noise = outcome - factors @ self.slopes
        self.information = gram.diagonal() + 1e-300
        self.error = self._shift(self.noise)[1]
        self.n_units = len(outcome)
        if sample.cluster is not None and treated_by_cluster(sample):
            self.n_units = int(sample.cluster.max()) + 1

    def choose(self, candidate: Candidate, room: float) -> _Choice:
        """A candidate's best block, if it stands out and there is room for its terms."""
        blocks = [block for block in candidate.blocks if block.rank <= room]
        if not blocks:
            last = candidate.blocks[0]
            fit = last.separately_fitted if isinstance(last, Lines) else last.fitted
            shift, error = self._bias(last, fit(self.noise))
            sure = np.abs(shift) > candidate.least_z * error
            return _Choice(bias=float(np.abs(shift[sure]).max(initial=0)))
        fits = [block.fitted(self.noise) for block in blocks]
        shifts, errors = np.transpose([*map(self._bias, blocks, fits)], (1, 0, 2))
        z = np.abs(shifts) / errors * (np.abs(shifts) > LEAST_BIAS * self.error)
        level, term = np.unravel_index(z.argmax(), z.shape)
        if z.max() <= candidate.least_z:
            return _Choice()
        # The factor loses its part in the block too, which magnifies what is left of the bias.
        factor = self.factors[:, term]
        lost = [self.weighted[term] @ block.fitted(factor) for block in blocks]
        moved = shifts[:, term] / np.maximum(1 - lost / self.information[term], 1e-9)
        for finer in range(level + 1, len(blocks)):
            error = self._shift(fits[finer] - fits[level])[1][term]
            if abs(moved[finer] - moved[level]) > FINER_Z * error:
                level = finer
        # A grid's bias is in proportion to its cells' width, so the last halving of that width
        # removed about as much as the finest cells leave.
        wider = max(len(blocks) - 1 - len(candidate.columns), 0)
        left = abs(moved[-1] - moved[level] + moved[-1] - moved[wider])
        return _Choice(float(z.max()), blocks[level], float(left), candidate.columns)

    def _bias(self, block: Block, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The part of a `_shift` that stays without each row's own part in its fitted value.

        That part shows no confounding: only weights that follow y, or a small cell's own effect.
        """
        whole, error = self._shift(fitted)
        apart = self._shift(fitted - block.leverage * self.noise)[0]
        return apart.clip(np.minimum(whole, 0), np.maximum(whole, 0)), error

    def _shift(self, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far each term's effect moves if this is taken off the outcome, and the error."""
        terms = self.weighted * fitted
        if self.cluster is not None:
            terms = np.array([np.bincount(self.cluster, each) for each in terms])
        error = np.sqrt(np.vecdot(terms, terms)) + 1e-300
        return terms.sum(axis=1) / self.information, error / self.information
