"""What the analyses share: evidence from a sample, and refits on a part of it."""

from typing import Any

from sklearn.base import clone
from sklearn.utils import check_random_state

from hterf._statistics.averages import Evidence, gather_evidence
from hterf._statistics.centering import Nuisance
from hterf._statistics.estimates import Codes
from hterf._training.checks import check_arms
from hterf._training.sample import Sample


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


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


def refit(estimator: Any, sample: Sample, rows: Codes) -> Any:
    """Fit a copy of the estimator on some rows, leaving the estimator as it is."""
    part = sample.take(rows)
    try:
        check_arms(part.treated, part.cluster, part.treatments)
        return clone(estimator)._fit_sample(part)
    except ValueError as error:
        raise ValueError(
            f"Holding rows out leaves {len(rows):,} of {len(sample.y):,} to fit on, "
            f"and that fit failed: {error}"
        ) from error
