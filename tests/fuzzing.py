"""Feed the loader mutated files whose checksums are valid, and score with any that it accepts.

    python tests/fuzzing.py [SECONDS] [SEED]

That runs under a cap on memory, so on Linux only. test_file_format.py runs a seeded slice.
"""

import faulthandler
import json
import math
import re
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from saved_models import random_ensemble, random_forest, random_model, random_rows

import hterf
from hterf._input.column import Column
from hterf._input.schema import Schema
from hterf._scoring import model
from hterf._scoring.container import CHECKSUM, PREFIX, seal
from hterf._scoring.drift import Profile
from hterf._scoring.file_format import Contents, from_bytes, to_bytes
from hterf._scoring.forest import Cells
from hterf._scoring.outcomes import predict_outcomes
from hterf._scoring.shapley import Background

MEMORY_CAP = 1 << 30
ODD_VALUES = [
    *(0, 1, 2, 3, -1, 127, 128, 255, 2**16, 2**31 - 1, 2**31, 2**32, 2**63, 10**400),
    *(0.5, 2.0, 1e-320, 1e308, math.inf, math.nan, None, True, "", "sum", "slope", "\ud800"),
    *("number", "category", "datetime", [], [0], [[]], [0, 0], {}, {"kind": []}),
]
ODD_BYTES = [
    *(np.array(number, "<f8").tobytes() for number in (0, 5e-324, 1e308, -np.inf, np.nan)),
    *(np.array(number, "<u4").tobytes() for number in (0, 1, 2, 2**31 - 1, 2**31, 2**32 - 1)),
    *(bytes([byte]) for byte in range(10)),
]


def originals():
    """Small files that between them have every part of the format."""
    rng, files = np.random.default_rng(0), []
    narrow = [Column("a", "category", tuple(range(40))), Column("b", "number")]
    narrow += [Column("c", "datetime", zoned=True), Column("d", "category", ("u", "v", "w"))]
    for columns in (narrow, narrow + [Column(f"x{j}", "number") for j in range(130)]):
        schema = Schema(tuple(columns), named=True)
        n_levels = schema.n_levels
        effect, bags = random_ensemble(rng, n_levels[:4], 3, 6), random_forest(rng, n_levels, 8, 3)
        spread = model.Spread(
            0.1, biases=(effect.scaled(0.5), model.Ensemble()), bags=model.Bags(bags, 2, (0, 4))
        )
        moments = random_forest(rng, n_levels, 20, 1)
        moments = moments.with_values(rng.random((len(moments.jump), 5)))
        models = [model.SumModel.of(effect, spread, bound=1.0, degrees_of_freedom=10.0)]
        if columns is narrow:
            models += [model.SumModel.of(effect), model.SlopeModel(moments, 2.0, 2)]
        files += [to_bytes(Contents(fitted, schema, ("no", "yes"))) for fitted in models]
    for doses in (None, np.array([0.0, 1, 3])):
        files.append(to_bytes(whole_contents(rng, narrow, doses)))
    return [*files, (Path(__file__).parent / "data" / "version_1_sharded.hterf").read_bytes()]


def whole_contents(rng, columns, doses):
    """Three arms, or a dose, with all that format 2 adds."""
    columns = [*columns[:3], replace(columns[3], spellings=("u ",), omitted=("number",))]
    schema = Schema(tuple(columns), named=True, needed=(True, False, True, True, True))
    fitted = random_model(rng, schema.n_levels, doses)
    X = random_rows(rng, schema.n_levels, 40)
    backgrounds = tuple(Background.of(term.mean, X, 1) for term in fitted.terms)
    profile, arms = Profile.of(schema, X, np.isnan(X)), ("a", "b", "c") * (doses is None)
    return Contents(fitted, schema, arms, backgrounds, profile, {"notes": {"owner": ["me"]}})


def opened(content):
    """A file's header and arrays, as bytes."""
    header_end = PREFIX.size + PREFIX.unpack_from(content)[2]
    return content[PREFIX.size : header_end], content[header_end : -CHECKSUM.size]


def mutate_bytes(rng, content):
    # Half of the changes fall near the start, where the trees' shapes are.
    start = int(len(content) * rng.random() ** rng.choice([1, 4]))
    size, source = int(rng.geometric(0.3)), rng.integers(len(content) + 1)
    new = [rng.bytes(size), pick(rng, ODD_BYTES), content[source : source + size]][rng.integers(3)]
    action = rng.random()
    if action < 0.2:  # a swap keeps every count, and so gets furthest
        first, second = content[start : start + size], content[start + size : start + 2 * size]
        return content[:start] + second + first + content[start + 2 * size :]
    if action < 0.9:
        return content[:start] + new + content[start + len(new) :]
    return pick(rng, [content[:start] + new, content[:start]]) + content[start + size :]


def mutate_json(rng, value):
    """Change, drop or repeat one entry, at any depth."""
    if not (isinstance(value, (dict, list)) and value and rng.random() < 0.93):
        nudge = type(value) is int and rng.random() < 0.6
        return value + int(rng.integers(-3, 4)) if nudge else pick(rng, ODD_VALUES)
    value = value.copy()
    key = pick(rng, list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value, dict) and "model" in value and rng.random() < 0.4:
        key = "model"
    action = rng.random()
    if action < 0.05:
        del value[key]
    elif action < 0.15 and isinstance(value, list):
        value[key:key] = [value[key]] * pick(rng, [1, 2, 300])
    else:
        value[key] = mutate_json(rng, value[key])
    return value


def pick(rng, options):
    return options[rng.integers(len(options))]


def mutant(rng, content):
    header, arrays = opened(content)
    parsed = json.loads(header)
    for _ in range(rng.geometric(0.6)):
        if rng.random() < 0.6:
            arrays = mutate_bytes(rng, arrays)
        else:
            parsed = mutate_json(rng, parsed)
    header = json.dumps(parsed).encode()
    header = mutate_bytes(rng, header) if rng.random() < 0.1 else header
    return seal(header, arrays, version=PREFIX.unpack_from(content)[1])


def assert_safe(forest, n_levels):
    """A kernel need not crash when it reads out of bounds, so check what it relies on."""
    splits = np.flatnonzero(forest.jump)
    left = splits + forest.jump[splits]
    assert (left > splits).all()
    assert sorted([*forest.roots, *left, *(left + 1)]) == list(range(len(forest.value)))
    assert ((forest.feature >= 0) & (forest.feature < len(n_levels))).all()
    assert (forest.set_start + (n_levels[forest.feature] + 1) // 32 < len(forest.sets))[
        splits
    ].all()
    assert (forest.threshold[forest.jump == 0] == np.inf).all()
    assert not forest.set_start[forest.jump == 0].any()


def exercise(rng, contents):
    fitted, n_levels = contents.model, contents.schema.n_levels

    def safe_trend(trend):
        assert set(trend.columns) <= set(range(len(n_levels))) and trend.n_additive >= 0
        assert (np.diff(trend.starts) >= 2).all() and trend.starts[-1] == len(trend.heights)
        return trend

    def safe_forest(forest):
        assert_safe(forest, n_levels)
        if forest.split_table is not None:  # as a large batch would be scored
            tested = np.zeros((len(cells.X), forest.value.shape[1]))
            forest.split_table.add_leaves(*cells, forest.value, tested, 0, len(tested))
            assert np.array_equal(tested, forest.predict(cells, 1), equal_nan=True)
        return forest

    cells = Cells.of(random_rows(rng, n_levels, 16), n_levels)
    scorer = hterf.Scorer(from_bytes(to_bytes(contents)))
    blank = np.full((2, len(n_levels)), None)
    doses = getattr(getattr(fitted, "outcomes", None), "doses", None)
    with np.errstate(all="ignore"):  # finite values may still overflow in a sum
        model.transformed(fitted, safe_trend, safe_forest)
        model.predict(fitted, cells, 1)
        scorer.predict_one(dict.fromkeys(scorer.feature_names))
        for call in (
            lambda: model.predict_interval(fitted, cells, 0.9, 1),
            lambda: predict_outcomes(fitted, cells, doses, 1),
            lambda: (scorer.shap_values(blank), scorer.expected_value),
            lambda: (repr(scorer.drift(blank)), scorer.unfamiliar(blank)),
            lambda: scorer.metadata,
        ):
            try:
                call()
            except ValueError as error:
                assert re.search("intervals|format 1|no exact SHAP", str(error))


def fuzz(seed):
    """Yield "loaded" or "refused" for each mutant in turn. Any other outcome raises."""
    rng, files = np.random.default_rng(seed), originals()
    while True:
        try:
            contents = from_bytes(mutant(rng, pick(rng, files)))
        except hterf.ModelFileError:
            yield "refused"
        else:
            exercise(rng, contents)
            yield "loaded"


def main(seconds=600, seed=1):
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    faulthandler.enable()
    outcomes, start = Counter(), time.process_time()
    for outcome in fuzz(seed):
        outcomes[outcome] += 1
        if time.process_time() - start > seconds:
            break
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{dict(outcomes)} in {seconds} s of processor time; peak memory {peak} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
