"""The best linear fit to the effect, with leave-one-cluster-out errors in closed form.

The coefficients b solve sum x (gradient - hessian x'b) = 0. That is weighted least squares where
the gradient is the hessian times a score. With an instrument, the gradient is the reduced form's
score and the hessian the first stage's, so that the fit is among compliers.

The category with most levels is absorbed: the other terms are centered within its levels. Time and
memory are then linear in the rows and in those levels. The terms are read in batches of rows, and
never held whole.
"""

import math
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
    Rowset,
    critical_value,
    t_estimate,
)
from hterf._inference.tables import Estimates
from hterf._input.values import show

BATCH = 2048  # rows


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
    fit = LinearFit(design, gradient, hessian, scores.cluster)

    # The hessian is noisy only with an instrument.
    hessian_noise = hessian - weight * (hessian.sum() / weight.sum())
    freedom, weakness, n_averages = fit.diagnostics(noise, hessian_noise)
    variances = part.inflation * fit.variances() + part.bias**2 * n_averages
    if part.unseen is not None:
        variances += fit.solve(weight * part.unseen) ** 2
    if unmatched:
        tails = [fit.solve(weight * rows) for rows in (part.lacks_treated, part.lacks_control)]
        variances += row_variance(part, part.effect) * np.square(tails).sum(axis=0)
    names = ["(intercept)", *design.level_names[1:], *design.names]
    estimates = {
        name: _widened(t_estimate(value, variance, degrees, level, unmatched), error)
        for name, value, variance, degrees, error in zip(
            names, fit.coefficients, variances, freedom.tolist(), weakness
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


def _add_by(totals: Floats, codes: Codes, weight: Floats, values: Floats) -> None:
    """Add each row of values, times its weight, to the row of totals that its code names."""
    if len(totals) == 1:
        totals += weight @ values
    else:
        present, local = np.unique(codes, return_inverse=True)
        totals[present] += _incidence(local, np.arange(len(codes)), weight) @ values


class LinearFit:
    """Results are in the order: intercept, each later level less the first, the other terms."""

    def __init__(
        self, design: Design, gradient: Floats, hessian: Floats, cluster: Codes | None
    ) -> None:
        self.matrix, self.level = design.matrix, design.level
        self.gradient, self.hessian, self.cluster = gradient, hessian, cluster
        self.n_clusters = len(hessian) if cluster is None else cluster.max() + 1
        self.totals = np.bincount(self.level, hessian)
        if not self.totals.all():
            raise NotEstimable("in some level the instrument moves no one")
        self.length = max(BATCH, 8 * len(design.names))
        self.runs = [slice(k, k + self.length) for k in range(0, len(hessian), self.length)]
        means, ends = np.zeros((len(self.totals), len(design.names))), []
        for rows in self.runs:
            terms = self.matrix[rows]
            _add_by(means, self.level[rows], hessian[rows], terms)
            ends += [terms.min(axis=0), terms.max(axis=0)]
        self.means = np.asfortranarray(means / self.totals[:, None])
        # Working in an orthonormal basis keeps nearly collinear terms accurate.
        self.to_terms = np.linalg.inv(self._triangle(design.names, np.ptp(ends, axis=0)))
        gram, totals = np.zeros_like(self.to_terms), np.zeros(len(self.to_terms))
        for rows in self.runs:
            basis = self._basis(rows)
            gram += basis.T * hessian[rows] @ basis
            totals += gradient[rows] @ basis
        self.inverse = np.linalg.inv(gram)
        self.slopes = self.inverse @ totals  # on the basis
        self.coefficients = self._coefficients(gradient, self.slopes)

    def solve(self, gradient: Floats) -> Floats:
        """The coefficients for another gradient."""
        totals = np.sum([gradient[rows] @ self._basis(rows) for rows in self.runs], axis=0)
        return self._coefficients(gradient, self.inverse @ totals)

    def variances(self) -> Floats:
        """The jackknife's. A cell is one cluster's rows in one level."""
        intercepts = np.bincount(self.level, self.gradient) / self.totals
        n_levels, width = len(self.totals), 1 + len(self.slopes)
        # Without a cluster, level l's coefficient shifts by own[l] - shared @ loadings[l].
        of_levels, gram = np.zeros(n_levels), np.zeros((width, width))
        cross = np.zeros((n_levels, width))
        for rows, size in self._batches:
            basis, hessian, level = self._basis(rows), self.hessian[rows], self.level[rows]
            residual = self.gradient[rows] - hessian * (intercepts[level] + basis @ self.slopes)
            weighted, cluster = hessian[:, None] * basis, np.arange(len(level)) // size
            keys, cell = np.unique(cluster * n_levels + level, return_inverse=True)
            cell_cluster, cell_level = np.divmod(keys, n_levels)
            rest = self.totals[cell_level] - np.bincount(cell, hessian)
            # A cell's totals, over the hessian that its level has left, are that level's shift.
            level_shift = _incidence(cell, np.arange(len(cell)), 1 / rest[cell])
            shifted = (
                each + hessian[:, None] * (level_shift @ each)[cell]
                for each in (weighted, residual[:, None])
            )
            shifts = self._slope_shifts(*(_by_cluster(each, size) for each in (basis, *shifted)))
            own = level_shift @ (residual + np.vecdot(weighted, shifts[cluster]))
            shared = np.column_stack([np.bincount(cell_cluster, own * (cell_level == 0)), shifts])
            gram += shared.T @ shared
            np.add.at(of_levels, cell_level, own**2)
            _add_by(cross, cell_level, own, shared[cell_cluster])
        means = self.means @ self.to_terms
        loadings = np.column_stack([np.arange(n_levels) > 0, _less_first(means)])
        of_levels += np.vecdot(loadings, loadings @ gram - 2 * cross)
        of_terms = np.vecdot(self.to_terms, self.to_terms @ gram[1:, 1:])
        return np.concatenate([of_levels, of_terms]).clip(0) * (1 - 1 / self.n_clusters)

    def diagnostics(self, noise: Floats, hessian_noise: Floats) -> tuple[Floats, Floats, Floats]:
        """Three numbers for each coefficient. A level's leave out the other terms.

        They are Satterthwaite's degrees, as in `degrees_of_freedom`; the relative error of its
        denominator; and its variance, if each average that it compares has variance 1.
        """
        noise = np.abs(noise) / np.abs(noise).max()
        # The other terms' coefficients are gradient @ influence x scale.
        scale = np.linalg.norm(self.to_terms @ self.inverse, np.inf, axis=1)
        to_influence = self.to_terms @ (self.inverse @ self.to_terms.T / scale)
        sums = np.zeros((5, len(scale)))
        for rows, size in self._batches:
            influence, hessian = np.abs(self._centered(rows) @ to_influence), self.hessian[rows]
            squares = influence**2
            variances = _cluster_sums(noise[rows], influence, size) ** 2
            errors = _cluster_sums(hessian_noise[rows], squares, size)
            sums[:3] += variances.sum(axis=0), _sum_of_squares(variances), _sum_of_squares(errors)
            sums[3:] += hessian @ squares, np.abs(hessian) @ influence
        variance, square, error, denominator, lever = sums
        by_level = self._by_level(noise).power(2)
        variance = np.append(_plus_first(by_level.sum(axis=1)), variance)
        square = np.append(_plus_first(by_level.power(2).sum(axis=1)), square)
        level_errors = _plus_first(self._by_level(hessian_noise).power(2).sum(axis=1))
        return (
            (variance**2 / square - 1).clip(1, self.n_clusters - 1),
            np.append(np.sqrt(level_errors), np.sqrt(error) / np.abs(denominator)),
            np.append(_plus_first(np.ones(len(self.totals))), (lever * scale) ** 2 / 2),
        )

    def _coefficients(self, gradient: Floats, slopes: Floats) -> Floats:
        intercepts, slopes = np.bincount(self.level, gradient) / self.totals, self.to_terms @ slopes
        return np.concatenate([_less_first(intercepts - self.means @ slopes), slopes])

    def _centered(self, rows: Rowset) -> Floats:
        if len(self.means) == 1:
            return self.matrix[rows] - self.means
        return self.matrix[rows] - self.means.T.take(self.level[rows], axis=1).T  # in its order

    def _basis(self, rows: Rowset) -> Floats:
        return self._centered(rows) @ self.to_terms

    def _by_level(self, values: Floats) -> sparse.csr_array:
        cluster = np.arange(len(values)) if self.cluster is None else self.cluster
        return _incidence(self.level, cluster, values / self.totals[self.level])

    @cached_property
    def _batches(self) -> list[tuple[Rowset, int]]:
        """The rows of whole clusters of one size, cluster by cluster, and that size."""
        if self.cluster is None:
            return [(rows, 1) for rows in self.runs]
        order, sizes = np.argsort(self.cluster, kind="stable"), np.bincount(self.cluster)
        starts, batches = np.cumsum(sizes) - sizes, list[tuple[Rowset, int]]()
        for size in np.unique(sizes).tolist():
            rows = order[starts[sizes == size, None] + np.arange(size)].ravel()
            step = size * max(self.length // size, 1)
            batches += [(rows[k : k + step], size) for k in range(0, len(rows), step)]
        return batches

    def _slope_shifts(self, basis: Floats, weighted: Floats, residual: Floats) -> Floats:
        """(clusters, terms): (I - V'U)^-1 V'r = V' (I - UV')^-1 r, by the smaller system."""
        dual = np.tensordot(basis, self.inverse, 1).mT
        tall = basis.shape[1] > basis.shape[2]
        hat = dual @ weighted if tall else weighted @ dual
        system = np.eye(hat.shape[1]) - hat
        suspects = system[np.linalg.matrix_norm(hat) > MAX_LEVERAGE]
        if (np.linalg.svdvals(suspects) < 1 - MAX_LEVERAGE).any():
            unit = "row" if self.cluster is None else "cluster"
            raise NotEstimable(f"it rests on a single {unit}")
        if tall:
            return np.linalg.solve(system, dual @ residual)[..., 0]
        if hat.shape[1] == 1:
            return dual[..., 0] * (residual / system)[..., 0]
        return (dual @ np.linalg.solve(system, residual))[..., 0]

    def _triangle(self, names: list[str], spans: Floats) -> Floats:
        """R of the QR factorization. Its diagonal is the part of a term that earlier ones leave."""
        root = np.sqrt(np.abs(self.hessian) / np.abs(self.hessian).max())
        # The runs' triangles have the same R as the rows.
        runs = [np.linalg.qr(self._centered(r) * root[r, None], mode="r") for r in self.runs]
        triangle = np.asarray(np.linalg.qr(np.vstack(runs), mode="r"))
        for name, length, span in zip(names, np.abs(np.diag(triangle)), spans):
            if not span or length <= 1e-7 * span:
                raise ValueError(
                    f"In columns, {show(name)} is constant, or a linear combination of other "
                    "terms. Leave it out."
                )
        return triangle


def _by_cluster(values: Floats, size: int) -> Floats:
    """(clusters, size, k) from a batch's (rows, k)."""
    return values.reshape(len(values) // size, size, values.shape[1])


def _cluster_sums(weight: Floats, values: Floats, size: int) -> Floats:
    return np.einsum("gr,grk->gk", weight.reshape(-1, size), _by_cluster(values, size))


def _sum_of_squares(values: Floats) -> Floats:
    return np.einsum("gk,gk->k", values, values)


def _less_first(values: Floats) -> Floats:
    return np.concatenate([values[:1], values[1:] - values[0]])


def _plus_first(values: Floats) -> Floats:
    return np.concatenate([values[:1], values[1:] + values[0]])
