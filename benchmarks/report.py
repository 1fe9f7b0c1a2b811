"""Timing and Markdown output, shared by the benchmarks."""

import platform
import re
from pathlib import Path
from time import perf_counter

import joblib


def timed(function, *arguments):
    """Wall seconds of one call."""
    start = perf_counter()
    function(*arguments)
    return perf_counter() - start


def best_time(function, seconds):
    """The least wall time of a call, repeated until about `seconds` have been spent."""
    times = [timed(function)]
    deadline = perf_counter() + seconds - times[0]
    while perf_counter() + min(times) < deadline:
        times.append(timed(function))
    return min(times)


def figure(value):
    """Three significant digits, without an exponent."""
    return f"{value:,.0f}" if value >= 999.5 else f"{value:#.3g}".rstrip(".")


def duration(seconds):
    for unit, scale in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= scale:
            return f"{figure(seconds / scale)} {unit}"
    return f"{figure(seconds / 1e-9)} ns"


def times(ratio):
    return f"{figure(ratio)}x"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title, note, *columns):
    print(f"\n### {title}\n\n{note}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return (
        f"{model[1] if model else platform.processor()}, {joblib.cpu_count()} cores, "
        f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    )
