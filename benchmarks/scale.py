"""The default fit on many rows beside an R-learner on LightGBM: time, memory, scoring and error.

    python benchmarks/scale.py ROWS COLUMNS [DESIGN ...] [--alone] [--threads N]

Each fit has a process of its own, whose peak memory includes the data. Linux only. Needs the
`benchmark` extra, and an otherwise idle machine.
"""

import argparse
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from formulas import DESIGNS
from peers import Hterf, RLearner
from report import best_time, duration, hardware, print_header, print_row, timed, times

SCORED_ROWS, TEST_ROWS = 200_000, 20_000


class Result(NamedTuple):
    fit: float
    scoring: float
    error: float
    peak: float
    coverage: float


def measure(wrapper, name, n_rows, n_columns, threads):
    design = DESIGNS[name]
    warnings.filterwarnings("ignore", module="sklearn|econml")  # EconML's deprecated calls
    wrapper(design(500, n_columns), threads).fit_default()  # so that no import is timed
    library = wrapper(design(n_rows, n_columns), threads)
    fit = timed(library.fit_default)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    scoring = best_time(library.scorer(design(SCORED_ROWS, n_columns, seed=1).X), 0.5)
    test, coverage = design(TEST_ROWS, n_columns, seed=2), np.nan
    error = np.mean((library.scorer(test.X)() - test.effect) ** 2)
    if wrapper is Hterf:
        lower, upper = library.model.predict_interval(test.X).T
        coverage = np.mean((lower <= test.effect) & (test.effect <= upper))
    return Result(fit, scoring, error, peak, coverage)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", type=int)
    parser.add_argument("columns", type=int)
    parser.add_argument("designs", nargs="*", choices=DESIGNS, help="default: all")
    parser.add_argument("--alone", action="store_true", help="run hterf and no peer")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    wrappers = [Hterf] if options.alone else [Hterf, RLearner]
    size = options.rows, options.columns, options.threads
    print(f"{hardware()}.", ", ".join(f"{each.name} {each.version()}" for each in wrappers))
    print_header(
        f"{options.rows:,} x {options.columns}",
        f"{options.threads} threads. Cells give {' / '.join(each.name for each in wrappers)}.",
        *["Design", "Fit", f"Scoring {SCORED_ROWS:,} rows", "Mean squared error", "Peak GB"],
        "95% intervals cover",
    )
    gains = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in options.designs or DESIGNS:
            results = [pool.submit(measure, each, name, *size).result() for each in wrappers]
            shown = duration, duration, "{:.2g}".format, lambda peak: f"{peak / 1e9:.2f}"
            cells = [" / ".join(map(show, values)) for show, values in zip(shown, zip(*results))]
            print_row(name, *cells, f"{results[0].coverage:.0%}")
            gains.append(np.divide(results[-1], results[0])[:4])
    if not options.alone:
        for label, summarise in ("Worst gain", min), ("Geometric mean", geometric_mean):
            print_row(label, *(times(summarise(column)) for column in zip(*gains)), "")


if __name__ == "__main__":
    main()
