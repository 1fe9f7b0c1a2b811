"""Who the compliers are: a column's mean among them is its mean weighted by the first stage."""

import numpy as np

from hterf._causal.scores import Scores
from hterf._inference.balance import describing_terms
from hterf._inference.estimates import Statistic, jackknife_errors, weighted_mean
from hterf._inference.tables import Table, number_text
from hterf._input.sample import Sample


def complier_traits(sample: Sample, stage: Scores, significance: float) -> Table:
    """The terms in which compliers surely differ from all rows, the surest first."""
    weight, cluster = stage.weight, stage.cluster
    excess = stage.values / np.average(stage.values, weights=weight) - 1
    times = {each.name: each for each in sample.schema.columns if each.kind != "number"}
    degrees = len(weight) - 1 if cluster is None else cluster.max()
    tests = []
    for name, values in describing_terms(sample):
        mean = np.average(values, weights=weight)
        gap, shifts = weighted_mean((values - mean) * excess, weight, cluster)
        test = Statistic(gap, jackknife_errors(shifts, stage.inflation), 0, degrees).estimate(0.95)
        cells = [
            str(times[name].decode(round(each, 0))) if name in times else number_text(each)
            for each in (float(mean + gap), float(mean))
        ]
        tests.append((test.p_value if np.ptp(values) else 1, [name, *cells]))
    rows = [row for p_value, row in sorted(tests) if p_value < significance / len(tests)]
    return Table(["mean of", "compliers", "all rows"], rows)
