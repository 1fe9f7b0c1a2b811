"""Reading training data: what is refused, and what the checked sample holds."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hterf._input import checks
from hterf._input.sample import causal_sample, regression_sample
from hterf._input.vectors import Rows

N = 400
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(N, 2)), columns=["a", "b"])
Y = RNG.normal(size=N)
W = np.arange(N) % 2
AMOUNTS = RNG.uniform(-9e4, 9e4, 81)
DAYS = pd.date_range("2001-01-01 09:30", periods=80, freq="41D")


def with_column(values):
    return causal_sample(X.assign(v=values), Y, W)


def cycle(values):
    return np.resize(np.array(list(values), dtype=object), N)


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda x: f"{x:.2f}".replace(".", ","),
        lambda x: f"{x:,.2f}",
        lambda x: f"{x:,.0f}".replace(",", "."),
        lambda x: f"{x:,.1f}".replace(",", "\N{NARROW NO-BREAK SPACE}"),
        lambda x: f"{x:,.0f}".replace(",", "'"),
        lambda x: f"{x:.0f} ",
        lambda x: f"{x:.3E}".replace(".", ","),
        lambda x: f"${x:,.2f}",
        lambda x: f"-£{abs(x):.0f}",
        lambda x: f"{x:.2f} €",
        lambda x: f"EUR {x:.2f}",
        lambda x: f"({abs(x):.2f})",
        lambda x: f"{x:.1f}%",
        lambda x: f"{x:.1f} kg",
        lambda x: f"{x:.1f}".replace("-", "\N{MINUS SIGN}"),
        lambda x: f"{x:.1f}".encode(),
    ],
)
def test_numbers_as_text_are_refused_unless_declared(spell):
    text = cycle(map(spell, AMOUNTS))
    with pytest.raises(ValueError, match=r"'v' holds numbers as text.*category dtype"):
        with_column(text)
    assert with_column(pd.Categorical(text)).schema.n_levels[-1] > 70


@pytest.mark.parametrize("stray", ["n/a", "?", "-", "#DIV/0!"])
def test_the_word_that_made_numbers_text_is_shown(stray):
    for values in (list(map(str, Y)), list(Y)):
        values[300] = stray
        with pytest.raises(ValueError, match="'v'") as column_error:
            with_column(values)
        with pytest.raises(ValueError, match=r"^y must hold numbers") as outcome_error:
            causal_sample(X, values, W)
        assert repr(stray) in str(column_error.value) and repr(stray) in str(outcome_error.value)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%S+01:00",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y",
        "%m/%d/%y",
        "%m/%d/%Y %I:%M %p",
        "%d-%b-%y",
        "%d %B %Y",
        "%B %d, %Y",
        "%A, %B %d, %Y",
        "%b %Y",
        "%Y-%m",
    ],
)
def test_dates_as_text_are_refused(spelling):
    with pytest.raises(ValueError, match=r"'v' holds dates or times as text.*category dtype"):
        with_column(cycle(DAYS.strftime(spelling)))


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "2", "3+"],
        ["1", "2", "3", "unknown"],
        ["10%", "20%"],
        ["2024-01-01", "2024-02-01"],
        ["Lyon", "lyon"],
        ["1) $0 - $100", "2) $100 - $1,000"],
        [f"{low}-{low + 1}" for low in range(18, 90, 2)],
        [f"store {number}" for number in range(200)],
        [f"market {number}" for number in range(10, 99)],
        [f"release 1.2.{number}" for number in range(10, 99)],
        [f"#{number}" for number in range(99)],
        [f"A{number}" for number in range(200)],
    ],
)
def test_ordinary_text_is_a_category(labels):
    text = np.random.default_rng(0).permutation(cycle(labels))
    assert with_column(text).schema.columns[-1].levels == tuple(sorted(labels))


@pytest.mark.parametrize(
    ("values", "error", "cause"),
    [
        (cycle(["0,5", "1,0", "1,5"]), ValueError, "numbers as text"),
        (["1", "2"] * 199 + ["3", "#N/A"], ValueError, "numbers as text.*#N/A"),
        (cycle(["1", "\N{MINUS SIGN}1"]), ValueError, "numbers as text"),
        (
            cycle(["1.5", "2.5", "2\N{FULLWIDTH FULL STOP}\N{FULLWIDTH DIGIT FIVE}"]),
            ValueError,
            "as text",
        ),
        (cycle(["1 ", "2", "1"]), ValueError, "numbers as text"),
        (cycle(["True ", "False", "False"]), ValueError, "booleans as text"),
        ([f"user-{row}" for row in range(N)], ValueError, "an id"),
        (cycle([1, "a", 2]), ValueError, "mixes"),
        (cycle([DAYS[0], DAYS[1].tz_localize("UTC"), None]), ValueError, "time zone"),
        (2**60 + np.arange(N), ValueError, r"2\*\*53"),
        (pd.array([None, *range(2**60, 2**60 + N - 1)], "Int64"), ValueError, r"2\*\*53"),
        (Y + 1j, ValueError, "Complex data not supported"),
        ([[1, 2]] * N, TypeError, r"\[1, 2\]"),
        (pd.period_range("2020-01", periods=N, freq="M"), TypeError, "Period"),
    ],
)
def test_unusable_columns_are_named(values, error, cause):
    with pytest.raises(error, match=f"'v'.*{cause}"):
        with_column(values)


def test_large_integers_are_taken_if_floats_keep_them_apart():
    with pytest.raises(ValueError, match=r"^y holds integers beyond 2\*\*53"):
        causal_sample(X, 2**60 + np.arange(N), W)
    nanoseconds = 1_700_000_000 * 10**9 + np.arange(N) * 10**6
    assert (np.diff(with_column(nanoseconds).X[:, -1]) > 0).all()


@pytest.mark.parametrize(
    ("table", "error", "cause"),
    [
        (Y, ValueError, "Reshape your data"),
        (X["a"], ValueError, "Reshape your data"),
        (np.zeros((N, 2, 2)), ValueError, "2 dimensions"),
        (np.zeros((N, 0)), ValueError, "0 feature"),
        (X[:0], ValueError, "0 sample"),
        ([[1.0, 2.0], [3.0]], ValueError, "differ in length"),
        (X.to_dict("records"), TypeError, "DataFrame"),
        (X.to_dict("list"), TypeError, "DataFrame"),
        (None, TypeError, "data frame"),
        (pl.from_pandas(X).lazy(), TypeError, "collect"),
        (X.set_axis(["a", "a "], axis=1), ValueError, "more than one column named 'a'"),
        (pl.DataFrame({"v": [[1]] * N}), TypeError, "'v'"),
        (pa.table({"v": [{"a": 1}] * N}), TypeError, "'v'"),
    ],
)
def test_unusable_tables(table, error, cause):
    with pytest.raises(error, match=cause):
        causal_sample(table, Y, W)


@pytest.mark.parametrize("shape", [(500_000_001, 2), (10**6, 100_001)])
def test_limits_are_refused_before_anything_is_allocated(shape):
    huge = np.broadcast_to(np.float32(0), shape)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="the limit is"):
            causal_sample(huge, huge[:, 0], huge[:, 0])
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_the_limit_on_levels():
    codes = pd.DataFrame({"v": pd.Categorical(range(65_001))})
    assert regression_sample(codes[1:], np.zeros(65_000)).X.max() == 64_999
    with pytest.raises(ValueError, match="'v' has 65,001 levels"):
        regression_sample(codes, np.zeros(65_001))


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        tuple,
        pd.Series,
        pd.Index,
        pd.array,
        pd.Categorical,
        pd.DataFrame,
        pl.Series,
        pl.DataFrame,
        pa.array,
        np.ma.array,
        lambda v: pa.table({"v": v}),
        lambda v: v[:, None],
        lambda v: v[:, None].tolist(),
        lambda v: v.astype(object),
    ],
)
def test_vectors_come_in_any_container(wrap):
    weight, groups, propensity = np.exp(Y), 2**60 - np.arange(N) // 8, 0.4 + np.arange(N) / N / 8
    keywords = {"sample_weight": weight, "groups": groups, "propensity": propensity}
    sample = causal_sample(X, wrap(Y), wrap(W), **{k: wrap(v) for k, v in keywords.items()})
    assert_array_equal(sample.y, Y)
    assert_array_equal(sample.treated, W == 1)
    assert_allclose(sample.weight, weight / weight.mean(), rtol=1e-9)
    assert_array_equal(sample.cluster, np.arange(N) // 8)
    assert_array_equal(sample.propensity[:, 1], propensity)


@pytest.mark.parametrize("name", ["y", "treatment", "sample_weight", "groups", "propensity"])
def test_malformed_vectors_are_named(name):
    masked = np.ma.array(W, mask=np.arange(N) == 7)
    for bad in (W[1:], np.ones((N, 2)), "column", {0: 1}, iter(W), masked, [{}] * N, W + 1j):
        with pytest.raises((ValueError, TypeError), match=f"^{name}"):
            causal_sample(X, **{"y": Y, "treatment": W, name: bad})


def test_messages_name_the_column_that_a_vector_came_from():
    with pytest.raises(ValueError, match=r"^y \(column 'spend'\) is missing"):
        causal_sample(X, pl.Series("spend", [None, *Y[1:]]), W)
    with pytest.raises(ValueError, match=r"^treatment \(column 'arm'\) has the labels"):
        causal_sample(X, Y, pd.Series(W + 1, name="arm"))


def test_indexes_are_compared_by_their_labels():
    shuffled = pd.Series(W).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="index of treatment differs from that of y"):
        causal_sample(X.to_numpy(), pd.Series(Y), shuffled)
    nullable = pd.Series(Y, index=pd.array(range(N), "Int64"))
    assert_array_equal(causal_sample(X, nullable, W).y, Y)


@pytest.mark.parametrize(
    ("labels", "control", "treatments"),
    [
        ((0.0, 1.0), None, (0, 1)),
        ((False, True), None, (False, True)),
        ((1, 0), 1, (1, 0)),
        ((2.0, 1.0), np.int8(2), (2, 1)),
        (("placebo ", " drug"), "placebo", ("placebo", "drug")),
    ],
)
def test_arms(labels, control, treatments):
    sample = causal_sample(X, Y, np.array(labels)[W], control=control)
    assert_array_equal(sample.treated, W == 1)
    assert repr(sample.treatments) == repr(treatments)


@pytest.mark.parametrize(
    ("treatment", "control", "cause"),
    [
        (W.astype(str), None, "control='0' or control='1'"),
        (W.astype(str), 0, "control=0 is not a label"),
        (W, np.nan, "is not a label"),
        (cycle(["Drug", "drug"]), "drug", "only in case or spaces"),
        (cycle(["drug", "drug ", "none"]), "none", "only in case or spaces"),
        (cycle(["drug", " "]), "drug", "missing in 200 rows, first in row 1"),
        (Y, None, "has 400:.*and others"),
        (None, None, "treatment is required"),
    ],
)
def test_unclear_arms(treatment, control, cause):
    with pytest.raises(ValueError, match=cause):
        causal_sample(X, Y, treatment, control=control)


def test_validation_data_is_read_as_the_model_would():
    frame, arm = X.assign(v=cycle("abc")), np.array(["b", "a"])[W]
    fitted = causal_sample(frame, Y, arm, control="b")
    known = {"schema": fitted.schema, "treatments": fitted.treatments}
    rows = (frame["v"] != "a").to_numpy()
    held_out = causal_sample(frame.iloc[rows, ::-1].assign(y=Y[rows]), Y[rows], arm[rows], **known)
    assert_array_equal(held_out.X, fitted.X[rows])
    assert_array_equal(held_out.treated, fitted.treated[rows])
    with pytest.raises(ValueError, match="trained on 'b' and 'a'"):
        causal_sample(frame, Y, W, **known)


def test_rows_of_zero_weight_decide_nothing():
    kept = np.arange(N) % 3 > 0
    frame = X.assign(v=np.where(kept, cycle("ddeef"), "gone"))
    y, treatment, groups = np.where(kept, Y, np.nan), np.where(kept, W, 2), np.arange(N) % 60
    sample = causal_sample(frame, y, treatment, sample_weight=kept * 0.3, groups=groups)
    absent = causal_sample(frame[kept], Y[kept], W[kept], groups=groups[kept])
    assert sample.schema == absent.schema
    for field in ("X", "y", "treated", "weight", "cluster"):
        assert_array_equal(getattr(sample, field), getattr(absent, field))
    assert_array_equal(sample.kept, kept)
    assert_array_equal(sample.dropped_X, sample.schema.encode(frame[~kept]))
    y[200] = np.inf
    with pytest.raises(ValueError, match=r"1 row, first in row 200 \(inf\)"):
        causal_sample(frame, y, treatment, sample_weight=kept)


@pytest.mark.parametrize("unit", [1e-300, 1e-12, 3, 1e305])
def test_weights_have_the_same_bits_in_any_unit(unit):
    weight = np.exp(Y)
    scaled = regression_sample(X, Y, sample_weight=weight * unit)
    assert_array_equal(scaled.weight, regression_sample(X, Y, sample_weight=weight).weight)


def test_take_renumbers_and_renormalises():
    sample = causal_sample(X, Y, W, sample_weight=1 + W * 2, groups=np.arange(N) // 10)
    part = sample.take(np.array([391, 20, 395, 50]))
    assert_array_equal(part.cluster, [0, 1, 0, 2])
    assert_allclose(part.weight, [1.5, 0.5, 1.5, 0.5])
    assert_array_equal(sample.take(W == 1).weight, np.ones(N // 2))


def test_the_stated_minimums_are_exact():
    rows = np.arange(N)
    for short, cause in (
        (lambda less: {"treatment": rows < checks.MIN_ROWS_PER_ARM - less}, "treated arm"),
        (lambda less: {"groups": rows // 2 % (checks.MIN_CLUSTERS - less)}, "too few clusters"),
        (
            lambda less: {
                "groups": rows % 20,
                "treatment": rows % 20 >= checks.MIN_CLUSTERS_PER_ARM - less,
            },
            "clusters with rows of the control arm",
        ),
    ):
        causal_sample(X, Y, **{"treatment": W} | short(0))
        with pytest.raises(ValueError, match=cause):
            causal_sample(X, Y, **{"treatment": W} | short(1))


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        (2.0**60 + np.arange(N), "too large"),
        (np.arange(N, dtype=np.float32) + 2**25, "too large"),
        (cycle([*range(20), "7"]), "both 7 and '7'"),
    ],
)
def test_ids_that_would_merge_or_split_clusters(groups, cause):
    with pytest.raises(ValueError, match=cause):
        causal_sample(X, Y, W, groups=groups)


def test_spaces_do_not_split_a_cluster():
    groups = [f"g{row % 11}" + " " * (row % 2) for row in range(N)]
    assert_array_equal(causal_sample(X, Y, W, groups=groups).cluster, np.arange(N) % 11)


@pytest.mark.parametrize("copy", [W, 1 - W, W + 1, np.where(W, 50, np.nan), cycle(["no", "yes"])])
def test_the_treatment_is_found_in_any_spelling(copy):
    with pytest.raises(ValueError, match="'v' of X is the treatment"):
        with_column(copy)


def test_the_outcome_is_found_in_any_spelling():
    rounded, named = Y.astype(np.float32), np.where(Y > 1, "bought", "left")
    for copy, y in ((Y, Y), (rounded, Y), (Y, rounded), (named, Y > 1)):
        with pytest.raises(ValueError, match="'v' of X is the outcome"):
            causal_sample(X.assign(v=copy), y, W)


@pytest.mark.parametrize("copy", [Y <= 1, 1 + (Y > 1), np.where(Y > 1, 1, np.nan)])
def test_a_two_valued_outcome_is_found_under_other_numbers(copy):
    with pytest.raises(ValueError, match="'v' of X is the outcome"):
        causal_sample(X.assign(v=copy), Y > 1, W)


def test_a_flag_may_coincide_with_a_single_event():
    event = np.arange(N) == 7
    assert causal_sample(X.assign(v=~event), event, W).X.shape == (N, 3)


@pytest.mark.parametrize(
    "column",
    [
        W * (1 + np.arange(N)),
        np.where(W, Y, np.nan),
        np.where(W, np.where(Y > 0, Y, np.nan), -1),
        pd.Series(np.resize(DAYS, N)).where(W == 1),
        cycle(["none", "men's e-mail", "none", "women's e-mail"]),
        cycle([None, "letter", None, "call"]),
    ],
)
def test_a_column_that_decides_the_treatment_is_refused_even_with_a_propensity(column):
    with pytest.raises(ValueError, match="no overlap: column 'v'"):
        causal_sample(X.assign(v=column), Y + 1, W, propensity=0.5)


def test_arms_that_meet_or_are_apart_by_chance_are_no_leak():
    row, school = np.arange(N), np.arange(N) % 10
    frame = X.assign(
        id=pd.Categorical(row),
        school=pd.Categorical(school),
        rank=school + 10 * W,
        gaps=np.where(row < 2, np.nan, W + row / N),
        empty=np.nan,
    )
    assert causal_sample(frame, Y, W, groups=school).X.shape == (N, 7)
    assert causal_sample(frame[["id", "gaps", "empty"]], Y, W).X.shape == (N, 3)
    with pytest.raises(ValueError, match=r"'school' decides.*groups="):
        causal_sample(frame[["school"]], Y, W)


def test_clusters_numbered_arm_by_arm_get_advice_that_applies():
    school = np.arange(N) % 40 + 100 * W
    with pytest.raises(ValueError, match=r"'school' decides.*an id") as refusal:
        causal_sample(X.assign(school=school), Y, W, groups=school)
    assert "groups=" not in str(refusal.value)


def test_near_copies_and_constants_are_no_leak():
    differs = np.arange(N) == 201
    frame = X.assign(before=Y + differs, offered=W - differs, constant=1.0)
    assert causal_sample(frame, Y, W).X.shape == (N, 5)
    assert causal_sample(frame, np.ones(N), W).binary_outcome


def test_zero_weights_are_named_when_they_remove_an_arm():
    with pytest.raises(ValueError, match="has 1 where sample_weight is positive"):
        causal_sample(X, Y, W, sample_weight=W)


def test_masks_and_scores_line_up_with_the_users_rows():
    sample = causal_sample(X, Y, W, sample_weight=np.arange(N) >= 10)
    assert_array_equal(sample.rows.mask(X["a"] > 0, "subset"), X["a"][10:] > 0)
    with pytest.raises(ValueError, match="index of subset"):
        sample.rows.mask(X["a"].sort_values() > 0, "subset")
    with pytest.raises(ValueError, match="subset must be True or False"):
        Rows(3).mask([0, 1, 2], "subset")


@pytest.mark.parametrize(("arm", "label"), [(0, "control"), (1, "treated")])
def test_weights_that_all_but_remove_an_arm_are_refused(arm, label):
    X, y = np.random.default_rng(0).normal(size=(2, 40))
    treatment = np.arange(40) % 2
    causal_sample(X[:, None], y, treatment, sample_weight=np.where(treatment == arm, 1e-5, 1))
    with pytest.raises(ValueError, match=f"leaves the {label} arm .* 1e-08 of the total weight"):
        causal_sample(X[:, None], y, treatment, sample_weight=np.where(treatment == arm, 1e-8, 1))
