"""The best linear fit to the effect, with leave-one-cluster-out errors in closed form.

The coefficients b solve sum x (gradient - hessian x'b) = 0. That is weighted least squares where
the gradient is the hessian times a score. With an instrument, the gradient is the reduced form's
score and the hessian the first stage's, so that the fit is among compliers.

The category with most levels is absorbed: the other terms are centered within its levels. Time and
memory are then linear in the rows and in those levels.
"""

import math
from collections.abc import Iterator
from copy import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from hterf._causal.scores import Scores, row_variance
from hterf._inference.averages import check_overlap
from hterf._inference.covariates import Design
from hterf._inference.estimates import (
    MAX_LEVERAGE,
    Codes,
    Estimate,
    Floats,
    Mask,
    NotEstimable,
    cluster_totals,
    critical_value,
    degrees_of_freedom,
    t_estimate,
)
from hterf._inference.tables import Estimates
from hterf._input.values import show

BATCH = 4096  # rows or clusters


def linear_projection(
    scores: Scores, design: Design, target: str = "all", level: float = 0.95
) -> Estimates:
    """A level that lacks an arm, or a second cluster, is left out, with a NaN for its term."""
    unmatched = sum(check_overlap(scores.parts[0], target, ("all", "overlap")))
    usable = _usable_levels(scores, design.level)
    if not usable.any():
        raise NotEstimable("no level has both arms, in more than one row or cluster")
    if not usable.all():
        rows = usable[design.level]
        scores, design = scores.take(rows), design.take(rows)
    part = scores.parts[0]
    weight, gradient, noise = _moments(part, target)
    hessian = _moments(scores.parts[1], target)[1] if len(scores.parts) == 2 else weight
    fit = LinearFit(design, hessian, scores.cluster)

    variances = part.inflation * fit.variances(gradient) + part.bias**2 * fit.n_averages()
    if part.unseen is not None:
        variances += fit.solve(weight * part.unseen) ** 2
    if unmatched:
        tails = [fit.solve(weight * rows) for rows in (part.lacks_treated, part.lacks_control)]
        variances += row_variance(part, part.effect) * np.square(tails).sum(axis=0)
    # The hessian is noisy only with an instrument.
    weakness = fit.relative_errors(hessian - weight * (hessian.sum() / weight.sum()))
    names = ["(intercept)", *design.level_names[1:], *design.names]
    estimates = {
        name: _widened(t_estimate(value, variance, degrees, level, unmatched), error)
        for name, value, variance, degrees, error in zip(
            names, fit.solve(gradient), variances, fit.degrees(noise).tolist(), weakness
        )
    }
    unknown = Estimate(math.nan, math.inf, -math.inf, math.inf, 1.0, 0.0, level)
    terms = [name for name in design.order if name != design.level_names[0]]
    note = "A level without an estimate lacks an arm, or rests on a single cluster."
    table = {name: estimates.get(name, unknown) for name in terms}
    return Estimates("term", table, "" if usable.all() else note)


def _moments(scores: Scores, target: str) -> tuple[Floats, Floats, Floats]:
    """Each row's weight, that times its score, and the factor of its residual in the latter."""
    if target == "all":
        weight = scores.weight
        return weight, weight * scores.values, weight * scores.residual_weight
    # The R-loss, sum (y - m - (w - e) x'b)^2, divides by no propensity.
    noise = scores.weight * scores.factor
    return noise * scores.factor, noise * scores.centered_outcome, noise


def _usable_levels(scores: Scores, level: Codes) -> Mask:
    side = scores.parts[0].side
    usable = (np.bincount(level, side > 0) > 0) & (np.bincount(level, side < 0) > 0)
    if scores.cluster is not None:
        compared = _incidence(level, scores.cluster, side != 0)
        usable &= (compared > 0).sum(axis=1) > 1
    return usable


def _widened(estimate: Estimate, relative_error: float) -> Estimate:
    """Allow for a noisy denominator. The result holds Fieller's interval at any correlation."""
    if relative_error < 1 - MAX_LEVERAGE:
        return estimate
    margin = 1 - critical_value(estimate.degrees_of_freedom, estimate.level) * relative_error
    reach = float((estimate.upper - estimate.estimate) / margin) if margin > 0 else math.inf
    return replace(estimate, lower=estimate.estimate - reach, upper=estimate.estimate + reach)


def _incidence(rows: Codes, columns: Codes, values: np.ndarray) -> sparse.csr_array:
    """The totals of the values, by a pair of codes."""
    return sparse.csr_array((values.astype(float), (rows, columns)))


class LinearFit:
    """Results are in the order: intercept, each later level less the first, the other terms."""

    def __init__(self, design: Design, hessian: Floats, cluster: Codes | None) -> None:
        self.hessian, self.level = hessian, design.level
        self.cluster = np.arange(len(hessian)) if cluster is None else cluster
        self.unit = "row" if cluster is None else "cluster"
        self.totals = np.bincount(self.level, hessian)
        if not self.totals.all():
            raise NotEstimable("in some level the instrument moves no one")
        by_level = _incidence(self.level, np.arange(len(hessian)), hessian)
        means = by_level @ design.matrix / self.totals[:, None]
        centered = design.matrix - means[self.level]
        # Working in an orthonormal basis keeps nearly collinear terms accurate.
        self.to_terms = np.linalg.inv(_triangle(centered, hessian, design))
        self.basis, self.means = centered @ self.to_terms, means @ self.to_terms
        self.inverse = np.linalg.inv(self.basis.T @ (hessian[:, None] * self.basis))

    def solve(self, gradient: Floats) -> Floats:
        intercepts, slopes = self._solve(gradient)
        intercepts -= self.means @ slopes
        return np.concatenate([_less_first(intercepts), self.to_terms @ slopes])

    def variances(self, gradient: Floats) -> Floats:
        """The jackknife's. A cell is one cluster's rows in one level."""
        intercepts, slopes = self._solve(gradient)
        residual = gradient - self.hessian * (intercepts[self.level] + self.basis @ slopes)
        n_levels, rows = len(self.totals), np.arange(len(gradient))
        keys, cell = np.unique(self.cluster * n_levels + self.level, return_inverse=True)
        cell_cluster, cell_level = np.divmod(keys, n_levels)
        rest = self.totals[cell_level] - np.bincount(cell, self.hessian)
        # A cell's totals, over the hessian that its level has left, are that level's shift.
        level_shift = _incidence(cell, rows, 1 / rest[cell])

        def with_level_shift(values: Floats) -> Floats:
            shifted = (level_shift @ values)[cell]
            shifted *= self.hessian[:, None]
            return np.add(shifted, values, out=shifted)

        weighted = self.hessian[:, None] * self.basis
        shifts = self._slope_shifts(with_level_shift(weighted), with_level_shift(residual[:, None]))
        own = level_shift @ (residual + np.vecdot(weighted, shifts[self.cluster]))
        by_level = _incidence(cell_level, cell_cluster, own)  # (levels, clusters)

        # Level l's coefficient shifts by by_level[l] - shared @ loadings[l].
        shared = np.column_stack([by_level[0].toarray(), shifts])
        loadings = np.column_stack([np.arange(n_levels) > 0, _less_first(self.means)])
        gram = shared.T @ shared
        of_levels = np.bincount(cell_level, own**2)
        of_levels += np.vecdot(loadings, loadings @ gram - 2 * (by_level @ shared))
        of_terms = np.vecdot(self.to_terms, self.to_terms @ gram[1:, 1:])
        return np.concatenate([of_levels, of_terms]).clip(0) * (1 - 1 / len(shifts))

    def degrees(self, noise: Floats) -> Floats:
        """Satterthwaite's, as in `degrees_of_freedom`. A level's leave out the other terms."""
        variances = self._by_level(np.abs(noise)).power(2)
        squares = _plus_first(variances.power(2).sum(axis=1))
        of_levels = _plus_first(variances.sum(axis=1)) ** 2 / squares - 1
        of_terms = [degrees_of_freedom(each * noise, self.cluster) for each in self._influences]
        return np.concatenate([of_levels.clip(1, self.cluster.max()), of_terms])

    def relative_errors(self, noise: Floats) -> Floats:
        """Of each coefficient's denominator, where the hessian has this noise."""
        of_levels = np.sqrt(_plus_first(self._by_level(noise).power(2).sum(axis=1)))
        of_terms = [
            np.linalg.norm(cluster_totals(noise * each**2, self.cluster))
            / abs(self.hessian @ each**2)
            for each in self._influences
        ]
        return np.concatenate([of_levels, of_terms])

    def n_averages(self) -> Floats:
        """The variance of each coefficient, if each average that it compares has variance 1."""
        of_terms = [np.abs(each * self.hessian).sum() ** 2 / 2 for each in self._influences]
        return np.concatenate([_plus_first(np.ones(len(self.totals))), of_terms])

    def _solve(self, gradient: Floats) -> tuple[Floats, Floats]:
        """Each level's mean, and the slopes on the basis."""
        means = np.bincount(self.level, gradient) / self.totals
        return means, self.inverse @ (gradient @ self.basis)

    def _by_level(self, values: Floats) -> sparse.csr_array:
        return _incidence(self.level, self.cluster, values / self.totals[self.level])

    @cached_property
    def _influences(self) -> Floats:
        """(terms, rows): the other terms' coefficients are this times the gradient."""
        return self.to_terms @ self.inverse @ self.basis.T

    def _slope_shifts(self, weighted: Floats, residual: Floats) -> Floats:
        """(clusters, terms): (I - V'U)^-1 V'r = V' (I - UV')^-1 r, by the smaller system."""
        shifts = np.empty((self.cluster.max() + 1, self.basis.shape[1]))
        for clusters, rows in _equal_clusters(self.cluster):
            dual = np.tensordot(self.basis[rows], self.inverse, 1).mT
            tall = rows.shape[1] > shifts.shape[1]
            hat = dual @ weighted[rows] if tall else weighted[rows] @ dual
            system = np.eye(hat.shape[1]) - hat
            suspects = system[np.linalg.matrix_norm(hat) > MAX_LEVERAGE]
            if (np.linalg.svdvals(suspects) < 1 - MAX_LEVERAGE).any():
                raise NotEstimable(f"it rests on a single {self.unit}")
            if tall:
                shifts[clusters] = np.linalg.solve(system, dual @ residual[rows])[..., 0]
            else:
                shifts[clusters] = (dual @ np.linalg.solve(system, residual[rows]))[..., 0]
        return shifts


def _triangle(centered: Floats, hessian: Floats, design: Design) -> Floats:
    """R of the QR factorization. Its diagonal is the part of a term that earlier ones leave."""
    root = np.sqrt(np.abs(hessian) / np.abs(hessian).max())
    # The batches' triangles have the same R as the rows, and a batch stays in the cache.
    size = max(BATCH, 8 * centered.shape[1])
    batches = (slice(start, start + size) for start in range(0, len(root), size))
    stacked = np.vstack([np.linalg.qr(centered[b] * root[b, None], mode="r") for b in batches])
    triangle = np.asarray(np.linalg.qr(stacked, mode="r"))
    reach = np.ptp(design.matrix, axis=0)
    for name, length, span in zip(design.names, np.abs(np.diag(triangle)), reach):
        if not span or length <= 1e-7 * span:
            raise ValueError(
                f"In columns, {show(name)} is constant, or a linear combination of other terms. "
                "Leave it out."
            )
    return triangle


def _equal_clusters(cluster: Codes) -> Iterator[tuple[Codes, Codes]]:
    """Batches of (k,) clusters of one size, with their (k, size) rows."""
    order, sizes = np.argsort(cluster, kind="stable"), np.bincount(cluster)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for batch in np.array_split(alike, math.ceil(len(alike) / BATCH)):
            yield batch, order[starts[batch, None] + np.arange(size)]


def _less_first(values: Floats) -> Floats:
    return np.concatenate([values[:1], values[1:] - values[0]])


def _plus_first(values: Floats) -> Floats:
    return np.concatenate([values[:1], values[1:] + values[0]])
