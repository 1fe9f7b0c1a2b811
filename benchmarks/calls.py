"""Every public call beside its nearest peer: the `calls` section of speed.py.

    python benchmarks/calls.py [SHAPE ...]

On its own it times only the awkward shapes, or those named.
"""

import argparse
import gc
import logging
import tempfile
import warnings
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pandas as pd
import polars as pl
import shapes
from peers import Grf, Ydf, as_numbers
from report import best_time, duration, print_header, print_row, timed, times
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from threadpoolctl import threadpool_limits

import hterf

TREES, FEW_TREES, WIDE_TREES = 500, 100, 20
EXPLAINED_ROWS = 100
SHAPE_ROWS = 2_000
SHAPES = {  # heading, data, rows, columns, and the trees of the forests that both sides share
    "small": ("300 rows", shapes.plain, 300, 10, FEW_TREES),
    "wide": ("1,000 columns", shapes.plain, SHAPE_ROWS, 1_000, WIDE_TREES),
    "binary": ("Binary", shapes.binary_columns, SHAPE_ROWS, 10, FEW_TREES),
    "levels": ("200 levels", shapes.many_levels, SHAPE_ROWS, 10, FEW_TREES),
    "rare": ("2% treated", shapes.rare_treatment, SHAPE_ROWS, 10, FEW_TREES),
    "sorted": ("Sorted", shapes.sorted_rows, SHAPE_ROWS, 10, FEW_TREES),
    "tails": ("Heavy tails", shapes.heavy_tails, SHAPE_ROWS, 10, FEW_TREES),
}
MILLION = "million"
# At a million rows these repeat the work of CausalForest.fit, for minutes in all.
LEFT_OUT_OF_MILLION = ("HTERF", "GRF", "RegressionForest", "TLearner", "SLearner", "evaluate")
SCORING = ("predict", "predict_interval", "predict_outcomes", "shap_values", "score", "segments")
OF_THE_FIT = ("average_effect", "linear_projection", "summary")


def own_calls(data, trees, threads, folder):
    """Map each label to a call. Later calls use the forests that earlier ones fit."""
    X, y, w = data.X, data.y, data.treatment
    common = {"n_jobs": threads, "random_state": 0}
    forest = hterf.CausalForest(**common)
    published = hterf.HTERF(trees, **common)
    gradient = hterf.GRF(trees, **common)
    regressor = hterf.RegressionForest(trees, **common)
    few, path = X[:EXPLAINED_ROWS], folder / "model.hterf"
    return {
        "CausalForest.fit": lambda: forest.fit(X, y, treatment=w),
        "HTERF.fit": lambda: published.fit(X, y, treatment=w),
        "GRF.fit": lambda: gradient.fit(X, y, treatment=w),
        "RegressionForest.fit": lambda: regressor.fit(X, y),
        "TLearner.fit": lambda: hterf.TLearner(regressor, **common).fit(X, y, treatment=w),
        "SLearner.fit": lambda: hterf.SLearner(regressor, **common).fit(X, y, treatment=w),
        "predict": lambda: forest.predict(X),
        "predict_interval": lambda: forest.predict_interval(X),
        "GRF.predict_interval": lambda: gradient.predict_interval(X),
        "predict_outcomes": lambda: forest.predict_outcomes(X),
        "shap_values": lambda: forest.shap_values(few),
        "HTERF.forest_weights": lambda: published.forest_weights(few),
        "score": lambda: forest.score(X, y, treatment=w),
        "score, like for like": lambda: forest.score(X, y, treatment=w),
        "variable_importance": lambda: forest.variable_importance(),
        "average_effect": lambda: forest.average_effect(),
        "linear_projection": lambda: forest.linear_projection(),
        "summary": lambda: str(forest.summary()),
        "segments": lambda: forest.segments(),
        "segments, like for like": lambda: forest.segments(),
        "evaluate": lambda: hterf.evaluate(forest, X, y, treatment=w).autoc,
        "save": lambda: forest.save(path),
        "load": lambda: hterf.load(path),
        "to_onnx": lambda: hterf.to_onnx(forest, folder / "model.onnx"),
    }


def peer_calls(data, trees, threads, folder, scored=None):
    """Map each label to the name and the call of its nearest peer.

    The peers are fitted to `data`. Those of SCORING are then given `scored`, or else `data` again.
    """
    import shap  # noqa: F401, or EconML would import it on the clock
    import ydf
    from econml import cate_interpreter, dml, metalearners, policy, score

    X, y, w = as_numbers(data.X), data.y, data.treatment
    scored = scored or data
    new = as_numbers(scored.X)
    grf, uplift = Grf(data, threads), Ydf(data, threads)
    grf.fit_default(hterf.CausalForest().n_estimators)
    grf.r.put("terms", pd.get_dummies(pd.DataFrame(data.X), drop_first=True))
    grf.r.run(f"threads <- {threads}; few <- X[1:{EXPLAINED_ROWS}, ]")
    grf.r.run("options(warn = -1); set.seed(0); half <- sample(nrow(X), nrow(X) %/% 2)")
    # EconML's default search among centering models would take minutes on wide data.
    quick = {"max_features": "sqrt", "min_samples_leaf": 10, "random_state": 0}
    centering = {
        "model_y": RandomForestRegressor(**quick),
        "model_t": RandomForestClassifier(**quick),
        "discrete_treatment": True,
        "random_state": 0,
    }
    nuisances = {"model_regression": centering["model_y"], "model_propensity": centering["model_t"]}
    econml = dml.CausalForestDML(**centering, n_jobs=threads).fit(y, w, X=X)
    regressor = RandomForestRegressor(trees, max_samples=0.5, min_samples_leaf=5, n_jobs=threads)
    two_models = metalearners.TLearner(models=regressor)
    one_model = metalearners.SLearner(overall_model=regressor)
    interpreter = cate_interpreter.SingleTreeCateInterpreter(max_depth=2)
    path = str(folder / "ydf")
    logging.getLogger("absl").setLevel(logging.ERROR)  # ydf warns at each save to the same path

    def in_r(name, code):
        return f"grf {name}", lambda: grf.r.run(code)

    fit = f"causal_forest(X, y, w, num.trees = {trees}, num.threads = threads"
    variance = "X, estimate.variance = TRUE, num.threads = threads)"
    return {
        "CausalForest.fit": ("ydf default fit", uplift.fit_default),
        "HTERF.fit": in_r(
            "`causal_forest`", f"{fit}, mtry = ncol(X), sample.fraction = 0.7, ci.group.size = 1)"
        ),
        "GRF.fit": in_r("`causal_forest`", f"small <- {fit})"),
        "RegressionForest.fit": ("scikit-learn's forest", lambda: regressor.fit(X, y)),
        "TLearner.fit": ("EconML, on that forest", lambda: two_models.fit(y, w, X=X)),
        "SLearner.fit": ("EconML, on that forest", lambda: one_model.fit(y, w, X=X)),
        "predict": ("ydf `predict`", uplift.scorer(scored.X)),
        "predict_interval": ("EconML `effect_interval`", lambda: econml.effect_interval(new)),
        "GRF.predict_interval": in_r("`predict`", f"predict(small, {variance}"),
        "predict_outcomes": (
            "EconML T-learner's two forests",
            lambda: [model.predict(new) for model in two_models.models],
        ),
        "shap_values": (
            "EconML `shap_values`",
            lambda: econml.shap_values(new[:EXPLAINED_ROWS]),
        ),
        "HTERF.forest_weights": in_r(
            "`get_forest_weights`", "get_forest_weights(small, few, num.threads = threads)"
        ),
        "score": ("EconML `score`", lambda: econml.score(scored.y, scored.treatment, X=new)),
        "score, like for like": (
            "EconML `RScorer`, which also centers anew",
            lambda: score.RScorer(**centering).fit(y, w, X=X).score(econml),
        ),
        "variable_importance": in_r("`variable_importance`", "variable_importance(forest)"),
        "average_effect": in_r("`average_treatment_effect`", "average_treatment_effect(forest)"),
        "linear_projection": in_r(
            "`best_linear_projection`", "best_linear_projection(forest, terms)"
        ),
        "summary": in_r(
            "average and importances",
            "average_treatment_effect(forest); variable_importance(forest)",
        ),
        "segments": (
            "EconML's tree interpreter (no held-out fit)",
            lambda: interpreter.interpret(econml, new),
        ),
        "segments, like for like": (
            "EconML's honest `DRPolicyTree`",
            lambda: policy.DRPolicyTree(**nuisances, max_depth=2).fit(y, w, X=X),
        ),
        "evaluate": in_r(
            "AUTOC on one split",
            "fit <- function(i) causal_forest(X[i, ], y[i], w[i], num.threads = threads);"
            "scores <- predict(fit(half), X[-half, ], num.threads = threads)$predictions;"
            "rank_average_treatment_effect(fit(-half), scores)",
        ),
        "save": ("ydf `save`", lambda: uplift.model.save(path)),
        "load": ("ydf `load_model`", lambda: ydf.load_model(path)),
    }


def time_each(labelled_calls, seconds):
    """Each call's best time, or its first where that does work which later calls reuse."""
    results = {}
    for label, call in labelled_calls.items():
        gc.collect()  # or a collection of the peers' objects may fall on the clock
        first = timed(call)
        best = min(first, best_time(call, seconds)) if first < seconds else first
        results[label] = first if first > 3 * best + 0.01 else best
    return results


def time_own(data, trees, threads, seconds, left_out=()):
    with tempfile.TemporaryDirectory() as folder:
        labelled = own_calls(data, trees, threads, Path(folder))
        kept = {label: call for label, call in labelled.items() if not label.startswith(left_out)}
        return time_each(kept, seconds)


def time_peers(data, trees, threads, seconds):
    """Map each label to the peer's name and its best time, which leaves out any first-call cost."""
    with tempfile.TemporaryDirectory() as folder:
        peers = peer_calls(data, trees, threads, Path(folder))
        return {label: (name, best_time(call, seconds)) for label, (name, call) in peers.items()}


def time_peers_at_scale(data, threads):
    """The same where a peer's default fit would take from many minutes to hours.

    But for ydf's fit, which is scaled from a few trees, each is measured on a smaller model than
    its own would be: a forest of a hundredth of the rows, or of a few trees on all of them.
    """
    part = slice(len(data.y) // 100)
    few = replace(data, X=data.X[part], y=data.y[part], treatment=data.treatment[part])
    with tempfile.TemporaryDirectory() as folder:
        peers = peer_calls(few, FEW_TREES, threads, Path(folder), scored=data)
        for label in ("CausalForest.fit", "TLearner.fit"):
            peers[label][1]()
        results = {label: (peers[label][0], timed(peers[label][1])) for label in SCORING}

    grf = Grf(data, threads)
    grf.fit(f"num.trees = {WIDE_TREES}, Y.hat = mean(y), W.hat = mean(w)")
    grf.r.run("terms <- X; forest$predictions[is.na(forest$predictions)] <- 0")
    results |= {label: (peers[label][0], timed(peers[label][1])) for label in OF_THE_FIT}
    uplift = Ydf(data, threads)
    scaled = timed(uplift.fit_default, WIDE_TREES) * Ydf.default_trees / WIDE_TREES
    results["CausalForest.fit"] = f"ydf default fit, from {WIDE_TREES} trees", scaled
    with tempfile.TemporaryDirectory() as folder:
        results["save"] = "ydf `save`", timed(uplift.model.save, folder)
        results["load"] = "ydf `load_model`", timed(import_module("ydf").load_model, folder)
    return results


def warm_up():
    time_own(shapes.plain(500, 10), WIDE_TREES, 1, 0)  # for the imports


def calls(settings):
    """Every public call beside its nearest peer: by container, by size and on awkward shapes."""
    warm_up()
    plain_table(settings)
    seconds = 0.2 * settings.effort
    if settings.peers:
        shapes_table(SHAPES, settings.threads, seconds)
    million_table(settings.rows(1_000_000), settings.threads, seconds, bool(settings.peers))


def plain_table(settings):
    data, seconds = shapes.plain(settings.rows(5_000), 10), 0.3 * settings.effort
    frame = pd.DataFrame(data.X).add_prefix("x")
    variants = [
        data,
        replace(data, X=frame, y=pd.Series(data.y), treatment=pd.Series(data.treatment)),
        replace(
            data, X=pl.from_pandas(frame), y=pl.Series(data.y), treatment=pl.Series(data.treatment)
        ),
        shapes.plain(settings.rows(10 * len(data.y)), 10),
    ]
    array, pandas, polars, large = (
        time_own(variant, TREES, settings.threads, seconds) for variant in variants
    )
    peers = time_peers(data, TREES, settings.threads, 6 * seconds) if settings.peers else {}
    print_header(
        "Every public call",
        f"{len(data.y):,} x 10, {settings.threads} threads. Growth is the time at "
        f"{len(variants[-1].y):,} rows over the time here. Unprefixed calls are `CausalForest`'s. "
        f"The other estimators and their peers have {TREES} trees. `shap_values` and "
        f"`forest_weights` take {EXPLAINED_ROWS} rows at either size.",
        *["Call", "Array", "pandas", "polars", "Growth"],
        *["Nearest peer", "Its time", "Peer / hterf"],
    )
    for label, own in array.items():
        peer = _beside(peers, label, own)
        containers = [duration(results[label]) for results in (array, pandas, polars)]
        print_row(_code(label), *containers, times(large[label] / own), *peer)


def shapes_table(names, threads, seconds):
    ratios = {}
    for name in names:
        heading, make, n_rows, n_columns, trees = SHAPES[name]
        data = make(n_rows, n_columns)
        own = time_own(data, trees, threads, seconds)
        peers = time_peers(data, trees, threads, 2 * seconds)
        ratios[heading] = {label: theirs / own[label] for label, (_, theirs) in peers.items()}
    print_header(
        "Every public call on awkward shapes",
        f"The same peer's time over hterf's, on {threads} threads, at {SHAPE_ROWS:,} x 10 unless "
        f"the heading says otherwise. The other estimators and their peers have {FEW_TREES} trees, "
        f"or {WIDE_TREES} with 1,000 columns. Half of the columns have 200 levels: grf, EconML and "
        "scikit-learn get their codes, which is less work, except in the projection. Where "
        "`CausalForest` finds no heterogeneity, as under heavy tails, its model is a constant, and "
        "scoring, explaining or saving it is next to no work.",
        *["Call", *ratios],
    )
    for label, *row in pd.DataFrame(ratios).itertuples():
        print_row(_code(label), *map(times, row))


def million_table(n_rows, threads, seconds, with_peers=True):
    left_out = (*LEFT_OUT_OF_MILLION, "score,", "segments,")
    tenth, whole = (
        time_own(shapes.plain(rows, 10), TREES, threads, seconds, left_out)
        for rows in (n_rows // 10, n_rows)
    )
    peers = time_peers_at_scale(shapes.plain(n_rows, 10), threads) if with_peers else {}
    print_header(
        f"`CausalForest`'s calls at {n_rows:,} rows",
        f"10 columns, {threads} threads. Growth is the time here over that at a tenth of the rows. "
        "The peers' models are smaller than their default ones, which flatters them.",
        *["Call", "Time", "Growth", "Nearest peer", "Its time", "Peer / hterf"],
    )
    for label, own in whole.items():
        cells = duration(own), times(own / tenth[label]), *_beside(peers, label, own)
        print_row(_code(label), *cells)


def _beside(peers, label, own):
    if label not in peers:
        return "", "", ""
    name, theirs = peers[label]
    return name, duration(theirs), times(theirs / own)


def _code(label):
    call, comma, remark = label.partition(",")
    return f"`{call}`{comma}{remark}"


def main():
    choices = [*SHAPES, MILLION]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"of {', '.join(choices)}")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    names = options.shapes or choices
    if unknown := set(names) - set(choices):
        parser.error(f"unknown shapes {sorted(unknown)}; choose from {choices}")

    warnings.filterwarnings("ignore", module="sklearn|econml")  # EconML's deprecated calls
    with threadpool_limits(options.threads):
        warm_up()
        if beside_peers := [name for name in names if name != MILLION]:
            shapes_table(beside_peers, options.threads, 0.1)
        if MILLION in names:
            million_table(1_000_000, options.threads, 0.1)


if __name__ == "__main__":
    main()
