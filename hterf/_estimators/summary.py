"""One page about a fitted estimator: its design, overlap, average effect and drivers."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from hterf._causal.scores import Scores
from hterf._estimators.wording import effect_name
from hterf._inference.averages import average, average_effect, mean_outcomes
from hterf._inference.compliers import complier_traits
from hterf._inference.covariates import user_rows
from hterf._inference.estimates import Floats, NotEstimable, Statistic, p_text
from hterf._inference.tables import Block, Estimates, Refusal, Report, Table, attempt, number_text
from hterf._input.sample import Sample

N_DRIVERS = 5
SIGNIFICANCE = 0.05
WEAK_F = 10  # Staiger and Stock's rule of thumb
NOTABLE_SHARE = 0.1  # of a variance: it widens the interval by 5%
BENDS = "The response bends, so the dose matters whatever the average slope is: read the curve."


class Summary(Report):
    """What `summary()` returns: print it, or let a notebook show it."""

    def __init__(self, estimator: Any) -> None:
        self._parts = [
            *design(estimator),
            *overlap(estimator),
            *averages(estimator)._blocks(),
            *follow_up(estimator),
            *dominating_row(estimator),
            *response(estimator),
            *first_stage(estimator),
            *drivers(estimator),
        ]

    def _blocks(self) -> list[Block]:
        return self._parts


def design(estimator: Any) -> list[Block]:
    sample = estimator._sample
    clusters = "" if sample.cluster is None else f" in {sample.cluster.max() + 1:,} clusters"
    n_rows, n_columns = sample.X.shape
    fitted = (
        f"{type(estimator).__name__}, fitted on {n_rows:,} rows{clusters} and "
        f"{n_columns:,} column{'s' * (n_columns > 1)}. It estimates the {effect_name(estimator)}."
    )
    if sample.repeats:
        fitted += f" Rows with the same {sample.repeats} repeat a unit, so they form the clusters."
    if sample.dose is None:
        return [fitted, _arms(sample)]
    low, median, high = map(number_text, np.quantile(sample.dose, [0, 0.5, 1]))
    name = "dose" if sample.uptake is None else "instrument"
    return [fitted, f"The {name} runs from {low} to {high}, with median {median}."]


def _arms(sample: Sample) -> Table:
    def totals(values: Any) -> Floats:
        return np.bincount(sample.arm, values)

    def means(values: Floats) -> list[str]:
        return list(map(number_text, totals(sample.weight * values) / totals(sample.weight)))

    names = [str(label) for label in sample.treatments]
    if sample.uptake is None:
        names[0] = f"control ({names[0]})"
        if len(names) == 2:
            names[1] = f"treated ({names[1]})"
    table = Table(["arm" if sample.uptake is None else "instrument"], [[name] for name in names])
    table = table.with_column("rows", map("{:,}".format, totals(None)))
    if sample.uptake is not None:
        table = table.with_column("mean treatment", means(sample.uptake))
    if sample.event is None or sample.horizon is None:
        return table.with_column(f"mean {sample.outcome_name or 'outcome'}", means(sample.y))
    counted = {
        "events": sample.event,
        "events by the horizon": sample.event & (sample.y <= sample.horizon),
        "censored before it": ~sample.event & (sample.y < sample.horizon),
    }
    for title, rows in counted.items():
        table = table.with_column(title, map("{:,.0f}".format, totals(rows)))
    return table


def overlap(estimator: Any) -> list[Block]:
    sample, pairs = estimator._sample, [scores.parts[0] for scores in estimator._all_scores()]
    if pairs[0].chances is None:
        unexplained = np.average(pairs[0].factor ** 2, weights=sample.weight)
        share = min(unexplained / np.cov(sample.dose, aweights=sample.weight, ddof=0), 1)
        text = f"Overlap: X leaves {share:.0%} of the {sample.assigned}'s variance unexplained."
        if unvaried := pairs[0].unmatched_share:
            text += f"\n{unvaried:.1%} of rows have no comparable row at another value of it."
        return [text]
    source, lines = "estimated" if sample.propensity is None else "given", []
    for label, scores in zip(sample.treatments[1:], pairs):
        low, high = (f"{value:.3g}" for value in np.quantile(scores.chances[:, 1], [0, 1]))
        extent = f"is {low} for every row" if low == high else f"runs from {low} to {high}"
        whose = f" of arm {label}" * (len(pairs) > 1)
        lines.append(f"Overlap: the {source} propensity{whose} {extent}.")
        lines += [
            f"{np.average(rows, weights=sample.weight):.1%} of rows have no comparable {arm} row."
            for rows, arm in ((scores.lacks_treated, "treated"), (scores.lacks_control, "control"))
            if rows.any()
        ]
    if len(lines) == len(pairs):
        lines.append("No part of the data was found to lack an arm.")
    return ["\n".join(lines)]


def averages(estimator: Any) -> Estimates:
    """The average of each arm, or with one effect for each target."""
    pairs = estimator._all_scores()
    if len(pairs) > 1:
        return Estimates("average effect of arm", estimator.average_effect()._entries)
    entries = {
        target: attempt(f'the average for "{target}"', average_effect, pairs[0], target)
        for target in pairs[0].parts[0].targets
    }
    return Estimates("average slope" if has_dose(estimator._sample) else "average effect", entries)


def follow_up(estimator: Any) -> list[Block]:
    """Say that risk is extrapolated, if that gives an average a notable share of its variance."""
    if (unseen := estimator._scores().unseen) is None:
        return []
    share = 0.0
    for scores in estimator._all_scores():
        if found := _first_average(scores):
            target, statistic = found
            allowance = (scores.shares(target)[0] @ unseen) ** 2
            share = max(share, allowance / (statistic.variance or np.inf))
    if share < NOTABLE_SHARE:
        return []
    rows = np.average(unseen > 0, weights=estimator._sample.weight)
    text = (
        f"Follow-up: for {rows:.1%} of rows, hardly any like them are followed to the horizon, so "
        f"their later risk is extrapolated. The intervals allow for that: it gives {share:.0%} of "
        "an average's variance. A shorter horizon needs less of it."
    )
    return [text]


def dominating_row(estimator: Any) -> list[Block]:
    """Name any row that gives an average more variance than all the others together."""
    sample = estimator._sample
    shares: dict[int, float] = {}
    for scores in estimator._all_scores():
        if found := _first_average(scores.parts[0].unclustered()):
            _, statistic = found
            row = int(np.abs(statistic.errors).argmax())
            share = statistic.errors[row] ** 2 / (statistic.variance or np.inf)
            shares[row] = max(share, shares.get(row, 0))
    return [
        f"Row {user_rows(sample)[row]} (counting from 0), whose outcome is {sample.y[row]:.6g}, "
        f"dominates the average effect: it gives {share:.0%} of its variance. Check that row."
        for row, share in shares.items()
        if share > 1 / 2
    ]


def _first_average(scores: Scores) -> tuple[str, Statistic] | None:
    """The first target that has an average, and that average."""
    for target in scores.targets:
        with suppress(NotEstimable):
            return target, average(scores, target)
    return None


def has_dose(sample: Sample) -> bool:
    return sample.dose is not None and sample.uptake is None


def typical_doses(sample: Sample, count: int) -> Floats:
    """Doses that rows got, at even quantiles; of the distinct doses too, if many rows share one."""
    assert sample.dose is not None
    quantiles = partial(np.quantile, q=(np.arange(count) + 0.5) / count, method="inverted_cdf")
    doses = np.unique(quantiles(sample.dose))
    return doses if len(doses) == count else np.union1d(doses, quantiles(np.unique(sample.dose)))


def response(estimator: Any) -> list[Block]:
    if not has_dose(estimator._sample):
        return []
    doses = typical_doses(estimator._sample, 7)
    scores = estimator._study().outcome_scores(doses.tolist())
    curve = mean_outcomes(scores, "dose")
    table = curve._table()
    rows = [[number_text(dose), *row[1:]] for dose, row in zip(doses, table.rows)]
    header = ["dose", f"mean {estimator._sample.outcome_name or 'outcome'}", *table.header[2:]]
    verdict = BENDS if bends(estimator) else "No bend was found in the response."
    blank = ["A dose is blank where many rows have no comparable row that got it."]
    return [verdict, Table(header, rows), *blank * bool(curve.refused)]


def bends(estimator: Any) -> bool:
    return estimator._study().response is not None


def first_stage(estimator: Any) -> list[Block]:
    scores = estimator._scores().first_stage
    if scores is None:
        return []
    stage = attempt("the first stage", average_effect, scores)
    if isinstance(stage, Refusal):
        return [stage.message]
    strength = (stage.estimate / stage.std_error) ** 2 if stage.std_error else np.inf
    text = f"First stage, the instrument's effect on the treatment: {stage}; F = {strength:,.1f}."
    if strength < WEAK_F:
        return [f"{text}\nThe instrument is weak: rely on the interval, not on the estimate."]
    text += "\nThe effect is that among compliers, the rows whose treatment the instrument moves."
    traits = complier_traits(estimator._sample, scores, SIGNIFICANCE)
    if not traits.rows:
        return [f"{text} They were not found to differ from the others in any column."]
    return [text, Table(traits.header, traits.rows[:N_DRIVERS])]


def importances_of(estimator: Any) -> dict[str, float]:
    """By column name, the largest first."""
    values, names = estimator.feature_importances_, estimator._sample.schema.names
    names = names if len(values) == len(names) else estimator._schema.names
    return {names[k]: float(values[k]) for k in np.argsort(-values, kind="stable")}


def drivers_verdict(estimator: Any) -> str:
    """Why the importances should not be read, if they should not."""
    if not getattr(estimator, "heterogeneous_", True):
        return "No heterogeneity was found: the fitted effect is the same for every row."
    if (p_value := getattr(estimator, "_heterogeneity_p_value", 0)) >= SIGNIFICANCE:
        return f"No heterogeneity was found beyond what chance gives ({p_text(p_value)})."
    return ""


def drivers(estimator: Any) -> list[Block]:
    if verdict := drivers_verdict(estimator):
        return [verdict]
    importances = importances_of(estimator) if hasattr(estimator, "feature_importances_") else {}
    rows = [[name, f"{value:.2f}"] for name, value in importances.items() if round(value, 2)]
    caution = "Only hterf.evaluate can tell whether the fitted differences in effect are real."
    table = Table(["driver of the effect", "importance"], rows[:N_DRIVERS])
    return [table, caution] if rows else [caution]
