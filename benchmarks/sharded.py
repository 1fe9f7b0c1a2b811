"""Compare a sharded fit with one fit on the same rows, and print a Markdown table.

    python benchmarks/sharded.py [DESIGN ...] [--rows N] [--shards K ...] [--threads N]

Needs the `dask` extra. The shards are fitted one after another, which changes no result.
"""

import argparse

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from report import figure, print_header, print_row

import hterf
from hterf import datasets

DESIGNS = {
    "steps": lambda n, seed: datasets.make_steps(n, 10, confounded=True, random_state=seed),
    "customers": lambda n, seed: datasets.make_customers(n, confounded=True, random_state=seed),
    "ishigami": lambda n, seed: datasets.make_ishigami(n, noise=1.0, random_state=seed),
}
TEST_ROWS = 20_000


def judge(model, test):
    """The root mean squared error of the effects, and how often their 95% intervals cover."""
    lower, upper = model.predict_interval(test.X).T
    error = np.sqrt(np.mean((model.predict(test.X) - test.effect) ** 2))
    return error, np.mean((lower <= test.effect) & (test.effect <= upper))


def compare(name, n_rows, shard_counts, threads):
    train, test = DESIGNS[name](n_rows, 0), DESIGNS[name](TEST_ROWS, 1)
    forest = hterf.CausalForest(n_jobs=threads, random_state=0)
    data = dd.from_pandas(pd.DataFrame(train.X).assign(y=train.y, w=train.treatment), 16)
    for n_shards in [1, *shard_counts]:
        if n_shards == 1:
            fitted = model = forest.fit(train.X, train.y, train.treatment)
        else:
            fitted = hterf.dask.fit(forest, data, y="y", treatment="w", n_shards=n_shards)
            model = fitted.scorer
        error, coverage = judge(model, test)
        if n_shards == 1:
            reference = error
        average = fitted.average_effect()
        miss = f"{average.estimate - train.effect.mean():+.4f} ± {average.std_error:.4f}"
        print_row(
            name, n_shards, figure(error), f"{error / reference:.2f}", f"{coverage:.2f}", miss
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("designs", nargs="*", default=list(DESIGNS), help=", ".join(DESIGNS))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--shards", type=int, nargs="+", default=[4])
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    print_header(
        "Sharded fits",
        f"{arguments.rows:,} rows, one replication, judged on {TEST_ROWS:,} new rows.",
        *("Design", "Shards", "RMSE", "To one fit", "Coverage", "Error of the average"),
    )
    with dask.config.set(scheduler="synchronous"):
        for name in arguments.designs:
            compare(name, arguments.rows, arguments.shards, arguments.threads)


if __name__ == "__main__":
    main()
