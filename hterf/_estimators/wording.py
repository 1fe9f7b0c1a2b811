"""What a study's outcome and effect are called in summaries, plots and reports."""

from typing import Any

from hterf._input.sample import Sample


def outcome_name(estimator: Any) -> str:
    sample = estimator._sample
    if sample.horizon is None:
        return sample.outcome_name or "the outcome"
    horizon = f"{sample.horizon:,.10g} {sample.time_unit or ''}".strip()
    if estimator.estimand == "survival":
        return f"the chance of lasting beyond {horizon}"
    return f"event-free {sample.outcome_name or 'time'} up to {horizon}"


def effect_name(estimator: Any) -> str:
    sample, outcome = estimator._sample, outcome_name(estimator)
    if sample.uptake is not None:
        return f"effect on {outcome} among compliers"
    if sample.dose is not None:
        return f"slope of {outcome} in the dose"
    return f"effect on {outcome}" if sample.treatments else f"value of {outcome}"


def time_name(sample: Sample) -> str:
    return (sample.outcome_name or "time") + f" ({sample.time_unit})" * bool(sample.time_unit)
