"""The time of every public call, and the peak memory, by kind of study, size and shape of data.

    python benchmarks/calls.py [TABLE | CASE ...] [--cpu] [--threads N] [--quick] [--fit-only]

A case is ESTIMATOR:SHAPE:ROWS, such as DoseForest:wide:5000, and runs in a process of its own.
Each call is timed once, in the table's order, so the first to need a cached result pays for it.
"""

import argparse
import gc
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import shapes
from report import hardware, print_header, print_row

import hterf

EXPLAINED_ROWS = 100
HORIZON = 2.0
REFITTING = ("gain_curve", "evaluate")  # each takes five fits
QUICK_ROWS = 5_000


def as_given(data):
    return data.y, {"treatment": data.treatment}


def no_treatment(data):
    return data.y, {}


def arms(n_arms, data):
    """The arms share the rows equally, and the effect grows with the arm's number."""
    arm = np.random.default_rng(2).integers(n_arms, size=len(data.y))
    return _given(data, arm / (n_arms - 1)), {"treatment": arm}


def doses(data):
    dose = np.random.default_rng(2).random(len(data.y)) + data.effect / 8
    return _given(data, np.sqrt(dose)), {"treatment": dose}


def instrumented(data):
    taken = data.treatment * (np.random.default_rng(2).random(len(data.y)) < 0.6)
    return _given(data, taken), {"treatment": taken, "instrument": data.treatment}


def censored(data):
    event, end = np.random.default_rng(2).exponential(HORIZON, (2, len(data.y)))
    event, end = event * np.exp(data.y / 4), end * data.effect
    return np.minimum(event, end), {"treatment": data.treatment, "event": event <= end}


def _given(data, amount):
    return data.y + (amount - data.treatment) * data.effect


def as_pandas(n_rows):
    data = shapes.plain(n_rows, 10)
    return replace(data, X=pd.DataFrame(data.X).add_prefix("x"))


def as_polars(n_rows):
    data = as_pandas(n_rows)
    return replace(data, X=pl.from_pandas(data.X))


ESTIMATORS = {  # the class, and what it is given beside X
    "CausalForest": ("CausalForest", as_given),
    "4-arms": ("CausalForest", partial(arms, 4)),
    "20-arms": ("CausalForest", partial(arms, 20)),
    "DoseForest": ("DoseForest", doses),
    "InstrumentalForest": ("InstrumentalForest", instrumented),
    "CausalSurvivalForest": ("CausalSurvivalForest", censored),
    **{name: (name, as_given) for name in ("HTERF", "GRF", "TLearner", "SLearner")},
    "RegressionForest": ("RegressionForest", no_treatment),
}
SHAPES = {
    "array": partial(shapes.plain, n_columns=10),
    "pandas": as_pandas,
    "polars": as_polars,
    "30-columns": partial(shapes.plain, n_columns=30),
    "wide": partial(shapes.plain, n_columns=1_000),
    "levels": partial(shapes.many_levels, n_columns=4, n_levels=10_000),
    "clusters": partial(shapes.plain, n_columns=10),  # of four rows
    "rare": partial(shapes.two_valued_outcome, n_columns=10, rate=0.005),
}
STUDIES = ["20-arms", "DoseForest", "InstrumentalForest", "CausalSurvivalForest"]
OTHERS = ["HTERF", "GRF", "TLearner", "SLearner", "RegressionForest"]
TABLES = {
    "sizes": [f"CausalForest:array:{rows}" for rows in (1_000, 100_000, 1_000_000)],
    "frames": [f"CausalForest:{shape}:100000" for shape in ("pandas", "polars")],
    "shapes": [
        "CausalForest:wide:10000",
        *(f"CausalForest:{shape}:100000" for shape in ("levels", "clusters", "rare")),
    ],
    "studies": [f"{name}:array:{rows}" for name in STUDIES for rows in (1_000, 100_000)],
    "others": [f"{name}:array:10000" for name in OTHERS],
    "million": [f"{name}:30-columns:1000000" for name in ("CausalForest", *STUDIES[1:])],
}


def public_calls(name, shape, n_rows, threads, folder):
    """Yield the label and the function of each call that applies. Each is run before the next."""
    data, (kind, study) = SHAPES[shape](n_rows), ESTIMATORS[name]
    X, (y, given) = data.X, study(data)
    if shape == "clusters":
        given["groups"] = np.arange(n_rows) // 4
    options = {"horizon": HORIZON} if "event" in given else {}
    options |= {"control": 0} if name.endswith("arms") else {}
    model = getattr(hterf, kind)(n_jobs=threads, random_state=0, **options)
    levels = {"doses": [0.4, 0.8, 1.2]} if kind == "DoseForest" else {}
    path, few = folder / "model.hterf", X[:EXPLAINED_ROWS]

    def method(label, *arguments, **keywords):
        if hasattr(model, called := label.partition("(")[0]):
            yield label, lambda: getattr(model, called)(*arguments, **keywords)

    yield from method("fit", X, y, **given)
    for label in ("predict", "predict_interval", "drift", "unfamiliar"):
        yield from method(label, X)
    yield from method("predict_outcomes", X, **levels)
    yield from method("predict_gain_interval", X, **levels)
    yield from method("shap_values", few)
    yield from method("forest_weights", few)
    if hasattr(model, "save"):
        yield "feature_importances_", lambda: model.feature_importances_
        yield "save", lambda: model.save(path)
        yield "load", lambda: hterf.load(path)
        scorer = hterf.load(path)
        row = dict(zip(scorer.feature_names, np.asarray(few, object)[0]))
        yield "predict_one", lambda: scorer.predict_one(row)
        yield "to_onnx", lambda: hterf.to_onnx(model, folder / "model.onnx")
    if not given:
        return
    yield from method("average_effect")
    yield from method("average_effect(by=)", by=np.arange(n_rows) % 10)
    if not levels and "instrument" not in given:
        yield from method("contrasts")
    yield from method("dose_response", **levels)
    yield from method("survival_curves")
    yield from method("linear_projection", [1, 3] if shape == "levels" else None)
    yield from method("balance")
    if "instrument" not in given:
        yield from method("sensitivity")
        yield from method("transported_effect", X[: n_rows // 2])
        yield from method("policy_tree", cost=1.0, **levels)
        if hasattr(model, "save"):
            yield from method("policy", cost=1.0, **levels)
            yield from method("gain_curve", cost=1.0, **levels)
    yield from method("segments")
    yield "summary", lambda: str(model.summary())
    yield from method("report", folder / "report.html")
    yield "score", lambda: model.score(X, y, **given)
    yield "evaluate", lambda: str(hterf.evaluate(model, X, y, **given))


def time_case(case, options):
    """Each call's milliseconds, and the process's peak megabytes after the fit and at the end."""
    name, shape, n_rows = case.split(":")
    clock, results = time.process_time if options.cpu else time.perf_counter, {}
    with tempfile.TemporaryDirectory() as folder:
        for label, call in public_calls(name, shape, int(n_rows), options.threads, Path(folder)):
            if options.quick and label in REFITTING and int(n_rows) > QUICK_ROWS:
                continue
            gc.collect()
            start = clock()
            try:
                call()
                milliseconds = 1000 * (clock() - start)
                results[f"`{label}`"] = f"{milliseconds:,.{1 if milliseconds < 10 else 0}f}"
            except ValueError as error:
                if label == "fit":
                    raise
                results[f"`{label}`"] = "refused"
                print(f"{case} {label}: {error}", file=sys.stderr)
            if label == "fit":
                after_fit = _peak_megabytes()
                if options.fit_only:
                    break
    return results, {"Peak MB, fit": after_fit, "Peak MB, all calls": _peak_megabytes()}


def _peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6:,.0f}"


def print_table(title, cases, options):
    context = get_context("forkserver")
    homes = {f"hterf.{module}" for module in hterf._HOMES.values()}
    context.set_forkserver_preload(["__main__", "onnx", "hterf._estimators.report", *homes])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        times, peaks = zip(*(pool.submit(time_case, case, options).result() for case in cases))
    note = f"{'CPU' if options.cpu else 'Wall'} milliseconds, with n_jobs={options.threads}."
    headings = ("{}, {}, {:,}".format(*c.split(":")[:2], int(c.split(":")[2])) for c in cases)
    print_header(title, note, "Call", *headings)
    for label, *cells in pd.concat(map(pd.DataFrame, (times, peaks)), axis=1).T.itertuples():
        print_row(label, *("" if pd.isna(cell) else cell for cell in cells))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"tables: {[*TABLES]}\nestimators: {[*ESTIMATORS]}\nshapes: {[*SHAPES]}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="TABLE | CASE", help="default: every table")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help=f"no {REFITTING} on many rows")
    parser.add_argument("--fit-only", action="store_true")
    options = parser.parse_args()
    names = options.names or [*TABLES]
    print(f"{hardware()}.")
    for name in names:
        if ":" not in name:
            print_table(name, TABLES[name], options)
    if cases := [name for name in names if ":" in name]:
        print_table("cases", cases, options)


if __name__ == "__main__":
    main()
