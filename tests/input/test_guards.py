"""Data that cannot show an effect is refused, and honest data that resembles it is not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit

import hterf
from hterf._input.sample import causal_sample, dose_sample, instrument_sample, survival_sample

N = 2000
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(N, 5)), columns=list("abcde"))
W = RNG.integers(2, size=N)
Y = X["a"].to_numpy() + W + RNG.normal(size=N)
U = RNG.random(N)
ROW = np.arange(N)
SINCE = np.random.default_rng(1).normal(size=N)  # what changed in a month, which X does not hold


def every_study(X, y, w, **design):
    """Readers of the same rows as each kind of study."""
    event = np.arange(len(y)) % 3 > 0
    return [
        lambda: causal_sample(X, y, w, **design),
        lambda: dose_sample(X, y, w, **design),
        lambda: instrument_sample(X, y, w * event, w, **design),
        lambda: survival_sample(X, y - y.min(), w, event, 1, **design),
    ]


@pytest.mark.parametrize(
    "copy",
    [
        np.round(1.2 * Y, 2),
        Y.round(),
        -np.exp(Y),
        Y.argsort().argsort(),
        Y.clip(0, 2),
        np.where(U < 0.2, np.nan, 3 * Y),
        Y > 1,
        pd.qcut(Y, 3, labels=["low", "mid", "high"]),
    ],
)
def test_a_monotone_copy_of_the_outcome_is_refused(copy):
    for read in every_study(X.assign(v=copy), Y, W):
        with pytest.raises(ValueError, match="'v' of X is the outcome"):
            read()


@pytest.mark.parametrize("y", [Y.round(1), Y > 2, np.maximum(Y - 3, 0)])
def test_so_is_a_column_that_the_outcome_is_rounded_from(y):
    with pytest.raises(ValueError, match="'v' of X is the outcome"):
        causal_sample(X.assign(v=Y), y, W)


def test_so_is_a_flag_for_any_spending():
    with pytest.raises(ValueError, match="'v' of X is the outcome"):
        causal_sample(X.assign(v=Y > 2), (Y > 2) * (30 + Y), W)


@pytest.mark.parametrize(
    ("column", "y"),
    [
        (Y + 0.045 * Y.std() * SINCE, Y),  # correlated at 0.999
        ((Y + 0.045 * Y.std() * SINCE).round(), Y.round()),
        (ROW % 3, 100 * (ROW % 3) + Y),
        ((Y > 1) & (U < 0.3), Y > 1),
        (np.sort(Y)[-4] < Y, Y),
        (pd.Categorical(ROW), Y),
    ],
)
def test_a_strong_predictor_of_the_outcome_is_honest(column, y):
    assert causal_sample(X.assign(v=column), y, W).cluster is None


TOOK = W ^ (U < 0.01)


@pytest.mark.parametrize(
    "column",
    [
        W * (U < 0.3),
        W * (U < 0.04),
        np.where(W * (U < 0.3), np.nan, X["b"]),
        np.where(W * (U < 0.3), "clicked", ROW % 7).astype(object) + "!",
        W + X["b"],
        TOOK,
        np.where(TOOK, "yes", "no"),
        np.where(TOOK, U, np.nan),
    ],
)
@pytest.mark.parametrize("groups", [None, ROW // 200])
def test_a_column_that_follows_from_the_treatment_refutes_a_propensity(column, groups):
    with pytest.raises(ValueError, match=r"refute propensity.*column 'v'.*drop it") as refusal:
        causal_sample(X.assign(v=column), Y, W, propensity=0.5, groups=groups)
    assert ("groups=" in str(refusal.value)) == (groups is None)


def test_it_does_so_for_any_arm():
    arm = RNG.integers(3, size=N)
    keywords = {"control": 0, "most_arms": 3, "propensity": dict.fromkeys(range(3), 0.33)}
    causal_sample(X, Y, arm, **keywords)
    with pytest.raises(ValueError, match=r"column 'v'.*100.0% are in arm 2"):
        causal_sample(X.assign(v=(arm == 2) & (U < 0.3)), Y, arm, **keywords)
    with pytest.raises(ValueError, match="rows refute propensity"):
        causal_sample(X, Y, arm, **keywords | {"propensity": {0: 0.6, 1: 0.3, 2: 0.1}})


@pytest.mark.parametrize(
    ("design", "shown"),
    [
        ({"propensity": 0.94}, "where it says 94.0%"),
        ({"propensity": 1 / 3}, f"{W.mean():.1%} are in the treated arm"),
        ({"propensity": 1 / 3, "groups": ROW // 200}, "where it says 33.3%"),
        ({"propensity": 0.5, "sample_weight": 9 - 8 * W}, "by sample_weight"),
        ({"propensity": 0.1 + 0.8 * U}, "at some of its values"),
    ],
)
def test_a_propensity_that_the_rows_refute(design, shown):
    with pytest.raises(ValueError, match=f"rows refute propensity.*{shown}"):
        causal_sample(X, Y, W, **design)


def test_a_propensity_that_weights_clusters_or_rounding_explain():
    causal_sample(X, Y, W, propensity=0.1, sample_weight=9 - 8 * W)
    causal_sample(X.assign(v=TOOK), Y, W, propensity=np.where(TOOK, 0.99, 0.01))
    school = ROW // 100
    causal_sample(X.assign(v=school % 4), Y, school % 3 == 0, propensity=0.5, groups=school)
    rare = U < 0.01
    causal_sample(X, Y, rare, propensity=0.01, sample_weight=1 + 300 * (rare.argmax() == ROW))
    many = np.random.default_rng(1).random((3, 200_000))
    causal_sample(many[0, :, None], many[1], many[2] < 0.51, propensity=0.5)


@pytest.mark.parametrize(
    "unit", [np.tile(ROW, 2), np.append(ROW, ROW[::5]), np.repeat(ROW[:300], 10)]
)
def test_repeated_rows_and_customers_are_kept_together(unit):
    fresh = np.random.default_rng(1).normal(size=len(unit))
    frame = X.iloc[unit].reset_index(drop=True)
    for table, y in (
        (frame, Y[unit]),
        (frame, Y[unit] + fresh),
        (frame.assign(day=fresh[::-1]), Y[unit] + fresh),
    ):
        for read in every_study(table, y, W[unit]):
            assert_array_equal(read().cluster, unit)


def test_copies_are_found_where_no_column_tells_rows_apart():
    unit = np.append(ROW, ROW[::5])
    coarse = (2 * X).round().to_numpy()[unit]
    cluster = causal_sample(coarse, Y[unit] > 0, W[unit]).cluster
    assert_array_equal(cluster, cluster[unit])
    assert cluster.max() > 0.95 * N
    assert_array_equal(causal_sample(coarse[:, :4] > 0, Y[unit], W[unit]).cluster, unit)


def test_repeated_customers_get_the_fit_that_groups_gives():
    unit = ROW % 100
    arguments = X.to_numpy()[unit], Y[unit] + U, W[unit]
    forest = hterf.CausalForest(32, random_state=0, n_jobs=1)
    found = forest.fit(*arguments).average_effect()
    assert "same 'x0' repeat a unit" in " ".join(str(forest.summary()).split())
    assert str(found) == str(forest.fit(*arguments, groups=unit).average_effect())


def test_a_few_units_are_refused():
    unit = ROW % 30
    with pytest.raises(ValueError, match=r"same 'x0' share their treatment, in 30 sets.*groups="):
        causal_sample(X.to_numpy()[unit], Y, W[unit])
    causal_sample(X.to_numpy()[unit], Y, W[unit], groups=unit)


@pytest.mark.parametrize(
    ("table", "y", "w"),
    [
        (X.iloc[:, :4] > 0, Y > 1, W),
        (X.iloc[:, :4] > 0, Y, expit(4 * (X["a"] > 0) - 2) > U),
        (X.round(), Y.round(), expit(X["a"].round()) > U),
        (X.to_numpy()[ROW % 200], Y, W),  # stores, with both arms in each
        (X.clip(lower=-1), Y, W * (X["a"] > -1)),  # one kind of row is never treated
        (X.assign(age=ROW % 60), Y, W * (ROW % 60 < 5)),  # a few kinds alone are
    ],
)
def test_rows_that_are_alike_by_chance_are_left_apart(table, y, w):
    assert causal_sample(table, y, w).cluster is None


UNIT, PERIOD = np.divmod(ROW, 20)
ADOPTED = RNG.integers(2, 26, 100)[UNIT] <= PERIOD


@pytest.mark.parametrize("groups", [None, UNIT])
@pytest.mark.parametrize(
    ("unit", "period"),
    [
        (UNIT, PERIOD),
        (pd.Categorical(UNIT), -PERIOD),
        ([f"u{unit}" for unit in UNIT], pd.to_datetime(7 * PERIOD, unit="D")),
        (UNIT, [f"week {period}" for period in PERIOD]),
    ],
)
def test_staggered_adoption_is_refused(unit, period, groups):
    for read in every_study(X.assign(unit=unit, period=period), Y, ADOPTED, groups=groups):
        with pytest.raises(ValueError, match="columns 'unit' and 'period' decide the"):
            read()


def test_panels_with_overlap_are_honest():
    panel = X.assign(unit=UNIT, period=PERIOD)
    causal_sample(panel, Y, W, groups=UNIT)
    causal_sample(panel, Y, expit((PERIOD - 10) / 3) > U)
    causal_sample(X.assign(size=U[UNIT], period=PERIOD), Y, ADOPTED, groups=UNIT)
    by_school = X.assign(age=(80 * U).round(), school=pd.Categorical(UNIT))
    causal_sample(by_school, Y, W[UNIT], groups=UNIT)


def honest_sample(seed, randomised):
    """Arguments of mixed sizes, columns, outcomes, shares, weights and clusters."""
    rng = np.random.default_rng([seed, randomised])
    n, p = int(10 ** rng.uniform(2.2, 3.7)), rng.integers(1, 12)
    cluster = rng.integers(rng.choice([30, n // 4]), size=n)
    kinds = [
        lambda: rng.normal(size=n),
        lambda: rng.random(n) < rng.choice([0.01, 0.5]),
        lambda: rng.poisson(rng.choice([1, 40]), n),
        lambda: pd.Categorical(rng.integers(rng.choice([3, 12, 100]), size=n)),
        lambda: np.where(rng.random(n) < 0.3, np.nan, rng.lognormal(size=n).round(1)),
        lambda: rng.normal(size=n)[cluster],
        lambda: pd.Categorical(cluster),
    ]
    allowed = rng.choice(len(kinds), 3)
    frame = pd.DataFrame({f"x{j}": kinds[rng.choice(allowed)]() for j in range(p)})
    driver = np.nan_to_num(frame["x0"].to_numpy(float))
    driver = (driver - driver.mean()) / (driver.std() or 1)
    share = rng.choice([0.5, 0.3, 0.1 if n > 500 else 0.7])
    chance = np.full(n, share)
    if not randomised:
        chance = expit(np.log(share / (1 - share)) + rng.uniform(0.3, 2) * driver.clip(-2, 2))
    design = {"groups": cluster} if rng.random() < 0.3 else {}
    by_cluster = design and randomised and share > 0.1 and rng.random() < 0.5
    w = rng.random(n)[cluster if by_cluster else np.arange(n)] < chance
    if rng.random() < 0.3:
        design["sample_weight"] = rng.lognormal(size=n)
    if rng.random() < 0.7:
        design["propensity"] = chance
    y = rng.choice([0, 1, 20]) * driver + w + rng.normal(size=n)
    bought = rng.random(n) < expit(driver.clip(-3, 3) + w - 2)
    return frame, [y, bought, y.round(), bought * np.abs(y)][rng.integers(4)], w, design


@pytest.mark.slow
@pytest.mark.parametrize("randomised", [True, False])
def test_honest_samples_are_seldom_refused_or_clustered(randomised):
    touched = []
    for seed in range(200):
        frame, y, w, design = honest_sample(seed, randomised)
        try:
            if repeats := causal_sample(frame, y, w, **design).repeats:
                touched.append((seed, repeats))
        except ValueError as refusal:
            touched.append((seed, str(refusal)))
    assert len(touched) <= 2, touched


def test_a_change_is_refused_beside_both_before_and_after():
    before = 70 + 10 * SINCE
    for read in every_study(X.assign(before=before, after=(before + Y).round(4)), Y, W):
        with pytest.raises(ValueError, match="sum of the columns 'before', 'after' of X"):
            read()


def test_an_outcome_without_noise_is_taken_if_the_treatment_has_a_part_in_it():
    for read in every_study(X, (X["a"] - X["b"] + 0.01 * W).to_numpy(), W):
        assert len(read().y) == N
