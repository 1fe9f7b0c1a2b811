"""Coverage of the intervals for lifts, contrasts, doses, hidden confounding and other populations.

    python benchmarks/evidence.py [--replications 500]

Each replication fits default forests to 1,000 confounded rows, without a propensity.
"""

import argparse
from collections import defaultdict

import numpy as np
from report import print_header, print_row
from scipy.special import expit, ndtr, softmax

import hterf

N_ROWS = 1000
SHIFT = 0.5  # of the other population's x0 and x1, in standard deviations


def fit(X, y, treatment, **parameters):
    return hterf.CausalForest(random_state=0, n_jobs=1, **parameters).fit(X, y, treatment=treatment)


def covers(result, truth):
    return result.lower <= truth <= result.upper


def two_arms(rng):
    """The control's mean is 4, and the average effect 1.5."""
    X, others = rng.normal(size=(2, N_ROWS, 5))
    others[:, :2] += SHIFT
    treated = rng.random(N_ROWS) < expit(X[:, 1] / 2)
    effect = 1 + X[:, 0] / 2 + (X[:, 1] > 0)
    y = 4 + X[:, 1] + np.sin(2 * X[:, 2]) + treated * effect + rng.normal(size=N_ROWS)
    forest = fit(X, y, treated)
    return {
        "Ratio of means": covers(forest.average_effect(scale="ratio"), 5.5 / 4),
        "Another population": covers(
            forest.transported_effect(others), 1 + SHIFT / 2 + ndtr(SHIFT)
        ),
    }


def three_arms(rng):
    X = rng.normal(size=(N_ROWS, 5))
    chances = softmax(np.outer(X[:, 1], [0, 0.4, -0.4]), axis=1)
    arm = (rng.random((N_ROWS, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    y = X[:, 1] + np.sin(2 * X[:, 2]) + arm * (1 + X[:, 0] / 2) + rng.normal(size=N_ROWS)
    contrasts = fit(X, y, arm, control=0).contrasts()
    hits = [covers(each, arm - other) for (arm, other), each in contrasts.items()]
    return {"All pairs of three arms at once": all(hits)}


def dose(rng):
    """The mean outcome at dose d is 1 + d + d^2 / 2."""
    X = rng.normal(size=(N_ROWS, 5))
    d = X[:, 1] / 2 + rng.normal(size=N_ROWS)
    y = 1 + X[:, 1] + np.sin(2 * X[:, 2]) + d * (1 + X[:, 0] / 2) + d**2 / 2
    forest = hterf.DoseForest(random_state=0, n_jobs=1)
    curve = forest.fit(X, y + rng.normal(size=N_ROWS), treatment=d).dose_response([-1, 0, 1.5])
    return {
        f"Mean outcome at dose {d:g}": covers(each, 1 + d + d**2 / 2) for d, each in curve.items()
    }


def hidden_confounder(rng, gap=0.15, loading=0.5):
    """u = +-1 moves the propensity by gap and y by loading, which attains the bound."""
    X, hidden = rng.normal(size=(N_ROWS, 5)), rng.choice([-1, 1], N_ROWS)
    treated = rng.random(N_ROWS) < 0.5 + gap * hidden
    y = X[:, 1] + np.sin(2 * X[:, 2]) + treated + loading * hidden + rng.normal(size=N_ROWS)
    explained = loading**2 * (1 - 4 * gap**2)
    result = fit(X, y, treated).sensitivity()
    return {
        "Bounds for a hidden confounder": covers(
            result.bounds(explained / (1 + explained), 4 * gap**2), 1
        ),
        "The same data, without bounds": covers(result.average_effect, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=500)
    hits = defaultdict(list)
    for seed in range(parser.parse_args().replications):
        for design in (two_arms, three_arms, dose, hidden_confounder):
            for name, hit in design(np.random.default_rng(seed)).items():
                hits[name].append(hit)
    print_header("Evidence", "95% intervals.", "Interval", "Coverage")
    for name, each in hits.items():
        print_row(name, f"{np.mean(each):.1%} of {len(each)}")


if __name__ == "__main__":
    main()
