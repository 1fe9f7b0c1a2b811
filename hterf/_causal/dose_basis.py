"""Smooth curves in a dose, for the bend of its response and for the population's mean outcome.

A curve is its heights on a grid of doses, and linear in between. Under the prior, its curvature
is a random walk, and a dose that many rows share, such as 0 or a list price, may stand apart.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import eigh, pinvh
from scipy.special import chdtrc, logsumexp, ndtri

from hterf._causal.screening import FALSE_ALARMS
from hterf._forest.targets import Scale
from hterf._input.sample import Sample
from hterf._learner.effect import SURE_Z
from hterf._learner.learner import Learner
from hterf._learner.problem import NEGLIGIBLE
from hterf._scoring.privacy import FEWEST_ROWS, blurred, rounded_outward

MASS = 0.05  # the share of the rows from which one dose may stand apart from its neighbours
N_SEGMENTS, POINTS_PER_SEGMENT, N_SHIFTS = 10, 4, 16
BENT = 3.0  # the log of a Bayes factor, which noise passes about once in a hundred samples
LEAST_CURVES, MOST_BENDS = 3, 5
MOST_UNEVEN = 20  # the widest segment over the narrowest; for a normal dose it is up to 10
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
    given_x: sparse.csr_array  # (n, k) splines in the shift that x gives the dose

    @classmethod
    def of(cls, sample: Sample, scale: Scale, mean_dose: np.ndarray) -> Self:
        assert sample.dose is not None
        doses, knots, masses = _grid(sample.dose)
        grid, places = scale.standardise(doses), _evened(doses, knots, sample.dose)
        bends = np.maximum(places[:, None] - np.interp(knots[:-1], doses, places), 0) ** 2
        raw = np.column_stack([grid, places, bends, doses[:, None] == masses])
        weight, at_rows = sample.weight / len(mean_dose), _interpolation(sample.dose, doses)
        raw -= weight @ at_rows @ raw

        # Where x only shifts the dose, a curve's mean given x is a curve in that shift.
        shifts = np.quantile(mean_dose, np.linspace(0, 1, N_SHIFTS))
        given_x = _interpolation(mean_dose, np.unique(shifts))
        centered = _less_fit(at_rows @ raw, given_x, weight)

        gram = centered.T * weight @ centered
        line = np.eye(len(gram))[:, :1] / np.sqrt(gram[0, 0])
        curves = (np.eye(len(gram)) - line @ line.T @ gram)[:, 1:]
        variances, vectors = (part[..., ::-1] for part in eigh(curves.T @ gram @ curves))
        kept = variances > 1e-10 * gram.max()
        turn = np.hstack([line, curves @ vectors[:, kept] / np.sqrt(variances[kept])])
        return cls(
            sample, doses, raw @ turn, centered @ turn, variances[kept] / variances[0], given_x
        )

    def beyond_slopes(self) -> Self:
        """With curves that are orthonormal once a slope in each shift is taken off them too.

        A fitted slope takes that part of a bend, which would then seem to have another shape.
        """
        weight, line = self.sample.weight / len(self.centered), self.centered[:, :1]
        curves, root = _less_fit(self.centered[:, 1:], self.given_x * line, weight), self.prior**0.5
        scaled = curves * root
        variances, vectors = (part[..., ::-1] for part in eigh(scaled.T * weight @ scaled))
        kept = variances > 1e-10
        turn = root[:, None] * vectors[:, kept] / np.sqrt(variances[kept])
        return replace(
            self,
            heights=np.hstack([self.heights[:, :1], self.heights[:, 1:] @ turn]),
            centered=np.hstack([line, curves @ turn]),
            prior=variances[kept] / variances[:1],
        )

    def at(self, doses: np.ndarray) -> np.ndarray:
        """(doses, curves)."""
        return _interpolation(doses, self.doses) @ self.heights

    def representers(self, doses: np.ndarray, n_curves: int, tilts: list[np.ndarray]) -> np.ndarray:
        """(n, doses) the weight of each row's residual in the population's mean at each dose.

        The mean is then unbiased if the fitted outcomes err by a sum of the curves, even with sizes
        that change along the `tilts`, as they do where the rows of one dose are a select few.
        """
        assert self.sample.dose is not None
        weight, heights = self.sample.weight / len(self.centered), self.heights[:, :n_curves]
        curves, at_rows = self.centered[:, :n_curves], _interpolation(self.sample.dose, self.doses)
        features, means = [curves], [self.at(doses)[:, :n_curves]]
        for tilt in (Scale.of(each, weight).standardise(each) for each in tilts):
            features.append(curves * tilt[:, None])
            means.append(np.tile(-(weight * tilt) @ at_rows @ heights, (len(doses), 1)))
        design = np.hstack(features)
        design -= weight @ design
        return 1 + design @ np.linalg.lstsq(design.T * weight @ design, np.hstack(means).T, 1e-8)[0]

    def bend(self, learner: Learner, residual: np.ndarray, bias: float) -> Bend | None:
        """What a line leaves on average; and other curves, if their sizes vary with x.

        Rows whose responses bend in opposite ways, or at other doses, show little on average.
        Confounding may leave a `bias` in the size of any curve, as it may in the line's.
        """
        if not (len(self.prior) and residual.any()):
            return None
        mean = self._mean_bend(residual, bias)
        shapes, n_curves = ([mean[0]], mean[1]) if mean else ([], LEAST_CURVES)
        curves = self.centered[:, 1:]
        if mean:
            residual = residual - curves @ (self.sample.weight * residual @ curves / len(residual))
        residual = learner.problem(residual / (residual.std() or 1)).winsorized().outcome
        problems = (learner.problem(residual, np.ascontiguousarray(curve)) for curve in curves.T)
        z = np.array([learner.trends.screen.z_scores(each) for each in problems])
        while len(shapes) < MOST_BENDS and (found := _varying(z, shapes)):
            # Where x moves the dose, a few rows in the tails can pass that test together.
            problem = learner.problem(residual, curves @ found[0]).centered()
            if problem.step(learner.trends.rough.fit(problem).fit).z < SURE_Z:
                break
            shapes.append(found[0])
            n_curves = max(n_curves, found[1] + 2)
        return Bend(self.heights[:, 1:] @ np.transpose(shapes), n_curves) if shapes else None

    def _mean_bend(self, residual: np.ndarray, bias: float) -> tuple[np.ndarray, int] | None:
        """The posterior mean's direction and its `n_curves`, or None if chance explains it."""
        weight, curves = self.sample.weight / len(residual), self.centered[:, 1:]
        estimates = weight * residual @ curves
        if not estimates.any():
            return None
        terms = weight * (residual - curves @ estimates) * curves.T
        if self.sample.cluster is not None:
            terms = np.array([np.bincount(self.sample.cluster, each) for each in terms])
        errors = np.vecdot(terms, terms) + bias**2 + 1e-20 * estimates @ estimates
        priors = np.outer(SIZES, self.prior * errors[0])
        kept = priors / (priors + errors)
        evidence = (kept * estimates**2 / errors - np.log1p(priors / errors)).sum(axis=1) / 2
        if logsumexp(evidence, b=1 / len(SIZES)) < BENT:
            return None
        shrinkage = np.exp(evidence - logsumexp(evidence)) @ kept
        coefficients = shrinkage * estimates
        return coefficients / np.linalg.norm(coefficients), 2 + int(np.sum(shrinkage > 1 / 2))


def _varying(z: np.ndarray, shapes: list[np.ndarray]) -> tuple[np.ndarray, int] | None:
    """A further shape whose size varies with a column, and how many curves it is made of.

    `z` is (curves, columns, components), for the products of the dose's curves and the columns'.
    Each leading block of a column is tested, and one that passes gives its first singular vector.
    """
    known = np.reshape(shapes, (-1, len(z)))
    free = np.eye(len(z)) - known.T @ known
    left = np.tensordot(free, z, 1)
    degrees = np.multiply.outer(free.diagonal().cumsum(), (z != 0).any(axis=0).cumsum(axis=1))
    squares = np.square(left).cumsum(axis=0).cumsum(axis=2)
    chances = chdtrc(np.maximum(degrees, 1), squares)
    # Smooth shapes are likelier, so the blocks that hold them get most of the false alarms.
    shares = np.multiply.outer(*(np.arange(1, 1 + size) ** -2.0 for size in z.shape[::2]))
    chances *= z.shape[1] * shares.sum() / shares[:, None]
    if chances.min(initial=1) > FALSE_ALARMS:
        return None
    # Of the blocks that pass, the one with the most beyond twice what noise gives.
    excess = squares - 2 * degrees
    excess[chances > FALSE_ALARMS] = -np.inf
    last, column, component = np.unravel_index(excess.argmax(), z.shape)
    shape = free[:, : last + 1] @ np.linalg.svd(left[: last + 1, column, : component + 1])[0][:, 0]
    return shape / (np.linalg.norm(shape) + NEGLIGIBLE), int(last) + 1


def _evened(grid: np.ndarray, knots: np.ndarray, dose: np.ndarray) -> np.ndarray:
    """The grid on the scale that curves are smooth on: the dose's own, or that of its ranks.

    On a skewed dose's own scale, the few rows of its tail would have all the freedom to bend.
    """
    widths = np.diff(knots)
    if not len(widths) or widths.max() <= MOST_UNEVEN * widths.min():
        return Scale.of(dose, np.ones(len(dose))).standardise(grid)
    ordered = np.sort(dose)
    ranks = ordered.searchsorted(grid) + ordered.searchsorted(grid, "right")
    return ndtri((ranks + 1) / (2 * len(dose) + 2))


def _less_fit(values: np.ndarray, design: sparse.sparray, weight: np.ndarray) -> np.ndarray:
    weighted = design.T * weight
    return values - design @ (pinvh((weighted @ design).toarray()) @ (weighted @ values))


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
    beside = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
    apart = np.isin(values, [values[0], 0, values[-1]]) | (MASS * counts > beside)
    is_mass = (counts >= max(MASS * len(dose), FEWEST_ROWS)) & apart
    if len(values) <= N_SEGMENTS and counts.min() >= FEWEST_ROWS:
        return values, values, values[is_mass]
    # Halfway between even and Chebyshev spacing, so that the tails have points of their own.
    even = np.linspace(0, 1, N_SEGMENTS * POINTS_PER_SEGMENT + 1)
    others = np.repeat(values, counts if is_mass.all() else counts * ~is_mass)
    points = np.quantile(others, (even + (1 - np.cos(np.pi * even)) / 2) / 2)
    ordered, n_near = (
        np.repeat(values, counts),
        min(max(FEWEST_ROWS, round(MASS * len(dose))), len(dose)),
    )
    ends = values[[0, -1]]
    reach = np.minimum(np.abs(ordered[[n_near - 1, -n_near]] - ends), np.ptp(ends) / 10)
    ends = rounded_outward(ends, reach)
    points = np.sort(blurred(points, ordered))
    # A point moves by a small part of the way to its neighbours, or keeps a repeated dose.
    digits = -np.floor(np.log10(np.gradient(points) / 2 + 1e-12 * np.abs(points) + 1e-300))
    points = np.array([*map(round, points.tolist(), digits.astype(int).tolist())]).clip(*ends)
    grid = np.unique(np.concatenate([ends, values[is_mass], points]))
    return grid, np.unique(points[::POINTS_PER_SEGMENT]), values[is_mass]
