"""Time hterf beside R grf, ydf and EconML, and print Markdown tables.

    python benchmarks/speed.py [SECTION ...] [--alone | --peer NAME] [--effort X] [--shrink X]

Needs the `benchmark` extra, an `Rscript` on PATH that has grf, and an otherwise idle machine.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import shapes
from formulas import DESIGNS
from peers import PEERS, EconML, Grf, Hterf, Ydf
from report import best_time, duration, hardware, print_header, print_row, timed, times
from threadpoolctl import threadpool_limits

import hterf

FOREST_SIZE = 500
SIZES = [(10_000, 10, 2), (100_000, 20, 5), (1_000_000, 20, 25)]  # rows, columns, seconds each


@dataclass(frozen=True)
class Settings:
    peers: list
    threads: int
    effort: float
    shrink: float

    def rows(self, n_rows):
        return min(n_rows, max(2_000, round(n_rows / self.shrink)))


def time_per_tree(library, n_rows, seconds):
    """Return the seconds per tree in a forest of FOREST_SIZE, and how many trees were timed.

    A library's one-off set-up (checks, copies, sorting) is the time of a fit whose trees cannot
    split. It is spread over FOREST_SIZE trees, however many there was time to grow.
    """
    trees = library.threads
    setup = best_time(lambda: library.fit_equal(trees, n_rows), seconds / 10)
    elapsed = timed(library.fit_equal, trees)
    while trees < FOREST_SIZE and elapsed - setup < seconds / 2:
        growth = min(round(seconds / max(elapsed - setup, seconds / 30)), FOREST_SIZE)
        trees = min(trees * growth, FOREST_SIZE)
        elapsed = timed(library.fit_equal, trees)
    if elapsed < seconds / 2:
        elapsed = best_time(lambda: library.fit_equal(trees), seconds)
    return (elapsed - setup) / trees + setup / FOREST_SIZE, trees


def names(libraries):
    return [library.name for library in libraries]


def gain(own, *peers):
    return times(min(peers) / own) if peers else ""


def equal_work_table(title, cases, settings):
    libraries = [Hterf, *settings.peers]
    print_header(
        title,
        f"One thread. Time per tree in a forest of {FOREST_SIZE}; in brackets, the mean leaves "
        "per tree and the number of trees timed.",
        "Data",
        *names(libraries),
        "Fastest peer / hterf",
    )
    for label, make, n_rows, n_columns, seconds in cases:
        n_rows = settings.rows(n_rows)
        data = make(n_rows, n_columns)
        results, cells = [], []
        for wrapper in libraries:
            library = wrapper(data, threads=1)
            per_tree, trees = time_per_tree(library, n_rows, seconds * settings.effort)
            results.append(per_tree)
            cells.append(f"{duration(per_tree)} ({library.leaves():,.0f}; {trees})")
        print_row(f"{n_rows:,} x {n_columns:,}{label}", *cells, gain(*results))


def equal(settings):
    """Fitting on equal work, at three sizes."""
    equal_work_table("Equal work", [("", shapes.plain, *size) for size in SIZES], settings)


def other_shapes(settings):
    """Fitting on equal work, on awkward shapes."""
    cases = [
        ("", shapes.plain, 300, 10, 0.5),
        ("", shapes.plain, 5_000, 1_000, 4),
        (", binary columns", shapes.binary_columns, 30_000, 20, 1.5),
        (", half with 200 levels", shapes.many_levels, 30_000, 20, 1.5),
        (", 2% treated", shapes.rare_treatment, 30_000, 20, 1.5),
        (", sorted rows", shapes.sorted_rows, 30_000, 20, 1.5),
        (", Cauchy noise", shapes.heavy_tails, 30_000, 20, 2.5),
    ]
    equal_work_table("Equal work on other shapes", cases, settings)


def designs(settings):
    """Whole fits on several designs: small ones on equal work, and large defaults."""
    makers, libraries = {"steps": shapes.plain} | DESIGNS, [Hterf, *settings.peers]

    def small(wrapper, make):
        library = wrapper(make(5_000, 10), threads=1)
        library.fit_equal(1)  # so that no import is timed
        return best_time(lambda: library.fit_equal(40), settings.effort)

    def default(wrapper, make):
        data = make(settings.rows(100_000), 20)
        if wrapper is Hterf:
            return timed(Hterf(data, settings.threads).fit_default)
        return scaled_default(wrapper, data, settings)[0]

    for measure, title, note in [
        (small, "Equal work, whole fits", "One thread, 5,000 x 10 and 40 trees, set-up included."),
        (
            default,
            "Default fits by design",
            f"{settings.threads} threads, {settings.rows(100_000):,} x 20. A peer's time is "
            "scaled linearly from a part of its fit.",
        ),
    ]:
        print_header(title, note, "Design", *names(libraries), "Fastest peer / hterf")
        results = []
        for name, make in makers.items():
            results.append([measure(wrapper, make) for wrapper in libraries])
            print_row(name, *map(duration, results[-1]), gain(*results[-1]))
        worst = min(results, key=lambda row: min(row[1:], default=0) / row[0])
        print_row("Worst", *[""] * len(libraries), gain(*worst))


def threads(settings):
    """hterf on several threads against one."""
    print_header(
        "Threads",
        "Whole fits on equal work, set-up included: the best of three, taken in turns.",
        *["Data", "Trees", "1 thread", f"{settings.threads} threads", "Speed-up"],
    )
    for (n_rows, n_columns, _), trees in zip(SIZES, (FOREST_SIZE, 200, 40)):
        data = shapes.plain(settings.rows(n_rows), n_columns)
        libraries = [Hterf(data, count) for count in (1, settings.threads)]
        turns = [[timed(each.fit_equal, trees) for each in libraries] for _ in range(3)]
        one, many = np.min(turns, axis=0)
        size = f"{len(data.y):,} x {n_columns}"
        print_row(size, trees, duration(one), duration(many), times(one / many))


def scaled_default(wrapper, data, settings):
    """Estimate a default fit that would take many minutes from a part of it."""
    if wrapper is EconML:  # Its time goes into choosing centering models, not into its trees.
        part = slice(len(data.y) // 10)
        tenth = replace(data, X=data.X[part], y=data.y[part], treatment=data.treatment[part])
        return 10 * timed(wrapper(tenth, settings.threads).fit_default), "a tenth of the rows"
    # Below 200 trees, grf's centering forests stop shrinking in proportion.
    trees = {Grf: 200, Ydf: 2 * math.ceil(50 * min(settings.effort, 1))}[wrapper]
    seconds = timed(wrapper(data, settings.threads).fit_default, trees)
    return seconds * wrapper.default_trees / trees, f"{trees} trees"


def defaults(settings):
    """Each library's default fit, centering included."""
    print_header(
        "Default fits",
        f"{settings.threads} threads, centering included. In brackets, the peer's time over "
        'hterf\'s. A time marked "from" was scaled linearly from that part of the fit.',
        "Data",
        *names([Hterf, *settings.peers]),
    )
    cases = [("", shapes.plain, *size) for size in SIZES[:2]]
    cases.append((", 0/1 outcome", shapes.two_valued_outcome, *SIZES[0]))
    for label, make, n_rows, n_columns, seconds in cases:
        data = make(settings.rows(n_rows), n_columns)
        own = best_time(Hterf(data, settings.threads).fit_default, 2 * seconds * settings.effort)
        cells = []
        for wrapper in settings.peers:
            if n_rows > 10_000 and settings.effort < 10:
                elapsed, part = scaled_default(wrapper, data, settings)
                cells.append(f"{duration(elapsed)} from {part} ({times(elapsed / own)})")
            else:
                elapsed = timed(wrapper(data, settings.threads).fit_default)
                cells.append(f"{duration(elapsed)} ({times(elapsed / own)})")
        print_row(f"{len(data.y):,} x {n_columns}{label}", duration(own), *cells)


def columns(settings):
    """The default fit as the columns grow."""
    n_rows = settings.rows(5_000)
    print_header(
        "Many columns",
        f"A default `CausalForest` on {n_rows:,} rows and {settings.threads} threads.",
        *["Columns", "Fit", "Mean squared error"],
    )
    for n_columns in (10, 100, 1_000):
        library = Hterf(shapes.plain(n_rows, n_columns), settings.threads)
        elapsed = best_time(library.fit_default, 4 * settings.effort)
        fresh = hterf.datasets.make_steps(2_000, n_columns, random_state=1)
        error = np.mean((library.model.predict(fresh.X) - fresh.effect) ** 2)
        print_row(f"{n_columns:,}", duration(elapsed), f"{error:.2g}")


def scoring(settings):
    """Batch and one-row scoring on forests of the same size, and a cold start."""
    trees, data = 100, shapes.plain(settings.rows(10_000), 10)
    batch = np.random.default_rng(1).random((settings.rows(100_000), 10))
    libraries = [wrapper(data, threads=1) for wrapper in [Hterf, *settings.peers]]
    for library in libraries:
        library.fit_equal(trees)
    print_header(
        "Scoring",
        f"One thread, {trees} trees grown on equal work at {len(data.y):,} x 10.",
        "",
        *names(libraries),
        "Fastest peer / hterf",
    )
    print_row("Leaves per tree", *[f"{library.leaves():.0f}" for library in libraries], "")
    for label, X, divisor in [
        (f"{len(batch):,} rows, per row and tree", batch, len(batch) * trees),
        ("One row", batch[:1], 1),
    ]:
        results = [best_time(each.scorer(X), 2 * settings.effort) / divisor for each in libraries]
        print_row(label, *map(duration, results), gain(*results))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.hterf")
        libraries[0].model.save(path)
        row = {f"x{index}": value for index, value in enumerate(batch[0].tolist())}
        scorer = hterf.load(path)
        own = best_time(lambda: scorer.predict_one(row), settings.effort)
        peers = results[1:]
        print_row(
            "One row, by `predict_one`", duration(own), *map(duration, peers), gain(own, *peers)
        )

        libraries[0].fit_default()
        libraries[0].model.save(path)
        floor, cold = (
            fresh_process(code, 2 * settings.effort)
            for code in [
                "import numpy",
                f"import hterf; hterf.load({str(path)!r}).predict_one({row})",
            ]
        )
    print_header(
        "Cold start",
        f"A fresh process; the model is a default `CausalForest` of {len(data.y):,} x 10.",
        *["`import numpy`", "Import, load and first score", "Ratio"],
    )
    print_row(duration(floor), duration(cold), times(cold / floor))


def fresh_process(code, seconds):
    return best_time(lambda: subprocess.run([sys.executable, "-c", code], check=True), seconds)


def frames(settings):
    """A frame with categories and missing values against a numeric array."""
    n_rows = settings.rows(50_000)
    print_header(
        "Mixed frames",
        f"{n_rows:,} x 20, {settings.threads} threads. A quarter of the frame's columns are "
        "categories of 12 levels, and a tenth of its values are missing.",
        *["Call", "Numeric array", "Mixed pandas frame", "Ratio"],
    )
    results = {}
    for make in (shapes.plain, shapes.mixed_frame):
        library = Hterf(make(n_rows, 20), settings.threads)
        score = library.scorer(library.data.X)
        results[make] = {
            label: best_time(call, 2 * settings.effort)
            for label, call in [
                ("`HTERF.fit`, equal work, 100 trees", lambda: library.fit_equal(100)),  # noqa: B023
                ("`HTERF.predict`", score),
                ("`CausalForest.fit`", library.fit_default),
                ("`CausalForest.predict`", score),
            ]
        }
    for label, array, frame in pd.DataFrame(results).itertuples():
        print_row(label, duration(array), duration(frame), times(frame / array))


SECTIONS = {
    "equal": equal,
    "designs": designs,
    "threads": threads,
    "shapes": other_shapes,
    "defaults": defaults,
    "columns": columns,
    "scoring": scoring,
    "frames": frames,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:9} {run.__doc__}" for name, run in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all")
    parser.add_argument("--alone", action="store_true", help="time hterf and no peer")
    parser.add_argument("--peer", choices=names(PEERS), help="time this peer and no other")
    parser.add_argument("--threads", type=int, default=2, help="where a table does not say one")
    parser.add_argument(
        "--effort",
        type=float,
        default=1,
        help="multiplies the time spent on each figure; from 10, no default fit is scaled",
    )
    parser.add_argument("--shrink", type=float, default=1, help="divides the rows, for a trial run")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown sections {sorted(unknown)}; choose from {list(SECTIONS)}")

    peers = [] if options.alone else [each for each in PEERS if options.peer in (None, each.name)]
    settings = Settings(peers, options.threads, options.effort, options.shrink)
    warnings.filterwarnings("ignore", module="sklearn|econml")  # EconML's deprecated calls
    print(f"{hardware()}.", ", ".join(f"{each.name} {each.version()}" for each in [Hterf, *peers]))
    with threadpool_limits(options.threads):
        for name in options.sections or SECTIONS:
            seconds = timed(SECTIONS[name], settings)
            print(f"[{name}: {seconds:.0f} s]", file=sys.stderr)


if __name__ == "__main__":
    main()
