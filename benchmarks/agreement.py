"""Averages, projections and AUTOC beside R grf's, and on two data sets with known answers.

    python benchmarks/agreement.py [--data FOLDER]

Needs an `Rscript` on PATH that has grf. FOLDER holds hillstrom.csv.gz, the MineThatData e-mail
trial (Hillstrom 2008). The job-training data (LaLonde 1986) come from the causaldata package.
"""

import argparse
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
from causaldata import cps_mixtape, nsw_mixtape
from peers import r_session
from report import print_header, print_row
from scipy.special import expit

import hterf
from hterf._inference.averages import TARGETS, average_effect
from hterf._inference.covariates import Design
from hterf._inference.projection import linear_projection

KNOWN_NUISANCES = Path(__file__).parent.parent / "tests" / "known_nuisances.py"
two_arm_scores = runpy.run_path(str(KNOWN_NUISANCES))["two_arm_scores"]


def beside_grf(name, weighted, clustered, n=4000):
    """Both libraries start from the e(x), m(x) and tau(x) of one grf forest."""
    rng, r = np.random.default_rng(0), r_session()
    X, cluster = rng.normal(size=(n, 4)), np.arange(n) % 200
    treated = rng.random(n) < expit(X[:, 1] / 2)
    y = X[:, 1] + treated * (1 + X[:, 0]) + rng.normal(size=n) + rng.normal(size=200)[cluster] / 2
    weight = rng.uniform(0.2, 1.8, n) if weighted else np.ones(n)
    for label, values in {"X": X, "y": y, "w": treated, "weight": weight, "id": cluster}.items():
        r.put(label, values)
    options = ", sample.weights = weight" * weighted + ", clusters = id" * clustered
    r.run(f"f <- causal_forest(X, y, w, num.trees = 200, num.threads = 1, seed = 1{options})")
    nuisances = map(r.get, ("f$W.hat", "f$Y.hat", "f$predictions"))
    known = two_arm_scores(y, treated, weight, cluster if clustered else None, *nuisances)

    def compare(quantity, ours, code):
        estimate, error = r.get(code)
        values = (ours.estimate, estimate, ours.std_error, error)
        print_row(name, quantity, *(f"{value:.5f}" for value in values))

    for target in TARGETS:
        code = f'average_treatment_effect(f, "{target}")'
        compare(f"average, {target}", average_effect(known, target), code)

    # From here on the doubly robust scores are the same too.
    r.put("scores", known.values)
    r.put("gamma", known.residual_weight)
    code = "average_treatment_effect(f, debiasing.weights = gamma)"
    compare("average, same scores", average_effect(known), code)
    design = Design(["x0", "x1"], ["x0", "x1"], X[:, :2], [""], np.zeros(n, np.intp))
    slope = linear_projection(known, design)["x0"]
    code = "best_linear_projection(f, X[, 1:2], debiasing.weights = gamma)[2, 1:2]"
    compare("projection slope", slope, code)
    result = hterf.Evaluation(known, X[:, 0], np.zeros(n, np.intp), 0.95)
    for target, ours in (("AUTOC", result.autoc), ("QINI", result.qini)):
        r.run(
            "set.seed(1); rate <- rank_average_treatment_effect.fit("
            f'scores, X[, 1], "{target}", R = 1000{options})'
        )
        compare(target, ours, "c(rate$estimate, rate$std.err)")


def print_estimate(name, estimate, reference, digits):
    cells = [
        f"{value:,.{digits}f}" for value in (estimate.estimate, estimate.lower, estimate.upper)
    ]
    print_row(name, cells[0], f"{cells[1]} to {cells[2]}", f"{reference:,.{digits}f}")


def difference(y, treated):
    return y[treated].mean() - y[~treated].mean()


def lalonde():
    trial = nsw_mixtape.load_pandas().data
    data = pd.concat([trial[trial.treat == 1], cps_mixtape.load_pandas().data], ignore_index=True)
    X = data.drop(columns=["data_id", "treat", "re78"])
    forest = hterf.CausalForest(random_state=0).fit(X, data.re78, treatment=data.treat)
    reference = difference(trial.re78, trial.treat == 1)
    print_estimate("LaLonde, CPS controls: treated", forest.average_effect("treated"), reference, 0)


def hillstrom(folder):
    trial = pd.read_csv(folder / "hillstrom.csv.gz")
    for arm in ("Mens E-Mail", "Womens E-Mail"):
        data = trial[trial.segment.isin([arm, "No E-Mail"])]
        X = data.drop(columns=["segment", "visit", "conversion", "spend"])
        forest = hterf.CausalForest(control="No E-Mail", random_state=0)
        forest.fit(X, data.visit, treatment=data.segment)
        reference = difference(data.visit, data.segment == arm)
        print_estimate(f"Hillstrom, {arm}: visits", forest.average_effect(), reference, 4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    folder = parser.parse_args().data

    columns = ["Design", "Quantity", "hterf", "grf", "hterf's error", "grf's error"]
    print_header("Beside grf", "grf's errors for AUTOC and QINI are bootstrapped.", *columns)
    beside_grf("plain", weighted=False, clustered=False)
    beside_grf("weights", weighted=True, clustered=False)
    beside_grf("clusters", weighted=False, clustered=True)

    columns = ["Data", "Average effect", "95% interval", "Reference"]
    print_header("Real data", "The reference is the trial's difference in means.", *columns)
    lalonde()
    if folder:
        hillstrom(folder)


if __name__ == "__main__":
    main()
