"""Time, peak memory, file size and error of one default fit on many rows.

    python benchmarks/scale.py ROWS COLUMNS

Run it in a process of its own for each size, since the peak is the process's. Linux only.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hterf
from hterf.datasets import make_steps


def main(n_rows, n_columns):
    data = make_steps(n_rows, n_columns, confounded=True, random_state=0)
    test = make_steps(10_000, n_columns, confounded=True, random_state=1)
    forest = hterf.CausalForest(random_state=0)
    start = time.perf_counter()
    forest.fit(data.X, data.y, treatment=data.treatment)
    seconds = time.perf_counter() - start
    error = np.mean((forest.predict(test.X) - test.effect) ** 2)
    with tempfile.TemporaryDirectory() as folder:
        forest.save(Path(folder, "model.hterf"))
        size = Path(folder, "model.hterf").stat().st_size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"| {n_rows:,} x {n_columns} | {seconds:.1f} s | {peak / 1e9:.2f} GB "
        f"| {size / 1e6:.1f} MB | {error:.2g} |"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
