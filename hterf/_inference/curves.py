"""Whether the population's response to a dose bends."""

import numpy as np

from hterf._causal.scores import OutcomeScores
from hterf._inference.averages import mean_outcome
from hterf._inference.estimates import Statistic, covariance_of, t_estimate
from hterf._inference.tables import attempt


def bend_p_value(scores: OutcomeScores) -> float | None:
    """Test whether any dose's mean outcome is off the chord between the ends, by Bonferroni.

    It is None if fewer than three doses have a mean outcome.
    """
    results = {dose: attempt("", mean_outcome, scores, k) for k, dose in enumerate(scores.labels)}
    means = {dose: each for dose, each in results.items() if isinstance(each, Statistic)}
    doses, values = np.array(list(means)), np.array([each.value for each in means.values()])
    if len(doses) < 3:
        return None
    covariance = covariance_of(*means.values())
    degrees, p_values = min(each.degrees for each in means.values()), []
    for middle in range(1, len(doses) - 1):
        contrast = np.zeros(len(doses))
        along = (doses[middle] - doses[0]) / (doses[-1] - doses[0])
        contrast[[0, middle, -1]] = along - 1, 1, -along
        # A fitted line has neither a bend nor its variance, but for rounding.
        variance = float(np.maximum(contrast @ covariance @ contrast, 1e-12 * covariance.max()))
        p_values.append(t_estimate(contrast @ values, variance, degrees, 0.95).p_value)
    return min(len(p_values) * min(p_values), 1.0)
