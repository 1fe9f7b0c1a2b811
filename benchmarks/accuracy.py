"""CausalForest's error beside the peers', its ablations, and the coverage of its intervals.

    python benchmarks/accuracy.py {peers,ablation,coverage} [--replications N]

`peers` needs what speed.py needs. The draws are not those that the method was developed on.
"""

import argparse
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
from designs import DESIGNS
from joblib import Parallel, delayed
from peers import EconML, Grf, Hterf, Ydf
from report import print_header, print_row, timed

import hterf
from hterf._causal import arms, centering, link
from hterf._learner import effect, shrinkage, trend

FIRST_SEED = 100
FLAT = "confounded_flat"  # its error is one squared number a draw: too erratic for a mean of ratios


def draws(replications):
    return [(name, FIRST_SEED + k) for name in DESIGNS for k in range(replications)]


def by_design(rows):
    """Each design's mean root mean squared error, squared."""
    return pd.DataFrame(rows).groupby("design", sort=False).mean() ** 2


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def peer_effects(library, X):
    if isinstance(library, EconML):
        return library.model.effect(X)
    estimate = library.scorer(X)()
    return library.r.get("effect") if isinstance(library, Grf) else np.ravel(estimate)


def peers(arguments):
    libraries, errors, seconds = [Hterf, Grf, EconML, Ydf], [], []
    for name, seed in draws(arguments.replications):
        X, w, y, X_test, truth = DESIGNS[name].draw(name, seed)
        errors.append({"design": name})
        seconds.append({})
        for wrapper in libraries:
            library = wrapper(SimpleNamespace(X=X, y=y, treatment=w), threads=2)
            seconds[-1][wrapper.name] = timed(library.fit_default)
            estimate = peer_effects(library, X_test)
            errors[-1][wrapper.name] = np.sqrt(np.mean((estimate - truth) ** 2))
    table = by_design(errors)
    ratios = table.div(table["hterf"], axis=0)
    print_header("Error", "Mean squared error; each library's defaults.", "Design", *table)
    for name, row in table.iterrows():
        print_row(f"`{name}`", *(f"{value:.2g}" for value in row))
    error, time = geometric_mean(ratios.drop(FLAT)), geometric_mean(pd.DataFrame(seconds))
    print_row("Over hterf's, geometric mean", *(f"{value:.1f}" for value in error))
    print_row("Seconds to fit, geometric mean", *(f"{value:.2f}" for value in time))


def ablations():
    """For each step, the patches that take it out."""

    def flat_trend(trends, problem, mean, reach=None):
        return mean.trend._replace(fit=problem.constant(0), columns=set())

    def flat_pilot(learner, problem, baseline):
        return problem.best_constant()

    def unshrunken(n_rows):
        return np.array([1e-9]), np.zeros(1, np.uint8)

    return {
        "Nothing": [],
        "The effect's trend": [patch.object(effect, "fit_trend", flat_trend)],
        "Products in trends": [patch.object(trend, "PRODUCT_Z", np.inf)],
        "Ties to the baseline": [patch.object(arms.Arms, "multiples", lambda *_: ())],
        "Jumps": [patch.object(trend, "best_jump", lambda *_: None)],
        "The main forest": [patch.object(effect, "forest_share", lambda *_: 0.0)],
        "Shrinkage of nodes": [patch.object(shrinkage, "rules", unshrunken)],
        "Boosting of the effect": [patch.object(effect, "BOOSTING_ROUNDS", 0)],
        "The baseline's multiple": [patch.object(effect, "with_shapes", lambda _, fit, __: fit)],
        "The fit as a ratio": [patch.object(link, "variance_function", lambda *_: None)],
        "Weights for uneven noise": [patch.object(link, "noise_size", lambda *_: None)],
        "The pilot": [patch.object(centering, "fit_pilot", flat_pilot)],
    }


def fitted(name, seed):
    X, w, y, X_test, truth = DESIGNS[name].draw(name, seed)
    return hterf.CausalForest(random_state=0, n_jobs=1).fit(X, y, treatment=w), X_test, truth


def ablated_errors(name, seed):
    errors = {"design": name}
    for step, patches in ablations().items():
        with ExitStack() as stack:
            for each in patches:
                stack.enter_context(each)
            forest, X_test, truth = fitted(name, seed)
        errors[step] = np.sqrt(np.mean((forest.predict(X_test) - truth) ** 2))
    return errors


def ablation(arguments):
    cases = draws(arguments.replications)
    table = by_design(Parallel(-1)(delayed(ablated_errors)(*case) for case in cases))
    ratios = table.div(table.pop("Nothing"), axis=0).drop(FLAT)
    print_header(
        "Ablation",
        "Mean squared error without a step, over that with it.",
        *["Without", "Geometric mean", "Worst design", "Best design"],
    )
    for step, ratio in ratios.items():
        ends = (f"{ratio[name]:.2f} (`{name}`)" for name in (ratio.idxmax(), ratio.idxmin()))
        print_row(step, f"{geometric_mean(ratio):.2f}", *ends)


def covered(name, seed):
    forest, X_test, truth = fitted(name, seed)
    lower, upper = forest.predict_interval(X_test).T
    cover = np.mean((lower <= truth) & (truth <= upper))
    error = np.mean((forest.predict(X_test) - truth) ** 2)
    return {"design": name, "cover": cover, "width": np.mean(upper - lower), "error": error}


def coverage(arguments):
    rows = Parallel(-1)(delayed(covered)(*case) for case in draws(arguments.replications))
    table = pd.DataFrame(rows).groupby("design", sort=False).mean()
    excess = table["width"] / (2 * 1.96 * np.sqrt(table["error"]))
    print_header("Coverage", "Of 95% intervals, at test rows.", "", "Mean", "Least", "Greatest")
    for title, values in [("Coverage", table["cover"]), ("Width over that needed", excess)]:
        ends = (f"{values[name]:.2f} (`{name}`)" for name in (values.idxmin(), values.idxmax()))
        print_row(title, f"{values.mean():.2f}", *ends)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (peers, ablation, coverage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=sections)
    parser.add_argument("--replications", type=int, default=2)
    parsed = parser.parse_args()
    sections[parsed.section](parsed)
