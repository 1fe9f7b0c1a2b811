"""One self-contained HTML page on a fitted estimator, for a reader who did not fit it."""

from collections.abc import Callable
from string.templatelib import Template
from textwrap import shorten
from typing import Any

from hterf._estimators import summary
from hterf._estimators.wording import effect_name, outcome_name, time_name
from hterf._inference.averages import average_effect
from hterf._inference.charts import line_chart, with_bars, with_intervals
from hterf._inference.estimates import Estimate
from hterf._inference.markup import Html, html
from hterf._inference.tables import Block, ByArm, Estimates, Refusal, Table, attempt, blocks_html
from hterf._input.sample import Sample

STYLE = Html("""
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1e21; max-width: 58rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem } h2 { margin-top: 2.2rem; border-bottom: 1px solid #ccc }
h3 { font-size: 1rem; margin-bottom: 0 } p { white-space: pre-line } section { overflow-x: auto }
#finding { font-size: 1.2rem; background: #eef4fb; border-left: 5px solid #1f5fa8; padding: 1rem }
table { border-collapse: collapse; font-size: .9rem; margin: 1rem 0 }
th + th { white-space: nowrap } th, td { padding: .25rem .6rem; border-bottom: 1px solid #e4e4e4 }
td + td { white-space: nowrap; font-variant-numeric: tabular-nums }
svg { display: block } figure { margin: 1rem 0; max-width: 40rem } figcaption b { margin-left: 1em }
""")
POPULATIONS = {
    "all": "all rows",
    "treated": "the treated",
    "control": "the controls",
    "overlap": "the most comparable rows",
}
CHECKED_TERMS = 5


def page(estimator: Any, title: str | None) -> str:
    title = f"The {effect_name(estimator)}" if title is None else title
    sections = {
        "Effects": _effects(estimator),
        "Checks": _checks(estimator),
        "Drivers": _drivers(estimator),
        "Segments": _segments(estimator),
        "Assumptions": [t"<ul>{[t'<li>{each}</li>' for each in _assumptions(estimator)]}</ul>"],
    }
    body = [t"<h2>{name}</h2><section>{parts}</section>" for name, parts in sections.items()]
    return html(t"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{STYLE}</style></head>
<body><h1>{title}</h1><p id="finding">{_finding(estimator)}</p>{body}</body></html>
""")


def _finding(estimator: Any) -> str:
    sample, pairs = estimator._sample, estimator._all_scores()
    if len(pairs) > 1:
        return _finding_of_arms(estimator)
    target, effect = _widest_average(estimator)
    if isinstance(effect, Refusal):
        return effect.message
    subject, population = (
        "the treatment",
        f" among {_population(sample, target)}" * (target != "all"),
    )
    if summary.has_dose(sample):
        sentence = _claim(estimator, "one more unit of the dose", effect, population)
        if summary.bends(estimator):
            return summary.BENDS + f" {sentence}" * _is_clear(effect)
        return sentence
    if sample.uptake is not None:
        population += " for the rows whose treatment the instrument moves"
        if not set(sample.uptake.tolist()) <= {0, 1}:
            subject = "one more unit of the treatment"
    elif sample.treatments != (0, 1):
        subject = "“{1}”, compared with “{0}”,".format(*sample.treatments)
    return _claim(estimator, subject, effect, population)


def _finding_of_arms(estimator: Any) -> str:
    """The largest effect is picked from several, so its interval is the simultaneous one."""
    control = estimator.treatments_[0]
    contrasts = estimator.contrasts(versus=control)
    effects = {arm: each for (arm, _), each in contrasts._granted().items()}
    clear = [arm for arm, each in effects.items() if _is_clear(each)]
    text = (
        f"Allowing for {len(contrasts)} comparisons with “{control}”, {len(clear) or 'no'} "
        f"{'arms clearly change' if len(clear) > 1 else 'arm clearly changes'} "
        f"{outcome_name(estimator)}."
    )
    if effects:
        arm = max(clear or effects, key=lambda arm: abs(effects[arm].estimate))
        text += " " + _claim(estimator, f"the strongest, “{arm}”,", effects[arm], "")
    if contrasts.refused:
        text += f" For {len(contrasts.refused)} of the arms the data give no average: see below."
    return text


def _claim(estimator: Any, subject: str, effect: Estimate, population: str) -> str:
    sample, outcome, unit = estimator._sample, outcome_name(estimator), ""
    if sample.horizon is not None and estimator.estimand != "survival":
        unit = f" {sample.time_unit or ''}".rstrip()
    elif sample.horizon is not None or sample.binary_outcome:
        effect, unit = 100 * effect, " percentage points"
    if not _is_clear(effect):
        _, _, lower, upper = effect._rounded()
        reach = "any size" if upper == "inf" else f"{lower} to {upper}{unit}"
        return (
            f"The data do not show whether {subject} changes {outcome} on average{population}: "
            f"they allow a change of {reach}."
        )
    verb, size = ("raises", effect) if effect.estimate > 0 else ("lowers", -effect)
    value, _, lower, upper = size._rounded()
    return (
        f"On average, {subject} {verb} {outcome} by {value}{unit} "
        f"(95% interval {lower} to {upper}){population}."
    )


def _population(sample: Sample, target: str) -> str:
    if sample.uptake is not None and target in ("treated", "control"):
        return f"rows whose instrument is {sample.treatments[target == 'treated']}"
    return POPULATIONS[target]


def _is_clear(effect: Estimate) -> bool:
    return effect.lower > 0 or effect.upper < 0


def _widest_average(estimator: Any) -> tuple[str, Estimate | Refusal]:
    """The first target that has an average effect."""
    scores = estimator._scores()
    for target in scores.parts[0].targets:
        effect = attempt("the average effect", average_effect, scores, target)
        if isinstance(effect, Estimate):
            break
    return target, effect


def _effects(estimator: Any) -> list[Html]:
    sample = estimator._sample
    averages = summary.averages(estimator)
    if len(estimator._all_scores()) == 1:
        entries = {_population(sample, target): each for target, each in averages._entries.items()}
        averages = Estimates(f"{averages._title} among", entries)
    table = with_intervals(averages._table(), averages)
    blocks = [*summary.design(estimator), table, *averages.refused.values()]
    blocks.append(
        "An interval is the range of true values that the data allow, with 95% confidence. "
        "The grey line marks no effect."
    )
    if summary.has_dose(sample):
        curves = {"": estimator.dose_response(summary.typical_doses(sample, 25))}
        label = f"Mean of {outcome_name(estimator)}, if every row got the same dose"
        blocks += [line_chart(curves, "dose", label), *summary.response(estimator)]
    if sample.horizon is not None:
        curves = {str(arm): each for arm, each in estimator.survival_curves()._granted().items()}
        blocks.append(line_chart(curves, time_name(sample), "Share without the event, by arm:"))
    return blocks_html(blocks + summary.first_stage(estimator))


def _checks(estimator: Any) -> list[Html | Template]:
    alone = len(estimator._all_scores()) == 1
    target = _widest_average(estimator)[0] if alone else "all"
    balance = estimator.balance(target)
    checks = {
        "Are there comparable rows?": summary.overlap(estimator) + summary.follow_up(estimator),
        "Are the compared rows alike?": balance._blocks(CHECKED_TERMS)
        if alone
        else _verdicts(balance),
        "Could something unrecorded explain it?": _or_why_not(
            lambda: _verdicts(estimator.sensitivity(target=target))
        ),
        "Does one row decide it?": summary.dominating_row(estimator) or ["No single row does."],
    }
    return [t"<h3>{question}</h3>{blocks_html(blocks)}" for question, blocks in checks.items()]


def _drivers(estimator: Any) -> list[Html]:
    table = summary.drivers(estimator)[0]
    if not isinstance(table, Table):
        return blocks_html([table])
    meaning = (
        "These columns account most for how the fitted effect differs between rows. Changing one "
        "of them need not change the effect."
    )
    return blocks_html([meaning, with_bars(table)])


def _segments(estimator: Any) -> list[Html]:
    def blocks(segments: Any) -> list[Block]:
        verdict, table, *rest = segments._blocks()
        if segments.p_value >= summary.SIGNIFICANCE:
            return [verdict]
        return [verdict, with_intervals(table, segments), *rest]

    return blocks_html(_or_why_not(lambda: _each_arm(estimator.segments(), blocks)))


def _assumptions(estimator: Any) -> list[str]:
    sample: Sample = estimator._sample
    unit = "row" if sample.cluster is None else "cluster"
    listed = shorten(", ".join(sample.schema.names), 400, placeholder=" and others")
    assumptions = [
        f"X is the columns that were adjusted for: {listed}.",
        f"The {sample.assigned} was assigned at random, with the probabilities that were given."
        if sample.propensity is not None
        else f"X holds every common cause of the "
        f"{sample.assigned} and the outcome. That is so in a randomised trial; elsewhere the data "
        "cannot confirm it.",
        f"No column of X was itself changed by the {sample.assigned}.",
        f"{unit.capitalize()}s are independent: treating one {unit} does not affect another.",
    ]
    if sample.uptake is not None:
        assumptions += [
            "The instrument changes the outcome only through the treatment.",
            "The instrument pushes every row's treatment the same way, if at all.",
        ]
    if sample.horizon is not None:
        assumptions.append(
            "Given X and the arm, rows that left the study early were at the same risk as others."
        )
    return [*assumptions, "The results hold for rows like these, under the same conditions."]


def _each_arm(result: Any, blocks_of: Callable[[Any], list[Block]]) -> list[Block]:
    """With several arms, each one's first sentence starts with its label."""
    if not isinstance(result, ByArm):
        return blocks_of(result)
    blocks: list[Block] = []
    for arm, each in result._granted().items():
        sentence, *rest = blocks_of(each)
        blocks += [f"{arm}: {sentence}", *rest]
    return [*blocks, *result.refused.values()]


def _verdicts(result: Any) -> list[Block]:
    return _each_arm(result, lambda each: [each._verdict()])


def _or_why_not(blocks: Callable[[], list[Block]]) -> list[Block]:
    """A part that these rows cannot support says so, and does not cost the whole page."""
    try:
        return blocks()
    except ValueError as error:
        return [str(error)]
