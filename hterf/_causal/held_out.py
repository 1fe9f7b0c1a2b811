"""What the analyses share: a seed, the centering of a sample, and the evidence that it gives."""

from typing import Any

from sklearn.utils import check_random_state

from hterf._causal.centering import Nuisance, center
from hterf._forest.grow import open_grower
from hterf._inference.averages import Evidence, gather_evidence
from hterf._input.sample import Sample
from hterf._learner.trend import TrendFitter


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def fit_nuisance(
    sample: Sample,
    seed: int,
    n_jobs: int | None,
    outcome_model: Any = None,
    propensity_model: Any = None,
) -> Nuisance:
    """CausalForest's centering, with its pilot for an effect."""
    with open_grower(sample, seed, n_jobs) as grower:
        centering = center(grower, TrendFitter(grower), outcome_model, propensity_model)
    return centering.nuisance(sample, centering.pilot.effect)


def sample_evidence(sample: Sample, nuisance: Nuisance) -> Evidence:
    return gather_evidence(
        sample.y,
        sample.treated,
        sample.weight,
        sample.cluster,
        nuisance.propensity,
        nuisance.outcome,
        nuisance.effect,
    )
