"""Encoding: every container, and every route through the code, gives the same numbers."""

import collections
import datetime as dt
import decimal
import json
import pickle

import narwhals
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from hterf._input.column import Column
from hterf._input.sample import regression_sample
from hterf._input.schema import Schema

EPOCH = dt.datetime(1970, 1, 1)
CITIES = ("Lyon", "Nice", "Oslo", "Åre")
# Short, medium and long tables take different routes.
SIZES = [12, 150, 4500]


def learn(X):
    return regression_sample(X, np.zeros(len(X))).schema


def records(n):
    """Columns of every kind as Python lists, a fifth of the values missing."""
    rng = np.random.default_rng(n)
    ticks = rng.integers(-(10**15), 2 * 10**15, n).tolist()
    columns = {
        "real": rng.normal(size=n).tolist(),
        "count": rng.integers(-5, 99, n).tolist(),
        "flag": (rng.random(n) < 0.5).tolist(),
        "city": [CITIES[row % 4] for row in range(n)],
        "naive": [EPOCH + dt.timedelta(microseconds=tick) for tick in ticks],
        "zoned": [EPOCH.replace(tzinfo=dt.UTC) + dt.timedelta(microseconds=t) for t in ticks],
        "day": [dt.date(1965, 1, 1) + dt.timedelta(days=tick % 9000) for tick in ticks],
        "wait": [dt.timedelta(microseconds=tick // 1000) for tick in ticks],
    }
    return {
        name: [None if (row + shift) % 5 == 4 else value for row, value in enumerate(values)]
        for shift, (name, values) in enumerate(columns.items())
    }


def reference(value):
    if value is None:
        return np.nan
    if isinstance(value, str):
        return CITIES.index(value)
    if isinstance(value, dt.date):
        value = dt.datetime.fromisoformat(value.isoformat()).replace(tzinfo=None) - EPOCH
    if isinstance(value, dt.timedelta):
        return value // dt.timedelta(seconds=1) + value.microseconds / 1e6
    return float(value)


def chunked(data):
    table = pa.table(data)
    parts = [table[:5], table[5:]]
    return pa.concat_tables(
        part.set_column(3, "city", part["city"].dictionary_encode()) for part in parts
    )


CONTAINERS = {
    "pandas": pd.DataFrame,
    "pandas object": lambda data: pd.DataFrame(data, dtype=object),
    "pandas nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "pandas arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas category": lambda data: pd.DataFrame(data).astype(
        {"city": pd.CategoricalDtype([*map(str, range(300)), *CITIES[::-1]], ordered=True)}
    ),
    "pandas other units": lambda data: pd.DataFrame(data).astype(
        {
            "naive": "datetime64[ns]",
            "zoned": "datetime64[ns, Asia/Tokyo]",
            "day": "datetime64[s]",
            "wait": "timedelta64[ns]",
        }
    ),
    "polars": pl.DataFrame,
    "polars categorical": lambda data: pl.DataFrame(data).cast({"city": pl.Categorical}),
    "polars enum": lambda data: pl.DataFrame(data).cast(
        {"city": pl.Enum(["unused", *CITIES[::-1]]), "count": pl.Int128}
    ),
    "polars other zone": lambda data: pl.DataFrame(data).with_columns(
        pl.col("zoned").dt.convert_time_zone("America/Lima").dt.cast_time_unit("ns")
    ),
    "arrow": pa.table,
    "arrow with index": lambda data: pa.Table.from_pandas(pd.DataFrame(data), preserve_index=True),
    "arrow batch": pa.record_batch,
    "arrow views": lambda data: pa.table(pl.DataFrame(data)),
    "arrow dictionary chunks": chunked,
    "lists": lambda data: list(zip(*data.values())),
    "object array": lambda data: np.array(list(zip(*data.values())), dtype=object),
}


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_matches_a_slow_reference(container, n):
    data = records(n)
    expected = np.array([list(map(reference, column)) for column in data.values()]).T
    X = CONTAINERS[container](data)
    sample = regression_sample(X, np.zeros(n))
    assert_array_equal(sample.X, expected)
    assert [column.levels for column in sample.schema.columns if column.levels] == [CITIES]

    schema = learn(pd.DataFrame(data))
    encoded = schema.encode(X)
    assert_array_equal(encoded, expected)
    assert encoded.flags.c_contiguous and encoded.dtype == np.float64
    assert_array_equal(schema.encode(X[3:4]), expected[3:4])
    if container != "lists":
        assert schema.encode(X[:0]).shape == (0, len(data))


def test_one_row_matches_the_batch_from_objects_and_from_json():
    frame = pd.DataFrame(records(60))
    frame["naive"] = frame["naive"].astype("datetime64[ns]") + pd.Timedelta(nanoseconds=700)
    schema = learn(frame)
    for row, expected in zip(frame.to_dict("records"), schema.encode(frame)):
        assert_array_equal(schema.encode_one(row), [expected])
    assert_array_equal(schema.encode_one(frame.iloc[7]), schema.encode(frame[7:8]))

    frame = pd.DataFrame(records(60)).assign(wait=lambda frame: frame["wait"].abs())
    text = frame.to_json(orient="records", date_format="iso", date_unit="us", double_precision=15)
    rows = np.vstack([schema.encode_one(row) for row in json.loads(text)])
    assert_array_equal(rows[:, 1:], schema.encode(frame)[:, 1:])


@pytest.mark.parametrize(
    ("text", "seconds"), [("P1W", 604_800), ("PT1M30.5S", 90.5), ("-P1DT0.25S", -86_400.25)]
)
def test_iso_durations(text, seconds):
    assert Schema((Column("wait", "duration"),), True).encode_one({"wait": text}) == seconds


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("real", "12"),
        ("real", [1.0]),
        ("real", 1j),
        ("city", 3),
        ("city", {"name": "Lyon"}),
        ("naive", "01/02/2024"),
        ("naive", 1_700_000_000),
        ("naive", "2024-01-02T03:04:05Z"),
        ("zoned", "2024-01-02T03:04:05"),
        ("wait", 5),
        ("wait", "P1M"),
        ("wait", "PT"),
    ],
)
def test_an_unusable_field_is_named_with_its_value(field, value):
    data = records(20)
    row = dict.fromkeys(data) | {field: value}
    with pytest.raises(ValueError, match=f"'{field}'") as error:
        learn(pd.DataFrame(data)).encode_one(row)
    assert str(value)[:10] in str(error.value)


def test_an_absent_field_is_named():
    schema = learn(pd.DataFrame({"age": [1.0, 2.0], 7: [3.0, 4.0]}))
    assert_array_equal(schema.encode_one({7: 1, " age": 2, "other": []}), [[2, 1]])
    for row in ({"Age": 1, "7": 1}, collections.defaultdict(float, {"Age": 1, "7": 1})):
        with pytest.raises(ValueError, match=r"lacks the field 'age'.*'Age'"):
            schema.encode_one(row)
    with pytest.raises(TypeError, match="dict"):
        schema.encode_one([1.0, 2.0])


def test_a_clean_array_is_not_copied_to_score_but_is_to_train():
    X = np.random.default_rng(0).normal(size=(9, 3))
    sample = regression_sample(X, X[:, 0])
    assert sample.schema.encode(X) is X
    assert not np.shares_memory(sample.X, X) and not np.shares_memory(sample.y, X)


@pytest.mark.parametrize("n", SIZES)
def test_special_arrays(n):
    X = np.random.default_rng(0).integers(9, size=(n, 3))
    hidden = np.where(X == 4, np.nan, X)
    schema = learn(X)
    assert_array_equal(schema.encode(np.ma.masked_equal(X, 4)), hidden)
    assert_array_equal(schema.encode(X.astype(">f4")), X)
    assert_array_equal(schema.encode(pd.DataFrame(hidden).astype("Sparse[float]")), hidden)
    assert_array_equal(schema.encode([list(map(decimal.Decimal, row)) for row in X.tolist()]), X)

    letters = np.array(list("abcdefghi"))[X]
    for dtype in ("U", "S", np.dtypes.StringDType()):
        codes = regression_sample(letters.astype(dtype), np.zeros(n)).X
        assert_array_equal(codes[:, 0], np.unique(X[:, 0], return_inverse=True)[1])

    structured = np.rec.fromarrays([X[:, 0], letters[:, 1]], names="size,grade")
    assert learn(structured) == learn(pd.DataFrame(structured))


@pytest.mark.parametrize("n", SIZES)
def test_wide_frames_keep_their_columns_apart(n):
    X = np.random.default_rng(0).integers(2, size=(n, 150)).astype(float)
    X[:2] = [[0], [1]]
    frame = pd.DataFrame(X).astype(dict.fromkeys(range(0, 150, 2), "category"))
    assert_array_equal(learn(frame).encode(frame.iloc[:, ::-1]), X)


def test_names_are_matched_when_both_sides_have_them():
    X = np.arange(12.0).reshape(4, 3)
    frame = pd.DataFrame(X, columns=["a", " b ", ("c", 1)])
    named, unnamed = learn(frame), learn(X)
    assert named.names == ["a", " b ", "('c', 1)"]
    extra = pd.DataFrame([[[1], {}]] * 4, columns=["z", "z"])
    shuffled = pd.concat([extra, frame.rename(columns={" b ": "b"}).iloc[:, ::-1]], axis=1)
    assert_array_equal(named.encode(shuffled), X)
    assert_array_equal(named.encode(X), X)
    assert_array_equal(unnamed.encode(frame), X)
    assert_array_equal(unnamed.encode(pd.DataFrame(X)[[2, 0, 1]]), X)
    assert_array_equal(unnamed.encode(pd.DataFrame(X).add_prefix("x").iloc[:, ::-1]), X)


def encode_column(trained, given):
    return learn(pd.DataFrame({"v": trained})).encode(pd.DataFrame({"v": given}))[:, 0]


ZIPS = pd.Categorical([75001, 13002, 69003])
NAIVE = pd.to_datetime(["2024-01-01", "2024-06-01"])
ZONED = NAIVE.tz_localize("Europe/Paris")


@pytest.mark.parametrize("repeats", [1, 150])
@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        (ZIPS, [69003, 1], [1, np.nan]),
        (ZIPS, [75001.0, np.nan], [2, np.nan]),
        (pd.Categorical([0.5, 2.0]), [2, 3], [1, np.nan]),
        (pd.Categorical([True, False]), [1, 0], [1, 0]),
        (pd.Categorical([1, "a"]), ["a", 1, 2, "b"], [1, 0, np.nan, np.nan]),
        (pd.cut([1, 9], [0, 5, 10]), pd.cut([7, 20], [5, 10, 30]), [1, np.nan]),
        ([0.5, 1.5], ZIPS, [75001, 13002, 69003]),
        ([0, 1], [True, None], [1, np.nan]),
        ([True, False], [0, 1], [0, 1]),
        (["a", "b "], [" a", "b", "B", " ", "c"], [0, 1, 1, np.nan, np.nan]),
        (["ab", "AB"], ["AB", "ab", "Ab"], [0, 1, np.nan]),
        (["a", "b"], [np.nan], [np.nan]),
        ([1.0, 2.0], [None], [np.nan]),
        ([1.0, 2.0], [pd.NaT], [np.nan]),
        (ZONED, [np.nan], [np.nan]),
        (ZONED, [pd.NaT], [np.nan]),
        (NAIVE, ["1970-01-02", ""], [86_400, np.nan]),
        ([None, None], ["a"], [np.nan]),
        ([None, None], [1.5], [np.nan]),
    ],
)
def test_a_column_may_change_its_dtype(trained, given, expected, repeats):
    given = pd.Series(given).repeat(repeats)
    assert_array_equal(encode_column(trained, given), np.repeat(expected, repeats))


@pytest.mark.parametrize(
    ("trained", "given", "cause"),
    [
        (ZIPS, ["75001"], "75001"),
        (pd.Categorical(["75001", "13002"]), [75001], "75001"),
        (pd.Categorical([2**60, 2**60 + 1]), [2.0**60], "too large"),
        (["yes", "no"], [True], "True"),
        (["a", "b"], NAIVE, "dates"),
        ([1.0, 2.0], ["1,5"], "1,5"),
        ([1.0, 2.0], NAIVE, "dates"),
        (NAIVE, [1.7e9], "1700000000"),
        (NAIVE, ZONED, "time zone"),
        (ZONED, NAIVE, "time zone"),
        (NAIVE, NAIVE - NAIVE[0], "durations"),
    ],
)
def test_a_column_may_not_change_its_meaning(trained, given, cause):
    with pytest.raises(ValueError, match=f"'v'.*{cause}"):
        encode_column(trained, given)


def test_large_integer_levels_stay_exact_beside_missing_values():
    ids = [2**60, 2**60 + 1, None]
    schema = learn(pd.DataFrame({"v": pd.Categorical(ids[:2])}))
    for X in (
        pd.DataFrame({"v": ids}, dtype="Int64"),
        pl.DataFrame({"v": ids}),
        pa.table([ids], "v"),
    ):
        assert_array_equal(schema.encode(X)[:, 0], [0, 1, np.nan])


@pytest.mark.parametrize(
    ("level", "respelled", "different"),
    [
        ("Orléans", "Orle\N{COMBINING ACUTE ACCENT}ans", "Orleans"),
        ("New York", "new\N{NO-BREAK SPACE}york", "NewYork"),
        ("7", "7.0", "07"),
        ("1.1", " 1.1", "1.10"),
        (0.1, np.float32(0.1), 0.1001),
        (pd.Timestamp("2024-02-01"), "2024-02-01", "2024-02-01T09:00"),
        ("2024-02-01", dt.datetime(2024, 2, 1), "2024-02-31"),
        (pd.Timestamp("2024-02-01", tz="UTC"), "2024-02-01T01:00+01:00", "2024-02-01"),
    ],
)
def test_a_level_is_known_however_a_program_respells_it(level, respelled, different):
    schema = learn(pd.DataFrame({"v": pd.Categorical([level] * 2)}))
    assert schema.encode_one({"v": respelled}) == 0
    assert np.isnan(schema.encode_one({"v": different}))


def test_levels_that_differ_only_in_spelling_stay_apart():
    schema = Schema((Column("v", "category", (1, "7", "7.0", "NICE", "Nice")),), True)
    new = pd.DataFrame({"v": ["1", "7", "7.0", "Nice", "nice"]})
    assert_array_equal(schema.encode(new)[:, 0], [0, 1, 2, 4, np.nan])


def test_a_list_of_series_is_not_read_by_position():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    with pytest.raises(TypeError, match="DataFrame"):
        learn(frame).encode([frame.iloc[0][::-1]])


def test_a_schema_is_pickled_without_its_caches():
    frame = pd.DataFrame(records(30)).assign(code=pd.Categorical([0.5, 2, "a", np.inf, -1] * 6))
    schema = learn(frame)
    fresh = pickle.dumps(Schema(schema.columns, schema.named))
    schema.encode_one(frame.iloc[0])
    assert pickle.dumps(schema) == fresh
    assert pickle.loads(fresh) == schema


def test_unicode_spellings_are_one_level():
    wide = "\N{FULLWIDTH LATIN CAPITAL LETTER A}"
    cities = ["Orl\xe9ans", "Orle\u0301ans", "orl\xe9ans", "A", wide, "m\N{SUPERSCRIPT TWO}"]
    sample = regression_sample(pd.DataFrame({"city": cities * 5}), np.zeros(30))
    assert sample.schema.columns[0].levels == ("A", cities[0], cities[5], cities[2])
    assert sample.X[:6, 0].tolist() == [1, 1, 3, 0, 0, 2]
    assert sample.schema.encode_one({"city": cities[1]}) == 1


def test_spellings_that_an_older_model_kept_apart_stay_apart():
    column = Column("city", "category", ("Orle\u0301ans", "Orl\xe9ans"))
    assert list(map(column.converter, column.levels)) == [0, 1]


@pytest.mark.parametrize("nulls", ["mask", "encode"])
def test_arrow_chunks_may_each_have_a_dictionary(nulls):
    chunks = [[None, *(f"{side}{row % 100}" for row in range(200))] for side in "ab"]
    encoded = [pa.array(chunk).dictionary_encode(nulls) for chunk in chunks]
    narrow = [array.cast(pa.dictionary(pa.int8(), pa.string())) for array in encoded]
    X = pa.concat_tables(pa.table({"v": array}) for array in narrow)
    plain = pd.DataFrame({"v": pd.Categorical(chunks[0] + chunks[1])})
    assert_array_equal(*(regression_sample(table, np.zeros(402)).X for table in (X, plain)))


@pytest.mark.parametrize("wrap", [pa.Table.from_pandas, narwhals.from_native])
@pytest.mark.parametrize("index", [["id"], ["id", "b"]])
def test_a_named_index_is_no_feature(wrap, index):
    frame = pd.DataFrame({"id": [7, 3, 5], "a": [0.0, 1, 2], "b": 1}).set_index(index)
    assert regression_sample(wrap(frame), np.zeros(3)).schema.names == list(frame.columns)
