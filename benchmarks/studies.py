"""Several arms, doses, instruments and censored times: error and time beside grf, and coverage.

    python benchmarks/studies.py {peers,coverage,scale} [--replications N] [KIND ...]

Every study is confounded, and each draw picks its own columns and coefficients. `peers` needs an
`Rscript` on PATH that has grf.
"""

import argparse
import resource
from typing import NamedTuple

import numpy as np
from designs import _unit, additive, mixed, normal
from joblib import Parallel, delayed
from peers import r_session
from report import duration, print_header, print_row, timed, times
from scipy.special import expit, softmax

import hterf

HORIZON = 2.0
DOSES = [-1.5, 0.0, 1.5]


class Study(NamedTuple):
    estimator: object
    X: np.ndarray
    y: np.ndarray
    arguments: dict
    effect: np.ndarray  # of each row
    average: np.ndarray
    grf: str  # the call that fits it


def draw(kind, seed, n_rows, n_columns):
    rng = np.random.default_rng([seed, *kind.encode()])
    X = normal(rng, n_rows, n_columns)
    baseline, shape, other = (_unit(surface(rng, X)) for surface in (mixed, additive, additive))
    pull = _unit(np.tanh(baseline) + _unit(additive(rng, X)) / 2)
    effect, noise, luck = 1 + shape / 2, rng.normal(size=n_rows), rng.random(n_rows)

    if kind == "arms":
        chances = softmax(np.outer(pull, [0, 0.5, -0.3, 0.2]), axis=1)
        arm = (luck[:, None] > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
        effects = np.column_stack([effect, 0.6 * effect, other / 2])
        y = baseline + np.choose(arm, [0, *effects.T]) + noise
        call = "multi_arm_causal_forest(X, y, factor(treatment)"
        forest = hterf.CausalForest(control=0)
        return Study(forest, X, y, {"treatment": arm}, effects, effects.mean(axis=0), call)
    if kind in ("dose", "bent dose"):
        dose = 0.6 * pull + rng.normal(size=n_rows)
        bend = 0.3 * (kind == "bent dose")
        y, slope = baseline + effect * dose - bend * dose**2 + noise, effect - 1.2 * bend * pull
        curve = [baseline.mean() + effect.mean() * each - bend * each**2 for each in DOSES]
        average = np.array(curve if bend else slope.mean())
        call = "causal_forest(X, y, treatment"
        return Study(hterf.DoseForest(), X, y, {"treatment": dose}, slope, average, call)
    if kind in ("instrument", "weak instrument"):
        offered = luck < expit(pull / 2)
        reach = (1.5 if kind == "instrument" else 0.1) * expit(1 + other)
        complies = (noise > 0.5 - reach) & (noise <= 0.5)
        taken = (noise > 0.5) | (complies & offered)
        y = baseline + effect * taken + (noise + rng.normal(size=n_rows)) / 2**0.5
        arguments = {"treatment": taken, "instrument": offered}
        call, average = "instrumental_forest(X, y, treatment, instrument", effect[complies].mean()
        return Study(hterf.InstrumentalForest(), X, y, arguments, effect, np.array(average), call)
    treated = luck < expit(pull / 2)
    means = 2 * np.exp((baseline[:, None] + np.outer(effect, [0, 1])) / 2)
    time = rng.exponential(np.choose(treated, means.T))
    followed = rng.exponential(4 * np.exp(np.tanh(baseline) / 2 - treated / 3))
    gain = np.diff(means * -np.expm1(-HORIZON / means))[:, 0]
    arguments = {"treatment": treated, "event": time <= followed}
    call = f"causal_survival_forest(X, y, treatment, event, horizon = {HORIZON}"
    forest = hterf.CausalSurvivalForest(horizon=HORIZON)
    return Study(
        forest, X, np.minimum(time, followed), arguments, gain, np.array(gain.mean()), call
    )


def fit(study, rows=slice(None), **parameters):
    arguments = {name: values[rows] for name, values in study.arguments.items()}
    study.estimator.set_params(random_state=0, verbose=False, **parameters)
    return study.estimator.fit(study.X[rows], study.y[rows], **arguments)


def peers(arguments):
    columns = "Study", "hterf", "grf", "Speed-up, worst draw", "grf's error over hterf's"
    print_header("Beside grf", "3,000 rows by 10, with defaults.", *columns)
    r, train, test = r_session(), slice(3000), slice(3000, None)
    for kind in arguments.kinds or ["arms", "dose", "instrument", "censored"]:
        seconds, errors = [], []
        for seed in range(arguments.replications or 3):
            study = draw(kind, seed, 5000, 10)
            for name, values in {"X": study.X, "y": study.y, **study.arguments}.items():
                r.put(name, values[train])
            r.put("X_new", study.X[test])
            ours = min(timed(fit, study, train) for _ in range(2))
            seconds.append([ours, timed(r.run, f"forest <- {study.grf}, num.threads = 2)")])
            truth = study.effect[test]
            theirs = r.get("predict(forest, X_new)$predictions").reshape(truth.T.shape).T
            estimates = study.estimator.predict(study.X[test]), theirs
            errors.append([np.sqrt(np.mean((each - truth) ** 2)) for each in estimates])
        speed, error = np.divide(*np.transpose(seconds)[::-1]), np.mean(errors, axis=0) ** 2
        cells = *map(duration, np.mean(seconds, axis=0)), times(speed.min())
        print_row(kind, *cells, f"{error[1] / error[0]:.1f}")


def covered(kind, seed):
    study = draw(kind, 1000 + seed, 1000, 6)
    forest = fit(study, n_jobs=1)
    found = forest.dose_response(DOSES) if kind == "bent dose" else forest.average_effect()
    found = list(found.values()) if study.average.ndim else [found]
    lower, upper = np.transpose([(each.lower, each.upper) for each in found])
    ends = forest.predict_interval(study.X)
    return [
        np.mean((lower <= study.average) & (study.average <= upper)),
        np.mean((ends[..., 0] <= study.effect) & (study.effect <= ends[..., 1])),
    ]


def coverage(arguments):
    replications = arguments.replications or 500
    note = f"95% intervals, in {replications} samples of 1,000 rows by 6."
    print_header("Coverage", note, "Study", "Averages", "Rows' effects")
    kinds = "arms", "dose", "bent dose", "instrument", "weak instrument", "censored"
    for kind in arguments.kinds or kinds:
        shares = Parallel(-1)(delayed(covered)(kind, seed) for seed in range(replications))
        print_row(kind, *(f"{share:.1%}" for share in np.mean(shares, axis=0)))


def measure(kind):
    seconds = timed(fit, draw(kind, 0, 1_000_000, 30))
    return duration(seconds), f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB"


def scale(arguments):
    from concurrent.futures import ProcessPoolExecutor

    print_header("At scale", "A million rows by 30.", "Study", "Fit", "Peak, with the data")
    for kind in arguments.kinds or ["arms", "dose", "bent dose", "instrument", "censored"]:
        with ProcessPoolExecutor(1) as fresh:
            print_row(kind, *fresh.submit(measure, kind).result())


if __name__ == "__main__":
    tables = {table.__name__: table for table in (peers, coverage, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("kinds", nargs="*")
    parser.add_argument("--replications", type=int)
    parsed = parser.parse_args()
    tables[parsed.table](parsed)
