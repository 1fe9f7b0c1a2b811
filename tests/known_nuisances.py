"""Scores from a propensity, a mean outcome and an effect that are given instead of fitted."""

from types import SimpleNamespace

import numpy as np

from hterf._causal.arms import Arms
from hterf._causal.study import Study


def two_arm_scores(y, treated, weight, cluster, propensity, outcome, effect):
    sample = SimpleNamespace(y=y, arm=treated.astype(np.intp), weight=weight, cluster=cluster)
    sample.propensity = np.column_stack([1 - propensity, propensity])
    arms = Arms.of(sample, sample.propensity)
    factor = arms.factors[:, 0]
    baseline = outcome + (factor - arms.terms[:, 0]) * effect
    return Study(arms, baseline, effect[:, None], y - outcome - factor * effect).scores()
