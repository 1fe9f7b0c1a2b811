"""How long decisions take, how often a policy's interval covers, and how often `evaluate` errs.

    python benchmarks/decisions.py timings
    python benchmarks/decisions.py coverage [--samples 150] [--calls policy_tree policy]
    python benchmarks/decisions.py evaluate [--samples 150]

The samples are shared among the designs, and among the cores.
"""

import argparse

import numpy as np
from joblib import Parallel, delayed
from report import duration, hardware, print_header, print_row, timed
from scipy import special

import hterf

# The (rows, 2) effects of two arms, each of which costs 0.2.
POLICIES = {
    "arms alike, and worth their cost": lambda X: np.full((len(X), 2), 0.2),
    "faint": lambda X: 0.2 + 0.3 * X[:, :2],
    "clear": lambda X: np.column_stack([np.sign(X[:, 0]), X[:, 1] + X[:, 2] ** 2 / 2]),
}
NULLS = ("normal", "confounded", "heavy tails", "rare events", "18 clusters")


def arms_trial(rng, n_rows, n_columns, effects):
    X = rng.normal(size=(n_rows, n_columns))
    effect = np.column_stack([np.zeros(n_rows), effects(X)])
    arm = rng.integers(effect.shape[1], size=n_rows)
    return X, X[:, 3] + effect[np.arange(n_rows), arm] + rng.normal(size=n_rows), arm


def timings(_):
    print_header("Timings", hardware(), "Call", "Time", "Beside", "Time")
    rng, forest = np.random.default_rng(0), hterf.CausalForest(control=0, random_state=0)
    fit = timed(forest.fit, *arms_trial(rng, 100_000, 30, POLICIES["clear"]))
    tree = timed(lambda: forest.policy_tree(cost=0.2))
    print_row("`policy_tree`, 100,000 x 30, 3 arms", duration(tree), "`fit`", duration(fit))
    X, y, arm = arms_trial(rng, 1_000_000, 10, lambda X: 0.5 + np.sin(X[:, :4] + X[:, 4:8]))
    scoring = timed(forest.fit(X, y, arm).predict, X)
    policy = timed(lambda: forest.policy(cost={1: 0.1, 2: 0.2, 3: 0.4, 4: 0.8}, spend=0.1))
    print_row("`policy`, 1,000,000 x 10, 5 arms", duration(policy), "`predict`", duration(scoring))


def covers(design, call, seed):
    """Whether the interval holds the gain of the policy that was returned, and its error."""
    rng, effects = np.random.default_rng([list(POLICIES).index(design), seed]), POLICIES[design]
    forest = hterf.CausalForest(control=0, random_state=seed, n_jobs=1)
    forest.fit(*arms_trial(rng, 500, 4, effects))
    options = {"budget": 0.4} if call == "policy" and seed % 2 else {}
    policy, X = getattr(forest, call)(cost=0.2, **options), rng.normal(size=(10_000, 4))
    gains = np.column_stack([np.zeros(len(X)), effects(X) - 0.2])
    truth, gain = gains[np.arange(len(X)), policy.assign(X)].mean(), policy.evaluate().gain
    return gain.lower <= truth <= gain.upper, gain.estimate - truth, gain.std_error


def coverage(arguments):
    about = "95% intervals of the gain over no one, on 500 rows and three arms."
    columns = "Call", "Design", "Coverage", "Bias", "Spread", "Std. error"
    print_header("Coverage of a policy's value", about, *columns)
    seeds = range(-(-arguments.samples // len(POLICIES)))
    for call in arguments.calls:
        for design in POLICIES:
            results = Parallel(arguments.jobs)(delayed(covers)(design, call, s) for s in seeds)
            hit, error, std_error = np.transpose(results)
            figures = map("{:.3f}".format, (error.mean(), error.std(), std_error.mean()))
            print_row(f"`{call}`", design, f"{hit.mean():.1%} of {len(hit)}", *figures)


def null_trial(design, seed, n_rows=600):
    """The arguments of `fit`, for a constant effect."""
    rng = np.random.default_rng([NULLS.index(design), seed])
    X, noise = rng.normal(size=(n_rows, 4)), rng.normal(size=n_rows)
    chance = {"confounded": special.expit(0.8 * X[:, 1]), "heavy tails": 0.3, "rare events": 0.3}
    treated, extra = rng.random(n_rows) < chance.get(design, 0.5), {}
    if design == "heavy tails":  # revenue: mostly 0, and lognormal where it is not
        noise = (rng.random(n_rows) < 0.2) * np.exp(2 + X[:, 0] / 2 + 1.5 * noise)
    if design == "18 clusters":
        cluster = extra["groups"] = np.arange(n_rows) % 18
        treated, X[:, 3] = cluster % 2 == 0, rng.normal(size=18)[cluster]
        noise += 0.5 * rng.normal(size=18)[cluster]
    y = X[:, 1] + np.sin(2 * X[:, 2]) + treated + noise
    if design == "rare events":
        y = rng.random(n_rows) < 0.06 * special.expit(2 * X[:, 1]) + 0.02 * treated
    return {"X": X, "y": y, "treatment": treated, **extra}


def rejects(design, seed):
    forest = hterf.CausalForest(random_state=seed, n_jobs=1)
    return hterf.evaluate(forest, **null_trial(design, seed)).heterogeneity_p_value < 0.05


def evaluate(arguments):
    print_header("False alarms of `evaluate`", "At 5%, on 600 rows.", "Design", "Rejections")
    seeds = range(-(-arguments.samples // len(NULLS)))
    for design in NULLS:
        found = Parallel(arguments.jobs)(delayed(rejects)(design, seed) for seed in seeds)
        print_row(design, f"{np.mean(found):.1%} of {len(found)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (timings, coverage, evaluate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--samples", type=int, default=150)
    parser.add_argument("--calls", nargs="+", default=["policy_tree", "policy"])
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
