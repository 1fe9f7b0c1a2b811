"""Linear splines in a dose, for the population's response and for its bend."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh, pinvh
from scipy.special import logsumexp

from hterf._forest.targets import Scale
from hterf._input.sample import Sample

MASS = 0.05  # a dose that this share of the rows have may stand apart from its neighbours
BENT = 3.0  # the log of a Bayes factor, which noise passes about once in a hundred samples
SIZES = np.logspace(0, 7, 22)  # of the smoothest bend's prior variance, over its error's


@dataclass(frozen=True, eq=False)
class DoseBasis:
    """The line, and ramps that start at the inner knots. Doses are standardised."""

    sample: Sample
    doses: np.ndarray  # the knots in the user's units
    knots: np.ndarray
    centered: np.ndarray  # (n, k) the splines, less their fit to the row's mean dose
    means: np.ndarray  # (k,)

    @classmethod
    def of(cls, sample: Sample, scale: Scale, mean_dose: np.ndarray) -> Self:
        assert sample.dose is not None
        doses = _knots(sample.dose)
        knots, weight = scale.standardise(doses), sample.weight
        splines = _ramps(scale.standardise(sample.dose), knots)
        # Where x only shifts the dose, each spline's mean given x is a curve in that shift.
        places = np.quantile(mean_dose, np.linspace(0, 1, 6))
        given_x = np.column_stack([np.ones(len(weight)), _ramps(mean_dose, places)])
        weighted = given_x.T * weight
        fitted = given_x @ (pinvh(weighted @ given_x, rtol=1e-10) @ (weighted @ splines))
        return cls(sample, doses, knots, splines - fitted, weight @ splines / len(weight))

    def representers(self, doses: np.ndarray) -> np.ndarray:
        """(n, doses) the pull of each row's residual on the population's mean at each dose."""
        gram = self.centered.T * self.sample.weight @ self.centered / len(self.centered)
        wanted = _ramps(doses, self.knots) - self.means
        return 1 + self.centered @ (pinvh(gram, rtol=1e-10) @ wanted.T)

    def bend(self, residual: np.ndarray) -> np.ndarray | None:
        """The posterior mean at the knots of what a line leaves, or None if chance explains it.

        The prior makes the slope a random walk, as a cubic smoothing spline does.
        """
        weight, cluster, line = self.sample.weight, self.sample.cluster, self.centered[:, 0]
        if len(self.knots) < 3 or not residual.any():
            return None
        ramps = self.centered[:, 1:]
        ramps = ramps - np.outer(line, weight * line @ ramps / (weight @ line**2))
        deviations = np.sqrt(self.knots[2:] - self.knots[:-2])
        variances, directions = eigh((ramps.T * weight @ ramps) * np.outer(deviations, deviations))
        kept = variances > 1e-10 * variances[-1]
        directions = deviations[:, None] * directions[:, kept] / np.sqrt(variances[kept])
        components = ramps @ directions  # orthonormal, with prior variances in that proportion
        estimates = weight * residual @ components
        terms = (weight * (residual - components @ estimates))[:, None] * components
        if cluster is not None:
            terms = np.column_stack([np.bincount(cluster, each) for each in terms.T])
        errors = np.vecdot(terms.T, terms.T) + 1e-20 * estimates @ estimates

        priors = np.outer(SIZES, variances[kept] / variances[-1] * errors[-1])
        shrinkage = priors / (priors + errors)
        evidence = (shrinkage * estimates**2 / errors + np.log1p(-shrinkage)).sum(axis=1) / 2
        if logsumexp(evidence, b=1 / len(SIZES)) < BENT:
            return None
        coefficients = np.exp(evidence - logsumexp(evidence)) @ shrinkage * estimates
        splines = (_ramps(self.knots, self.knots) - self.means)[:, 1:]
        return splines @ directions @ coefficients / np.linalg.norm(coefficients) * len(line) ** 0.5


def _ramps(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return np.column_stack([x, np.maximum(x[:, None] - knots[1:-1], 0)])


def _knots(dose: np.ndarray) -> np.ndarray:
    """Quantiles, and each mass with its neighbours. Rounded, so that none is one row's dose."""
    values, counts = np.unique(dose, return_counts=True)
    n_segments = round(1.7 * len(dose) ** 0.2)  # the best rate for a smooth curve
    if len(values) <= n_segments + 1 and counts.min() >= 5:
        return values
    is_mass = counts >= MASS * len(dose)
    # Halfway between even and Chebyshev spacing, so that the tails have knots of their own.
    even = np.linspace(0, 1, n_segments + 1)[1:-1]
    others = np.repeat(values, counts * ~is_mass) if not is_mass.all() else values
    inner = np.quantile(others, (even + (1 - np.cos(np.pi * even)) / 2) / 2)
    beside = values[(np.convolve(is_mass, np.ones(3))[1:-1] > 0) & ~is_mass]
    decimals = 1 - math.floor(math.log10(np.ptp(values)))
    ends = np.array([np.floor(values[0] * 10.0**decimals), np.ceil(values[-1] * 10.0**decimals)])
    ends = np.where(is_mass[[0, -1]], values[[0, -1]], ends / 10.0**decimals)
    inner = np.append(inner, beside).round(2 - math.floor(math.log10(others.std())))
    knots = np.unique(np.concatenate([ends, values[is_mass], inner.clip(*ends)]))
    # A segment without rows would leave its slope unknown.
    holds_rows = np.diff(values.searchsorted(knots[1:], "right"), append=len(values) + 1) > 0
    return knots[np.append(True, holds_rows)]
