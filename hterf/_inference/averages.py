"""Doubly robust averages of the effect and of the outcome.

With r = y - m - (w - e) tau, every average effect is three weighted means:

    mean(tau) over the target  +  mean(r) over the treated  -  mean(r) over the controls,

where each arm is weighted to resemble the target. That is the augmented inverse-propensity
estimate, with its weights normalised within arms. No propensity is clipped.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hterf._causal.scores import OutcomeScores, Scores, row_variance
from hterf._inference.estimates import (
    Codes,
    Estimate,
    Floats,
    NotEstimable,
    Statistic,
    degrees_of_freedom,
    jackknife_errors,
    ratio_of,
    weighted_mean,
)
from hterf._inference.tables import Estimates, Means, Refusal, attempt
from hterf._input.column import as_label
from hterf._input.values import show, show_all

TARGETS = ("all", "treated", "control", "overlap")
SCALES = ("difference", "ratio")
# Beyond this share of a population, an average would be more extrapolation than its error allows.
MAX_UNMATCHED_SHARE = 1 / 8


def average_effect(
    scores: Scores, target: str = "all", level: float = 0.95, scale: str = "difference"
) -> Estimate:
    """The mean effect in the target population; with an instrument, among its compliers."""
    parts = means_of(scores, target, scale)
    return estimate_of(parts, level, scores.bound, scale)


def means_of(scores: Scores, target: str, scale: str) -> list[Statistic]:
    """The mean effect, or the two means whose ratio it is."""
    check_scale(scale, compares_arms(scores))
    if scale == "difference":
        return [average(part, target) for part in scores.parts]
    assert scores.control_outcome is not None
    treated = _mean(scores, target, scores.control_outcome + scores.effect, (1, 0))
    control = _mean(scores, target, scores.control_outcome, (0, 1))
    return [replace(treated, unmatched=treated.unmatched + control.unmatched), control]


def estimate_of(
    parts: list[Statistic], level: float, bound: float, scale: str = "difference"
) -> Estimate:
    """The effect, from what `means_of` gives. A lone mean lies within +-bound."""
    if len(parts) == 1:
        return parts[0].estimate(level, bound)
    if scale == "ratio" and (base := parts[1].estimate(level)).lower <= 0:
        fault = "is negative" if base.upper < 0 else "cannot be told from 0"
        raise NotEstimable(
            f"the control's mean outcome, {base._rounded()[0]}, {fault}, so a ratio to it has no "
            'meaning. Use scale="difference"'
        )
    return ratio_of(parts[0], parts[1], level, null=float(scale == "ratio"))


def compares_arms(scores: Scores) -> bool:
    return scores.control_outcome is not None and scores.reduced_form is None


def check_scale(scale: str, has_arms: bool) -> None:
    check_choice(scale, SCALES, "scale")
    if scale == "ratio" and not has_arms:
        raise ValueError(
            'scale="ratio" divides by the mean of a control arm, which a dose or an instrument '
            "does not give. Leave it out; for a relative effect, fit the logarithm of y."
        )


def position_of(label: Any, arms: tuple[Any, ...], name: str = "versus") -> int:
    """`arms` is empty for a study that compares none."""
    if not arms:
        raise ValueError(f"{name} names an arm, and this study has none. Leave it out.")
    if as_label(label) not in arms:
        raise ValueError(f"{name} must be one of {show_all(arms)}, not {show(label)}.")
    return arms.index(as_label(label))


def average(scores: Scores, target: str) -> Statistic:
    """The mean of one set of scores."""
    return _mean(scores, target, scores.effect, (1, -1))


def by_level(
    scores: Scores, name: str, levels: dict[Any, Codes], estimate: Callable[[Scores], Estimate]
) -> Estimates:
    """An estimate for each level. Refusals stand in the table, if two levels remain to compare."""
    cluster, note = scores.cluster, ""
    if cluster is not None and all(np.ptp(cluster[rows]) == 0 for rows in levels.values()):
        # What a cluster's rows share is then part of its own effect, or cancels between its arms.
        scores = scores.unclustered()
        note = "Each interval is for that cluster alone, and takes its rows as independent."
    entries = {
        label: attempt(f"the effect where {name} is {label!r}", estimate, scores.take(rows))
        for label, rows in levels.items()
    }
    refusals = [each for each in entries.values() if isinstance(each, Refusal)]
    if refusals and len(entries) - len(refusals) < 2:
        raise NotEstimable(f"the rows do not show {refusals[0].what}: {refusals[0].reason}")
    return Estimates(name, entries, note)


def mean_outcomes(scores: OutcomeScores, title: str, level: float = 0.95) -> Estimates:
    """The population's mean outcome under each arm or dose."""

    def estimate(position: int) -> Estimate:
        return mean_outcome(scores, position).estimate(level)

    entries = {
        label: attempt(f"the mean outcome at {title} {label!r}", estimate, position)
        for position, label in enumerate(scores.labels)
    }
    return Means(title, entries)


def mean_outcome(scores: OutcomeScores, position: int) -> Statistic:
    weight, cluster = scores.weight, scores.cluster
    unmatched = float(np.average(~scores.available[:, position], weights=weight))
    if unmatched > MAX_UNMATCHED_SHARE:
        raise NotEstimable(f"{unmatched:.0%} of the rows have no comparable row that got it")
    value, shifts = weighted_mean(scores.values[:, position], weight, cluster)
    allowance = scores.bias**2 + unmatched**2 * row_variance(scores, scores.outcomes[:, position])
    if scores.unseen is not None:
        allowance += np.average(scores.unseen, weights=weight) ** 2
    if scores.interpolation_errors:
        allowance += scores.interpolation_errors[position]
    lever = weight * scores.representers[:, position] / weight.sum()
    allowance += one_more_event(lever, np.abs(scores.residual).max())
    degrees = degrees_of_freedom(lever, cluster)
    errors = jackknife_errors(shifts, scores.inflation)
    return Statistic(value, errors, allowance, degrees, unmatched)


def _mean(scores: Scores, target: str, fitted: Floats, signs: tuple[int, int]) -> Statistic:
    """The target's mean of `fitted`, plus each side's mean residual times its sign."""
    unmatched = np.abs(signs) * check_overlap(scores, target, scores.targets)
    population, *sides = scores.shares(target)
    value, shifts = weighted_mean(fitted, population, scores.cluster)
    allowance = scores.bias**2 * signs[0] + row_variance(scores, fitted) * (unmatched @ unmatched)
    if scores.unseen is not None:
        allowance += (population @ scores.unseen) ** 2
    for sign, side in zip(signs, sides):
        mean, side_shifts = weighted_mean(scores.residual, side, scores.cluster)
        total = sign * side.sum()
        value, shifts = value + total * mean, shifts + total * side_shifts
        allowance += one_more_event(sign * side, scores.outcome_gap or 0)
    errors = jackknife_errors(shifts, scores.inflation)
    degrees = degrees_of_freedom(sides[0] + sides[1], scores.cluster)
    return Statistic(float(value), errors, float(allowance), degrees, float(unmatched.sum()))


def one_more_event(lever: Floats, size: float) -> float:
    """Rows that happen to hold no rare event show no variance. This is that of one among them."""
    return float(size * (lever @ lever) / (np.abs(lever).sum() or 1)) ** 2


def check_choice(value: str, choices: tuple[str, ...], name: str) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r:.60}."
        )


def _unmatched_shares(scores: Scores, target: str) -> tuple[float, float]:
    """The target's shares that lack treated rows, and controls, to be compared with."""
    if scores.matched.all():
        return 0.0, 0.0
    if target == "overlap":  # by its definition that is where both arms are, if they meet at all
        return float(scores.never_meet), 0.0
    population = scores.shares(target)[0]
    return (
        0.0 if target == "treated" else float(population @ scores.lacks_treated),
        0.0 if target == "control" else float(population @ scores.lacks_control),
    )


def check_overlap(scores: Scores, target: str, targets: tuple[str, ...]) -> tuple[float, float]:
    """Refuse a target that the rows cannot speak for, or return `_unmatched_shares`."""
    check_choice(target, targets, "target")
    no_arms = scores.chances is None
    for side, name in ((1, "treated"), (-1, "control")):
        if side not in scores.side:
            raise NotEstimable("its doses hardly vary" if no_arms else f"it has no {name} rows")
    shares = _unmatched_shares(scores, target)
    if max(shares) > MAX_UNMATCHED_SHARE:
        usable = [
            f'target="{other}"'
            for other in targets
            if max(_unmatched_shares(scores, other)) <= MAX_UNMATCHED_SHARE
        ]
        both = scores.shares(target)[0] @ (scores.lacks_treated & scores.lacks_control)
        unmatched = sum(shares) - both * all(shares)
        sides, other = ("doses", "at another dose") if no_arms else ("arms", "in the other arm")
        advice = f"Use {' or '.join(usable)}" if usable else "X all but decides between the two"
        raise NotEstimable(
            f'the {sides} overlap too little for target="{target}", as {unmatched:.0%} of that '
            f"population has no comparable row {other}. {advice}"
        )
    return shares
