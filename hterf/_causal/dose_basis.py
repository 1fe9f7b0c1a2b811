"""Smooth curves in a dose, for the bend of its response and for the population's mean outcome.

A curve is its heights on a grid of doses, and linear in between. Under the prior, its curvature
is a random walk, and a dose of 0, a floor or a cap that many rows share may stand apart.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import eigh, pinvh
from scipy.special import logsumexp

from hterf._forest.targets import Scale
from hterf._input.sample import Sample
from hterf._learner.effect import SURE_Z
from hterf._learner.learner import Learner

MASS = 0.05  # the share of the rows from which one dose may stand apart from its neighbours
N_SEGMENTS, POINTS_PER_SEGMENT = 10, 4
BENT = 3.0  # the log of a Bayes factor, which noise passes about once in a hundred samples
# The least share of a curve's variance that another must leave, for both to be terms.
DISTINCT = 0.1
SIZES = np.logspace(0, 9, 28)  # of the smoothest curve's prior variance, over its error's


class Bend(NamedTuple):
    heights: np.ndarray  # (grid, terms), each with a variance near 1
    n_curves: int  # the smoothest ones, that its error lies in


@dataclass(frozen=True, eq=False)
class DoseBasis:
    """The line, and then ever rougher curves. They are orthonormal once centered given x."""

    sample: Sample
    doses: np.ndarray  # the grid, in the user's units
    heights: np.ndarray  # (grid, curves), with mean 0 over the rows
    centered: np.ndarray  # (n, curves)
    prior: np.ndarray  # (curves - 1,) the relative variances of all but the line

    @classmethod
    def of(cls, sample: Sample, scale: Scale, mean_dose: np.ndarray) -> Self:
        assert sample.dose is not None
        doses, knots, masses = _grid(sample.dose)
        grid, knots = scale.standardise(doses)[:, None], scale.standardise(knots)
        raw = np.hstack([grid, np.maximum(grid - knots[:-1], 0) ** 2, doses[:, None] == masses])
        weight, at_rows = sample.weight / len(mean_dose), _interpolation(sample.dose, doses)
        raw -= weight @ at_rows @ raw

        # Where x only shifts the dose, a curve's mean given x is a curve in that shift.
        given_x = _interpolation(mean_dose, np.unique(np.quantile(mean_dose, np.linspace(0, 1, 6))))
        weighted, centered = given_x.T * weight, at_rows @ raw
        centered -= given_x @ (pinvh((weighted @ given_x).toarray()) @ (weighted @ centered))

        gram = centered.T * weight @ centered
        line = np.eye(len(gram))[:, :1] / np.sqrt(gram[0, 0])
        curves = (np.eye(len(gram)) - line @ line.T @ gram)[:, 1:]
        variances, vectors = (part[..., ::-1] for part in eigh(curves.T @ gram @ curves))
        kept = variances > 1e-10 * gram.max()
        turn = np.hstack([line, curves @ vectors[:, kept] / np.sqrt(variances[kept])])
        return cls(sample, doses, raw @ turn, centered @ turn, variances[kept] / variances[0])

    def representers(self, doses: np.ndarray, n_curves: int, tilts: list[np.ndarray]) -> np.ndarray:
        """(n, doses) the weight of each row's residual in the population's mean at each dose.

        The mean is then unbiased if the fitted outcomes err by a sum of the curves, even with sizes
        that change along the `tilts`, as they do where the rows of one dose are a select few.
        """
        assert self.sample.dose is not None
        weight, heights = self.sample.weight / len(self.centered), self.heights[:, :n_curves]
        curves, at_rows = self.centered[:, :n_curves], _interpolation(self.sample.dose, self.doses)
        features, means = [curves], [_interpolation(doses, self.doses) @ heights]
        for tilt in (Scale.of(each, weight).standardise(each) for each in tilts):
            features.append(curves * tilt[:, None])
            means.append(np.tile(-(weight * tilt) @ at_rows @ heights, (len(doses), 1)))
        design = np.hstack(features)
        design -= weight @ design
        return 1 + design @ np.linalg.lstsq(design.T * weight @ design, np.hstack(means).T, 1e-8)[0]

    def bend(self, learner: Learner, residual: np.ndarray) -> Bend | None:
        """What a line leaves on average; and the smoothest other curve, if its size varies with x.

        Rows whose responses bend in opposite ways, or at other doses, show little on average.
        """
        mean, n_curves = self._mean_bend(residual) or (np.zeros(len(self.prior)), 3)
        shapes = [mean] * bool(mean.any())
        other = np.eye(1, len(mean))[0] - mean[:1] * mean
        if other @ other > DISTINCT and residual.any():
            factor = self.centered[:, 1:] @ other
            problem = learner.problem(residual / residual.std(), factor).winsorized().centered()
            if problem.step(learner.trends.rough.fit(problem).fit).z > SURE_Z:
                shapes.append(other)
        return Bend(self.heights[:, 1:] @ np.transpose(shapes), n_curves) if shapes else None

    def _mean_bend(self, residual: np.ndarray) -> tuple[np.ndarray, int] | None:
        """The posterior mean's direction and its `n_curves`, or None if chance explains it."""
        weight, curves = self.sample.weight / len(residual), self.centered[:, 1:]
        estimates = weight * residual @ curves
        if not estimates.any():
            return None
        terms = weight * (residual - curves @ estimates) * curves.T
        if self.sample.cluster is not None:
            terms = np.array([np.bincount(self.sample.cluster, each) for each in terms])
        errors = np.vecdot(terms, terms) + 1e-20 * estimates @ estimates
        priors = np.outer(SIZES, self.prior * errors[0])
        kept = priors / (priors + errors)
        evidence = (kept * estimates**2 / errors - np.log1p(priors / errors)).sum(axis=1) / 2
        if logsumexp(evidence, b=1 / len(SIZES)) < BENT:
            return None
        shrinkage = np.exp(evidence - logsumexp(evidence)) @ kept
        coefficients = shrinkage * estimates
        return coefficients / np.linalg.norm(coefficients), 2 + int(np.sum(shrinkage > 1 / 2))


def _interpolation(x: np.ndarray, grid: np.ndarray) -> sparse.csr_array:
    """(len(x), len(grid)), which turns heights on the grid into heights at x."""
    place = np.interp(x, grid, np.arange(len(grid)))
    below = place.astype(np.intp)
    shares = np.column_stack([below + 1 - place, place - below])
    columns = np.column_stack([below, np.minimum(below + 1, len(grid) - 1)])
    starts = np.arange(0, 2 * len(x) + 1, 2)
    return sparse.csr_array((shares.ravel(), columns.ravel(), starts), (len(x), len(grid)))


def _grid(dose: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The grid, its knots and its masses. The grid is rounded, so that it shows no row's dose."""
    values, counts = np.unique(dose, return_counts=True)
    is_mass = (counts >= MASS * len(dose)) & np.isin(values, [values[0], 0, values[-1]])
    if len(values) <= N_SEGMENTS and counts.min() >= 5:
        return values, values, values[is_mass]
    # Halfway between even and Chebyshev spacing, so that the tails have points of their own.
    even = np.linspace(0, 1, N_SEGMENTS * POINTS_PER_SEGMENT + 1)
    others = np.repeat(values, counts if is_mass.all() else counts * ~is_mass)
    points = np.quantile(others, (even + (1 - np.cos(np.pi * even)) / 2) / 2)
    unit = 10.0 ** (math.floor(math.log10(np.ptp(values))) - 1)
    ends = np.array([math.floor(values[0] / unit), math.ceil(values[-1] / unit)]) * unit
    ends = np.where(is_mass[[0, -1]], values[[0, -1]], [float(f"{end:.15g}") for end in ends])
    points = points.round(2 - math.floor(math.log10(others.std() or unit))).clip(*ends)
    grid = np.unique(np.concatenate([ends, values[is_mass], points]))
    return grid, np.unique(points[::POINTS_PER_SEGMENT]), values[is_mass]
