"""Coverage of the average effect, and how often `evaluate` and `segments` find heterogeneity.

    python benchmarks/inference.py results.jsonl

Each replication is appended to the file, so a run can be stopped and resumed, and several parts
can run side by side. The part "grf" needs an `Rscript` on PATH that has grf.
"""

import argparse
import json
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from peers import r_session
from report import print_header, print_row
from scipy.special import expit, ndtr

import hterf

# How far the effect varies, set so that power is neither near 5% nor near 100%.
SPREADS = {"randomised": 0.25, "confounded": 0.3, "clustered": 0.3, "weighted": 0.3, "rare": 0.6}
PARTS = ("coverage", "false alarms", "power", "grf", "segments")
GRF_TREES = 500


def simulate(design, replication, spread):
    """The arguments of `fit`, and the true average effect."""
    rng = np.random.default_rng([list(SPREADS).index(design), replication])
    n = 2500 if design == "rare" else 1000
    X, noise = rng.normal(size=(n, 5)), rng.normal(size=n)
    propensity, extra, truth = 0.02 if design == "rare" else 0.5, {}, 1.0
    if design == "confounded":
        propensity = expit(0.8 * X[:, 1] + 0.8 * (X[:, 2] > 0) - 0.6)
    treated = rng.random(n) < propensity
    if design == "clustered":
        cluster = extra["groups"] = rng.integers(50, size=n)
        treated = (rng.permutation(50) < 25)[cluster]
        X[:, 3] = rng.normal(size=50)[cluster]
        noise += 0.5 * rng.normal(size=50)[cluster]
    if design == "weighted":  # The weights move the means of x0 and x4 to 0.5.
        extra["sample_weight"] = np.exp((X[:, 0] + X[:, 4]) / 2)
        truth += spread * (2 * ndtr(0.5) - 1) / np.sqrt(2)
    baseline = X[:, 1] + np.sin(2 * X[:, 2]) + (X[:, 2] > 0) + X[:, 0] * X[:, 3] / 2
    effect = 1 + spread * (np.sign(X[:, 0]) + X[:, 1]) / np.sqrt(2)
    return {"X": X, "y": baseline + treated * effect + noise, "treatment": treated, **extra}, truth


def grf_p_value(data, seed):
    """grf's held-out test: rank by a forest of one half, and judge by a forest of the other."""
    r, options = r_session(), ""
    for name, values in data.items():
        r.put(name, values)
    if "sample_weight" in data:
        options += ", sample.weights = sample_weight[rows]"
    if "groups" in data:
        options += ", clusters = groups[rows]"
    r.run(f"set.seed({seed}); id <- {'groups' if 'groups' in data else 'seq_along(y)'}")
    r.run("train <- id %in% sample(unique(id), length(unique(id)) / 2)")
    r.run(
        "fit <- function(rows) causal_forest(X[rows, ], y[rows], treatment[rows], "
        f"num.trees = {GRF_TREES}, num.threads = 1{options})"
    )
    r.run("priority <- predict(fit(train), X[!train, ], num.threads = 1)$predictions")
    r.run("rate <- rank_average_treatment_effect(fit(!train), priority)")
    return r.get("if (isTRUE(rate$std.err > 0)) pnorm(-rate$estimate / rate$std.err) else 1").item()


def replicate(part, design, replication):
    spread = 0 if part in ("false alarms", "segments") else SPREADS[design]
    data, truth = simulate(design, replication, spread)
    if part == "grf":
        return {"hit": grf_p_value(data, replication) < 0.05}
    forest = hterf.CausalForest(random_state=replication, n_jobs=1)
    if part == "coverage":
        result = forest.fit(**data).average_effect()
        error = result.estimate - truth
        return {
            "hit": bool(result.lower <= truth <= result.upper),
            "error": error,
            "se": result.std_error,
        }
    if part == "segments":
        segments = forest.fit(**data).segments()
        covered = [bool(each.lower <= truth <= each.upper) for each in segments.values()]
        return {"hit": segments.p_value < 0.05, "covered": covered}
    return {"hit": hterf.evaluate(forest, **data).heterogeneity_p_value < 0.05}


def report(done):
    def rate(part, design):
        hits = [record["hit"] for record in done[part, design].values()]
        return f"{np.mean(hits):.1%} of {len(hits)}" if hits else ""

    def errors(design):
        records = done["coverage", design].values()
        if not records:
            return ["", "", ""]
        error, se = np.transpose([(record["error"], record["se"]) for record in records])
        return [f"{error.mean():+.3f}", f"{error.std():.3f}", f"{se.mean():.3f}"]

    print_header(
        "Inference",
        f"95% intervals, and one-sided tests at 5%. grf grows {GRF_TREES} trees.",
        *["Design", "Bias", "Spread", "Std. error", "Coverage", "False alarms", "Power", "grf's"],
    )
    for design in SPREADS:
        print_row(design, *errors(design), *(rate(part, design) for part in PARTS[:-1]))

    print_header(
        "Segments of a constant effect",
        "Coverage is that of the 95% intervals, in the replications with more than one segment.",
        *["Design", "False alarms", "More than one segment", "Coverage"],
    )
    for design in SPREADS:
        found = [record["covered"] for record in done["segments", design].values()]
        if divided := [covered for covered in found if len(covered) > 1]:
            covered = np.concatenate(divided)
            shares = f"{len(divided) / len(found):.0%}", f"{covered.mean():.1%} of {len(covered)}"
            print_row(design, rate("segments", design), *shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument("--seconds", type=float, default=np.inf, help="stop after this long")
    arguments = parser.parse_args()

    done = defaultdict(dict)
    arguments.results.touch()
    for record in map(json.loads, arguments.results.read_text().splitlines()):
        done[record["part"], record["design"]][record["replication"]] = record
    pending = [
        {"part": part, "design": design, "replication": replication}
        for replication in range(arguments.replications)
        for design in SPREADS
        for part in arguments.parts
        if replication not in done[part, design]
    ]
    deadline = time.monotonic() + arguments.seconds
    for job in pending:
        if time.monotonic() > deadline:
            break
        record = done[job["part"], job["design"]][job["replication"]] = job | replicate(**job)
        with arguments.results.open("a") as file:
            print(json.dumps(record), file=file)
    report(done)


if __name__ == "__main__":
    main()
