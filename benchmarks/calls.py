"""The `calls` section of speed.py: every public call beside its nearest peer."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import polars as pl
import shapes
from peers import EconML, Grf, Ydf
from report import best_time, duration, print_header, print_row, timed, times
from sklearn.ensemble import RandomForestRegressor

import hterf

TREES = 500
EXPLAINED_ROWS = 100


def own_calls(data, threads, folder):
    """Map each label to a call. Later calls use the forests that earlier ones fit."""
    X, y, w = data.X, data.y, data.treatment
    common = {"n_jobs": threads, "random_state": 0}
    forest = hterf.CausalForest(**common)
    published = hterf.HTERF(TREES, **common)
    gradient = hterf.GRF(TREES, **common)
    few, path = X[:EXPLAINED_ROWS], folder / "model.hterf"
    return {
        "CausalForest.fit": lambda: forest.fit(X, y, treatment=w),
        "HTERF.fit": lambda: published.fit(X, y, treatment=w),
        "GRF.fit": lambda: gradient.fit(X, y, treatment=w),
        "RegressionForest.fit": lambda: hterf.RegressionForest(**common).fit(X, y),
        "TLearner.fit": lambda: hterf.TLearner(**common).fit(X, y, treatment=w),
        "SLearner.fit": lambda: hterf.SLearner(**common).fit(X, y, treatment=w),
        "predict": lambda: forest.predict(X),
        "predict_interval": lambda: forest.predict_interval(X),
        "GRF.predict_interval": lambda: gradient.predict_interval(X),
        "predict_outcomes": lambda: forest.predict_outcomes(X),
        "shap_values": lambda: forest.shap_values(few),
        "HTERF.forest_weights": lambda: published.forest_weights(few),
        "score": lambda: forest.score(X, y, treatment=w),
        "variable_importance": lambda: forest.variable_importance(),
        "average_effect": lambda: forest.average_effect(),
        "linear_projection": lambda: forest.linear_projection(),
        "summary": lambda: str(forest.summary()),
        "segments": lambda: forest.segments(),
        "evaluate": lambda: hterf.evaluate(forest, X, y, treatment=w).autoc,
        "save": lambda: forest.save(path),
        "load": lambda: hterf.load(path),
        "to_onnx": lambda: hterf.to_onnx(forest, folder / "model.onnx"),
    }


def peer_calls(data, threads, folder):
    """Map each label to the name and the call of its nearest peer."""
    import ydf
    from econml import cate_interpreter, metalearners

    X, y, w = data.X, data.y, data.treatment
    grf, uplift, econml = (wrapper(data, threads) for wrapper in (Grf, Ydf, EconML))
    grf.fit_default()
    grf.r.run(f"threads <- {threads}; few <- X[1:{EXPLAINED_ROWS}, ]; half <- 1:(nrow(X) %/% 2)")
    econml.fit_default()
    regressor = RandomForestRegressor(200, max_samples=0.5, min_samples_leaf=5, n_jobs=threads)
    two_models = metalearners.TLearner(models=regressor)
    one_model = metalearners.SLearner(overall_model=regressor)
    interpreter = cate_interpreter.SingleTreeCateInterpreter(max_depth=2)
    path = str(folder / "ydf")

    def in_r(name, code):
        return f"grf {name}", lambda: grf.r.run(code)

    fit = f"causal_forest(X, y, w, num.trees = {TREES}, num.threads = threads"
    variance = "X, estimate.variance = TRUE, num.threads = threads)"
    return {
        "CausalForest.fit": ("ydf default fit", uplift.fit_default),
        "HTERF.fit": in_r("`causal_forest`", f"{fit}, sample.fraction = 0.7, ci.group.size = 1)"),
        "GRF.fit": in_r("`causal_forest`", f"small <- {fit})"),
        "RegressionForest.fit": ("scikit-learn's forest", lambda: regressor.fit(X, y)),
        "TLearner.fit": ("EconML, on that forest", lambda: two_models.fit(y, w, X=X)),
        "SLearner.fit": ("EconML, on that forest", lambda: one_model.fit(y, w, X=X)),
        "predict": ("ydf `predict`", uplift.scorer(X)),
        "predict_interval": ("EconML `effect_interval`", lambda: econml.model.effect_interval(X)),
        "GRF.predict_interval": in_r("`predict`", f"predict(small, {variance}"),
        "predict_outcomes": (
            "EconML T-learner's two forests",
            lambda: [model.predict(X) for model in two_models.models],
        ),
        "shap_values": (
            "EconML `shap_values`",
            lambda: econml.model.shap_values(X[:EXPLAINED_ROWS]),
        ),
        "HTERF.forest_weights": in_r(
            "`get_forest_weights`", "get_forest_weights(small, few, num.threads = threads)"
        ),
        "score": ("EconML `score`", lambda: econml.model.score(y, w, X=X)),
        "variable_importance": in_r("`variable_importance`", "variable_importance(forest)"),
        "average_effect": in_r("`average_treatment_effect`", "average_treatment_effect(forest)"),
        "linear_projection": in_r("`best_linear_projection`", "best_linear_projection(forest, X)"),
        "summary": in_r(
            "average and importances",
            "average_treatment_effect(forest); variable_importance(forest)",
        ),
        "segments": (
            "EconML's tree interpreter (no held-out fit)",
            lambda: interpreter.interpret(econml.model, X),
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
        first = timed(call)
        best = min(first, best_time(call, seconds)) if first < seconds else first
        results[label] = first if first > 3 * best + 0.01 else best
    return results


def calls(settings):
    """Every public call beside its nearest peer, by container and at ten times the rows."""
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
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        time_each(own_calls(shapes.plain(500, 10), settings.threads, folder), 0)  # for the imports
        array, pandas, polars, large = (
            time_each(own_calls(variant, settings.threads, folder), seconds) for variant in variants
        )
        peers = peer_calls(data, settings.threads, folder) if settings.peers else {}
        # A peer's first call may import a package, so its best time always stands.
        peer_times = {label: best_time(call, 6 * seconds) for label, (_, call) in peers.items()}

    print_header(
        "Every public call",
        f"{len(data.y):,} x 10, {settings.threads} threads. Growth is the time at "
        f"{len(variants[-1].y):,} rows over the time here. Unprefixed calls are `CausalForest`'s. "
        f"`HTERF`, `GRF` and their peer have {TREES} trees; the rest are defaults. `shap_values` "
        f"and `forest_weights` take {EXPLAINED_ROWS} rows at either size.",
        *[
            "Call",
            "Array",
            "pandas",
            "polars",
            "Growth",
            "Nearest peer",
            "Its time",
            "Peer / hterf",
        ],
    )
    for label, own in array.items():
        peer = ["", "", ""]
        if label in peers:
            peer = [peers[label][0], duration(peer_times[label]), times(peer_times[label] / own)]
        containers = [duration(results[label]) for results in (array, pandas, polars)]
        print_row(f"`{label}`", *containers, times(large[label] / own), *peer)
