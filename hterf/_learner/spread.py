"""How far a fitted effect may be from the truth, for its intervals.

A posterior mean's variance at a row is the noise's times the row's leverage, and intervals of that
width cover on average over x, bias included (Wahba, 1983; Nychka, 1988). Leverage needs no refit:
it is how far the model's value at a training row moves from its held-out value. With K folds,
the moves' product with the residuals and K times their square both estimate that variance. The
first also sees noise in where trees split, and the second is steadier.
"""

import numpy as np

from hterf._forest.sampling import N_FOLDS
from hterf._forest.targets import Scale
from hterf._learner.basis import LEAST_SUPPORT
from hterf._learner.effect import SURE_Z
from hterf._learner.learner import Learner
from hterf._learner.mean import fit_regression
from hterf._learner.problem import Fit, Problem
from hterf._scoring.model import Ensemble, Spread
from hterf._scoring.privacy import blurred
from hterf._scoring.shapley import Background, shapley_values
from hterf._scoring.trend import Curve, Trend

# The squared error over what the moves show, calibrated on simulations. In one block a row may
# choose splits, which overstates it. In many, the budget ends a fit before the noise does, and
# a rough shape is left with more bias than variance.
ONE_BLOCK, MANY_BLOCKS = 0.8, 3.5
LEAST_INFORMATION = 0.03  # over its mean: rows with less may lack overlap, which is a `doubt`
PROBES = 64  # rows, on which each column's part in the effect is measured
DISTANCES = np.append(0, 4.0 ** np.arange(-2, 5))  # of knots beyond a column's range, in spans


def fit_spread(
    learner: Learner,
    problem: Problem,
    fit: Fit,
    pilot: Fit,
    unit: float,
    doubt: np.ndarray | float = 0.0,
    information: np.ndarray | float = 1.0,
) -> Spread:
    """In units of y, where the problem's outcome is in multiples of `unit`.

    `doubt` is a further error of each row's effect, which the problem cannot show.
    `information` is in proportion to the variance of the factor given x.
    """
    grower, robust = learner.grower, problem.less(fit).winsorized().centered()
    # The pilot's trees are free of the user's limits, so they show what those kept out.
    step = robust.step(pilot - fit)
    # If the two err independently, the slope is the fit's share in the square of their gap.
    missed = step.direction * (step.kept(SURE_Z) * np.sqrt(np.clip(step.slope, 0, 1)))
    whole = fit + missed
    model = whole.model()
    moves = model.predict(grower.cells, grower.n_jobs) - whole.held_out
    robust = robust.less(missed)
    share = MANY_BLOCKS + (ONE_BLOCK - MANY_BLOCKS) / np.sqrt(len(grower.blocks))
    along = max(robust.gradient @ moves / robust.hessian.sum(), 0)
    variance = share * (along + N_FOLDS * moves.var()) / 2

    # Half of that variance is spread evenly, and half follows the rows' leverage.
    # Differences below SURE_Z standard errors of the average may have escaped notice.
    local, of_average = variance / 2, robust.variance_of_mean
    floor = max(local, SURE_Z**2 * of_average - local, problem.less(fit).variance_of_mean)
    del robust, step, whole  # on many rows, the shape's fit is a peak of memory
    shape = _curves(learner, np.abs(moves))
    shape *= np.sqrt(local) / (np.sqrt(np.mean(shape.held_out**2)) or np.inf)
    biases = [missed, shape]
    # Where rows say far less than the usual one does, so much larger differences escape notice.
    dearth = 1 / np.maximum(information / np.mean(information), LEAST_INFORMATION)
    unnoticed = SURE_Z * np.sqrt(of_average * np.maximum(dearth - 2, 0))
    if np.max(doubt) ** 2 > floor:
        biases.append(fit_regression(learner, np.hypot(doubt, unnoticed), True, floor / 4))
    elif np.max(unnoticed) ** 2 > floor:
        biases.append(_curves(learner, unnoticed))
    unseen = _unseen(learner, model, of_average)
    return Spread(
        float(floor * unit**2),
        Ensemble(trend=unseen).scaled(unit**2),
        tuple((bias * unit).model() for bias in biases if bias.parts or bias.constant),
    )


def _curves(learner: Learner, sizes: np.ndarray) -> Fit:
    """An additive trend through them, which needs no held-out values."""
    center, unit = scale = Scale.of(sizes, learner.sample.weight)
    problem = learner.problem(scale.standardise(sizes))
    curves = learner.trends.rough.curves(problem)
    return (curves.fitted() if curves else problem.constant(0)) * unit + center


def _unseen(learner: Learner, model: Ensemble, of_average: float) -> Trend:
    """The variance that a column adds where it is missing, has a new label or leaves its range.

    A missing value may stand for any other. Beyond the range the model is flat, and the effect
    may go on changing as it did within it.
    """
    cells, columns = learner.grower.cells, learner.grower.summary
    probes = cells.rows(np.linspace(0, len(cells.X) - 1, PROBES).astype(np.intp))
    parts = shapley_values(model, Background.of(model, probes.X, 1), probes, learner.grower.n_jobs)
    variances, curves = (np.ptp(parts, axis=0) / 2) ** 2, []
    for j in np.flatnonzero(variances > of_average):
        # Each missing training value tells as much of the effect there as any row does.
        precision = np.isnan(columns.values[j]).mean() / (of_average or np.inf)
        if n_levels := columns.n_levels[j]:
            knots, distances = np.arange(max(2.0, n_levels)), np.zeros(max(2, n_levels))
        else:
            knots, distances = _beyond(columns.values[j], probes.X[:, j])
        missing = 1 / (1 / variances[j] + precision)
        curves.append((int(j), Curve(knots, variances[j] * (2 * distances) ** 2, missing)))
    return Trend.of(curves)


def _beyond(values: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots, and their distances from all but the last few sorted values, in spans of `probes`."""
    values, probes = values[np.isfinite(values)], probes[np.isfinite(probes)]
    if len(np.unique(probes)) < 2 or len(values) < 2 * LEAST_SUPPORT:
        return np.arange(2.0), np.zeros(2)
    with np.errstate(over="ignore"):
        steps = DISTANCES * np.nan_to_num(np.ptp(probes))
        # Blurred here, since a row's value could be worked out from the knots beyond it.
        low, high = blurred(values[[LEAST_SUPPORT - 1, -LEAST_SUPPORT]], values)
        knots = np.append(low - steps, high + steps)
    knots, first = np.unique(np.nan_to_num(knots), return_index=True)
    return knots, np.tile(DISTANCES, 2)[first]
