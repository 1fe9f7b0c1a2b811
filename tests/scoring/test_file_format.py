"""Model files: what they hold, what the loader refuses, and that old ones still score the same."""

import json
import os
import stat
import sys
import tracemalloc
from collections import Counter
from contextlib import nullcontext
from itertools import islice

import numpy as np
import pytest
from fuzzing import fuzz, opened, originals
from saved_models import members, random_ensemble, random_forest, random_rows

import hterf
from hterf._input.column import Column
from hterf._input.schema import MAX_LEVELS, Schema
from hterf._scoring.container import Arrays, seal
from hterf._scoring.file_format import Contents, from_bytes, to_bytes
from hterf._scoring.forest import Cells
from hterf._scoring.model import Bags, Ensemble, Spread, SumModel
from hterf._scoring.shapes import read_shapes

FILE = originals()[0]


def schema_of(n_levels):
    kinds = ["category" if count else "number" for count in n_levels]
    levels = [tuple(range(count)) for count in n_levels]
    return Schema(tuple(map(Column, map(str, range(len(kinds))), kinds, levels)), named=True)


@pytest.fixture
def load(tmp_path):
    def load_bytes(content):
        (tmp_path / "model.hterf").write_bytes(content)
        return hterf.load(tmp_path / "model.hterf")

    return load_bytes


def with_header(content, **changes):
    header, arrays = opened(content)
    return seal(json.dumps(json.loads(header) | changes).encode(), arrays)


@pytest.mark.parametrize(
    "n_levels", [[0], [1], [65_000, 30, 31, 0], [0] * 127, [0] * 128, [0] * 33_000], ids=len
)
def test_any_trees_come_back_the_same(n_levels):
    rng, n_levels = np.random.default_rng(0), np.int32(n_levels)
    forest = random_forest(rng, n_levels, n_trees=40, n_splits=20)
    contents = Contents(SumModel.of(Ensemble(forest=forest)), schema_of(n_levels), ())
    loaded = from_bytes(to_bytes(contents)).model.terms[0].mean.forest
    cells = Cells.of(random_rows(rng, n_levels, 30), n_levels)
    np.testing.assert_array_equal(loaded.predict(cells, 1), forest.predict(cells, 1))


def test_curves_and_their_products_come_back_the_same():
    rng, n_levels = np.random.default_rng(0), np.int32([0, 5, 0])
    effect, cells = (
        random_ensemble(rng, n_levels),
        Cells.of(random_rows(rng, n_levels, 50), n_levels),
    )
    loaded = (
        from_bytes(to_bytes(Contents(SumModel.of(effect), schema_of(n_levels), ())))
        .model.terms[0]
        .mean
    )
    np.testing.assert_array_equal(loaded.predict(cells, 1), effect.predict(cells, 1))


def test_every_short_run_of_nodes_is_a_forest_or_is_refused():
    """The ordered forests of binary trees with 9 nodes in all number C(8, 4) = 70."""
    accepted = 0
    for pattern in range(2**9):
        nodes = bytes(pattern >> position & 1 for position in range(9))
        try:
            forest = read_shapes(Arrays(memoryview(nodes + bytes(72))), 9, np.int32([0]))
        except hterf.ModelFileError:
            continue
        accepted += 1
        left = (np.arange(9) + forest.jump)[forest.jump != 0]
        assert (forest.jump >= 0).all()
        assert sorted([*forest.roots, *left, *(left + 1)]) == list(range(9))
    assert accepted == 70


def test_shared_trees_are_stored_once():
    rng, schema = np.random.default_rng(0), schema_of([0, 0])
    effect = random_ensemble(rng, [0, 0], n_trees=100, n_splits=100)
    bags, n_leaves = random_forest(rng, [0, 0], 4, 0), np.sum(effect.forest.jump == 0)
    alone, twice = (
        len(
            to_bytes(
                Contents(
                    SumModel.of(effect, Spread(0, biases=biases, bags=Bags(bags, 2))),
                    schema,
                    (0, 1),
                )
            )
        )
        for biases in ((), (effect.scaled(2),))
    )
    assert alone < 18 * n_leaves + 1000
    assert twice - alone < 8 * n_leaves + 1000


def test_no_rows_or_ids_are_saved(tmp_path):
    X, y, w = members(1000, 0)
    X.index = [f"person {number}" for number in range(1000)]
    households = [f"household {number // 2}" for number in range(1000)]
    forest = hterf.CausalForest(20, control="none", random_state=0)
    forest.fit(X, y, w, groups=households).save(tmp_path / "model.hterf")
    content = (tmp_path / "model.hterf").read_bytes()
    assert b"person" not in content
    assert b"household" not in content
    numbers = [*y, *X["age"], *X["income"].dropna()]
    assert not any(
        np.float64(x).tobytes() in content or repr(float(x)).encode() in content for x in numbers
    )


def test_every_truncation_and_flipped_byte_is_refused():
    for position in range(len(FILE)):
        flipped = FILE[:position] + bytes([FILE[position] ^ 1]) + FILE[position + 1 :]
        for content in (FILE[:position], flipped):
            with pytest.raises(hterf.ModelFileError):
                from_bytes(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an hterf model"),
        (b"\x80\x04\x95 a pickle", "not an hterf model"),
        (FILE[:12], "truncated"),
        (FILE[:-1], "truncated"),
        (FILE + b"\n", "too long"),
        (FILE[:-9] + b"?" + FILE[-8:], "checksum"),
        (FILE[:8] + b"\x03" + FILE[9:], "format 3.*Upgrade"),
        (with_header(FILE, kind="oracle"), "not valid for its kind"),
        (with_header(FILE, treatments=["a", "b", "c"]), "treatments"),
        (with_header(FILE, metadata={"notes": float("inf")}), "plain JSON"),
        (with_header(FILE, shapes=[2**31 - 1]), "past the end"),
        (with_header(FILE, shapes=[0] * 5000), "not valid for its shapes"),
        (with_header(FILE, treatments=["a", "a"]), "treatments"),
        (with_header(FILE, degrees_of_freedom=0), "degrees_of_freedom"),
        (with_header(FILE, schema=None), "named, columns"),
        (seal(b"[" * 100_000, b""), "not JSON"),
        (seal(opened(FILE)[0], opened(FILE)[1] + b"\0"), "does not describe"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_named_error(load, content, message):
    with pytest.raises(hterf.ModelFileError, match=f"model.hterf.*{message}"):
        load(content)


def test_a_large_foreign_file_is_not_read(tmp_path):
    with open(tmp_path / "video", "wb") as file:
        file.truncate(50_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(hterf.ModelFileError):
            hterf.load(tmp_path / "video")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_mutants_with_valid_checksums_are_refused_or_safe():
    outcomes = Counter(islice(fuzz(seed=0), 2000))
    assert min(outcomes["loaded"], outcomes["refused"]) > 200


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(load, tmp_path, monkeypatch, step, failure):
    def fail(*_):
        raise failure

    scorer = load(originals()[1])
    (tmp_path / "model.hterf").write_bytes(FILE)
    with monkeypatch.context() as patch, pytest.raises(type(failure)):
        patch.setattr(os, step, fail)
        scorer.save(tmp_path / "model.hterf")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [FILE]


@pytest.mark.parametrize("refusals", [2, 99])
def test_saving_waits_briefly_for_a_reader(load, tmp_path, monkeypatch, refusals):
    scorer, replace, pauses = load(FILE), os.replace, []

    def busy(draft, target):
        if len(pauses) < refusals:
            raise PermissionError(13, "Access is denied")
        replace(draft, target)

    monkeypatch.setattr(os, "replace", busy)
    monkeypatch.setattr("time.sleep", pauses.append)
    with pytest.raises(PermissionError) if refusals == 99 else nullcontext():
        scorer.save(tmp_path / "new.hterf")
    assert (tmp_path / "new.hterf").exists() == (refusals == 2)
    assert 0 < sum(pauses) < 2


def test_a_model_that_could_not_be_loaded_is_not_saved(tmp_path):
    scorer = hterf.Scorer(Contents(SumModel.of(Ensemble(np.inf)), schema_of([0]), ()))
    with pytest.raises(ValueError, match="Cannot save"):
        scorer.save(tmp_path / "model.hterf")
    assert not list(tmp_path.iterdir())


def test_an_unusable_path_is_named(load, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.+new\.hterf"):
        load(FILE).save(tmp_path / "absent" / "new.hterf")
    with pytest.raises(ValueError, match="folder"):
        load(FILE).save(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and links")
def test_saving_keeps_permissions_and_links(load, tmp_path):
    private, link = tmp_path / "private", tmp_path / "link"
    private.touch(0o600)
    link.symlink_to(private)
    load(FILE).save(link)
    assert link.is_symlink()
    assert private.read_bytes() == FILE
    assert stat.S_IMODE(private.stat().st_mode) == 0o600


def file_of(*columns):
    return to_bytes(Contents(SumModel.of(Ensemble()), Schema(columns, named=True), ()))


def test_columns_of_every_kind_come_back_the_same():
    columns = (
        Column("code", "category", (-1, 0.5, 2**60, "a", "東京")),
        Column("seen", "datetime", zoned=True),
        Column("wait", "duration"),
        Column("age", "number"),
    )
    assert from_bytes(file_of(*columns)).schema == Schema(columns, named=True)


@pytest.mark.parametrize(
    "change",
    [
        {"name": 1},
        {"name": " other"},
        {"kind": "number"},
        {"kind": ["category"]},
        {"zoned": True},
        {"zoned": 0},
        {"levels": "ab"},
        {"levels": ["b", "a"]},
        {"levels": [1, True]},
        {"levels": [None]},
        {"levels": [[1]]},
        {"levels": [float("nan")]},
        {"levels": list(range(MAX_LEVELS + 1))},
        {"surplus": 1},
    ],
)
def test_a_malformed_column_is_refused(load, change):
    content = file_of(Column("v", "category", ("a",)), Column("other", "number"))
    schema = json.loads(opened(content)[0])["schema"]
    schema["columns"][0].update(change)
    with pytest.raises(hterf.ModelFileError, match=r"column|zone"):
        load(with_header(content, schema=schema))


@pytest.mark.parametrize(
    "schema", [None, [], {}, {"named": True, "columns": []}, {"named": True, "columns": [3]}]
)
def test_a_malformed_schema_is_refused(load, schema):
    with pytest.raises(hterf.ModelFileError, match=r"schema|fields"):
        load(with_header(FILE, schema=schema))
