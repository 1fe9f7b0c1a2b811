"""Reproduce Tables 2 to 9 of Jocteur, Maume-Deschamps and Ribereau (2024), as Markdown.

    python benchmarks/paper.py [TABLE ...] [--replications N] [--against-grf]

A cell is our mean ± its standard error, then the paper's figure in brackets. With --against-grf,
it compares hterf.GRF with R grf on the same rows instead, which needs an `Rscript` that has grf.
"""

import argparse
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from peers import Grf
from report import figure, print_header, print_row
from sklearn.linear_model import LinearRegression

import hterf
from hterf import datasets

TREES, SUBSAMPLE, TEST_ROWS = 500, 0.7, 1_000
METHODS = {
    "GRF": hterf.GRF,
    "HTERF": hterf.HTERF,
    "HTERF-OLS": partial(hterf.HTERF, centering=LinearRegression()),
}


@dataclass(frozen=True)
class Design:
    name: str
    simulate: partial
    n_rows: int = 10_000

    def draw(self, replication):
        """Return the training rows and the test rows."""
        rng = np.random.default_rng([self.n_rows, replication])
        return [self.simulate(rows, random_state=rng) for rows in (self.n_rows, TEST_ROWS)]


@cache
def sine(beta):
    return Design(f"β = {beta}", partial(datasets.make_sine, baseline_scale=beta))


@cache
def steps(setting, p, n):
    simulate = partial(
        datasets.make_steps,
        n_features=p,
        confounded=setting != "Heterogeneity",
        heterogeneous=setting != "Confounding",
    )
    return Design(f"{setting}, {n:,} x {p}", simulate, n)


CUBIC = Design("Cubic", partial(datasets.make_cubic))
LINEAR = Design("Linear baseline", partial(datasets.make_linear_baseline))
ISHIGAMI = Design("Ishigami", partial(datasets.make_ishigami))

# Each table is (title, measures, {design: {method: the paper's figures}}).
# fmt: off
TABLES = {
    2: ("mean squared error", ["MSE x 1,000"], {
        sine(5): {"GRF": [0.276], "HTERF": [0.117]},
        sine(1): {"GRF": [0.122], "HTERF": [0.012]},
        sine(0.2): {"GRF": [0.079], "HTERF": [0.004]},
    }),
    3: ("splits on X1", ["Depth 3", "Depth 5", "Depth 10", "X1"], {
        sine(5): {"GRF": [0.870, 0.378, 0.150, 0.852], "HTERF": [1, 0.498, 0.175, 0.985]},
        sine(1): {"GRF": [0.874, 0.526, 0.174, 0.866], "HTERF": [1, 0.995, 0.282, 1]},
        sine(0.2): {"GRF": [0.875, 0.627, 0.2, 0.866], "HTERF": [1, 1, 0.603, 1]},
    }),
    4: ("an outcome cubic in the treatment", ["RMSE", "X1"], {
        CUBIC: {"GRF": [0.321, 0.777], "HTERF": [0.209, 1]},
    }),
    5: ("the designs of Athey, Tibshirani and Wager", ["MSE x 10"], {
        steps("Heterogeneity", 10, 800): {"GRF": [1.01], "HTERF": [0.84]},
        steps("Heterogeneity", 10, 1600): {"GRF": [0.58], "HTERF": [0.50]},
        steps("Heterogeneity", 20, 800): {"GRF": [1.07], "HTERF": [0.92]},
        steps("Heterogeneity", 20, 1600): {"GRF": [0.65], "HTERF": [0.55]},
        steps("Confounding", 10, 800): {"GRF": [0.14], "HTERF": [0.15]},
        steps("Confounding", 10, 1600): {"GRF": [0.09], "HTERF": [0.09]},
        steps("Confounding", 20, 800): {"GRF": [0.10], "HTERF": [0.11]},
        steps("Confounding", 20, 1600): {"GRF": [0.08], "HTERF": [0.08]},
        steps("Both", 10, 800): {"GRF": [1.16], "HTERF": [1.12]},
        steps("Both", 10, 1600): {"GRF": [0.69], "HTERF": [0.63]},
        steps("Both", 20, 800): {"GRF": [1.29], "HTERF": [1.23]},
        steps("Both", 20, 1600): {"GRF": [0.74], "HTERF": [0.63]},
    }),
    6: ("importances without confounding", ["X1", "X2"], {
        steps("Heterogeneity", 10, 800): {"GRF": [0.416, 0.410], "HTERF": [0.446, 0.416]},
        steps("Heterogeneity", 10, 1600): {"GRF": [0.413, 0.431], "HTERF": [0.440, 0.447]},
        steps("Heterogeneity", 20, 800): {"GRF": [0.398, 0.413], "HTERF": [0.410, 0.427]},
        steps("Heterogeneity", 20, 1600): {"GRF": [0.416, 0.420], "HTERF": [0.434, 0.433]},
    }),
    7: ("importances with confounding", ["X1", "X2", "X3"], {
        steps("Both", 10, 800): {"GRF": [0.401, 0.411, 0.023], "HTERF": [0.375, 0.486, 0.018]},
        steps("Both", 10, 1600): {"GRF": [0.403, 0.435, 0.021], "HTERF": [0.381, 0.510, 0.014]},
        steps("Both", 20, 800): {"GRF": [0.404, 0.395, 0.012], "HTERF": [0.359, 0.478, 0.010]},
        steps("Both", 20, 1600): {"GRF": [0.385, 0.443, 0.010], "HTERF": [0.334, 0.537, 0.007]},
    }),
    8: ("a linear baseline", ["RMSE x 1,000", "Depth 3", "Depth 5", "Depth 10", "X1"], {
        LINEAR: {
            "GRF": [11.56, 0.875, 0.514, 0.171, 0.867],
            "HTERF": [4.35, 1, 0.954, 0.239, 1],
            "HTERF-OLS": [1.50, 1, 1, 0.944, 1],
        },
    }),
    9: ("the Ishigami function", ["RMSE", "X1", "X2", "X3"], {
        ISHIGAMI: {"GRF": [0.982, 0.655, 0.075, 0.269], "HTERF": [0.766, 0.763, 0, 0.237]},
    }),
}
# fmt: on


@cache
def measure(design, method, replication, threads):
    """Fit one forest, and return every measure that a table may show, by name."""
    train, test = design.draw(replication)
    forest = METHODS[method](
        TREES, max_samples=SUBSAMPLE, max_features=1.0, n_jobs=threads, random_state=replication
    ).fit(train.X, train.y, treatment=train.treatment)
    error = np.mean((forest.predict(test.X) - test.effect) ** 2)
    splits = forest.split_frequencies(max_depth=10).cumsum(axis=0)  # pooled down to each depth
    return {
        "MSE": error,
        "MSE x 10": 10 * error,
        "MSE x 1,000": 1_000 * error,
        "RMSE": np.sqrt(error),
        "RMSE x 1,000": 1_000 * np.sqrt(error),
        **{f"Depth {k}": splits[k - 1, 0] / splits[k - 1].sum() for k in (3, 5, 10)},
        **{f"X{j + 1}": forest.feature_importances_[j] for j in range(3)},
    }


def mean_and_error(values):
    """The mean ± its standard error, to the error's first digit and to 2 to 5 decimals."""
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    decimals = int(np.clip(-np.floor(np.log10(error)), 2, 5)) if error else 2
    return f"{np.mean(values):.{decimals}f} ± {error:.{decimals}f}"


def print_table(number, replications, threads):
    title, measures, rows = TABLES[number]
    methods = list(next(iter(rows.values())))
    if len(rows) == 1:  # one design: a row for each method
        header = ["Method", *measures]
        layout = {method: [(design, method) for design in rows] for method in methods}
    else:
        header = ["Design", *[f"{method}: {name}" for method in methods for name in measures]]
        layout = {design.name: [(design, method) for method in methods] for design in rows}
    print_header(f"Table {number}: {title}", f"{replications} replications.", *header)
    for label, pairs in layout.items():
        cells = []
        for design, method in pairs:
            runs = [measure(design, method, index, threads) for index in range(replications)]
            cells += [
                f"{mean_and_error([run[name] for run in runs])} ({published:g})"
                for name, published in zip(measures, rows[design][method], strict=True)
            ]
        print_row(label, *cells)


def grf_error(design, replication, threads, all_columns):
    train, test = design.draw(replication)
    grf = Grf(train, threads)
    arguments = f"num.trees = {TREES}, sample.fraction = {SUBSAMPLE}, ci.group.size = 1"
    grf.fit(f"{arguments}, {Grf.all_columns}" if all_columns else arguments)
    grf.scorer(test.X)()
    return np.mean((grf.r.get("effect") - test.effect) ** 2)


def print_against_grf(numbers, replications, threads, all_columns):
    print_header(
        "GRF against R grf",
        f"Mean squared error times 1,000, on the same rows. {replications} replications.",
        *["Design", "`hterf.GRF`", "R grf", "Ratio"],
    )
    for design in dict.fromkeys(design for number in numbers for design in TABLES[number][2]):
        runs = range(replications)
        own = np.mean([measure(design, "GRF", index, threads)["MSE"] for index in runs])
        peer = np.mean([grf_error(design, index, threads, all_columns) for index in runs])
        print_row(design.name, figure(1_000 * own), figure(1_000 * peer), f"{own / peer:.2f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", type=int, metavar="TABLE", help="2 to 9; default: all")
    parser.add_argument("--replications", type=int, default=60, help="the paper has 60")
    parser.add_argument("--against-grf", action="store_true")
    parser.add_argument("--all-columns", action="store_true", help="at each of R grf's splits")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    numbers = options.tables or list(TABLES)
    if not set(numbers) <= set(TABLES) or options.replications < 2:
        parser.error("choose tables from 2 to 9, and at least 2 replications")
    if options.against_grf:
        print_against_grf(numbers, options.replications, options.threads, options.all_columns)
    else:
        for number in numbers:
            print_table(number, options.replications, options.threads)


if __name__ == "__main__":
    main()
