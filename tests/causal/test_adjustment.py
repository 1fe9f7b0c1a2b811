"""Confounders that are in X are removed, as least squares on the right regressors removes them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from hterf import CausalForest, DoseForest, InstrumentalForest
from hterf._causal.adjustment import Adjustment
from hterf._causal.blocks import FixedEffects, Lines
from hterf._inference.segments import held_out_rows


def stores(rng, n_stores, n=3000):
    store = rng.integers(n_stores, size=n)
    return {"store": store}, rng.normal(size=n_stores)[store]


def calendar(rng, part):
    date = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(30_000, size=3000), "h")
    return {"date": date}, rng.choice([-1.0, 1.0], 24)[getattr(date, part)]


def weak_columns(rng):
    X = rng.normal(size=(1500, 100))
    return dict(enumerate(X.T)), X.sum(axis=1) / 10


def signs(rng):
    X = rng.normal(size=(3, 3000))
    return dict(zip("pqr", X)), np.sign(X.prod(axis=0))


def regions(rng):
    place, centers = rng.random((4000, 2)), rng.random((25, 2))
    nearest = np.square(place[:, None] - centers).sum(axis=2).argmin(axis=1)
    return {"north": place[:, 0], "east": place[:, 1]}, rng.normal(size=25)[nearest]


def two_labels(rng):
    one, other = rng.integers(9, size=(2, 3000))
    columns = {"region": pd.Categorical(one), "product": pd.Categorical(other)}
    return columns, rng.normal(size=(9, 9))[one, other]


DESIGNS = {
    "integer ids": lambda rng: stores(rng, 150),
    "three rows a store": lambda rng: stores(rng, 1000),
    "weekday": lambda rng: calendar(rng, "day_of_week"),
    "month": lambda rng: calendar(rng, "month"),
    "hour": lambda rng: calendar(rng, "hour"),
    "weak columns": weak_columns,
    "signs": signs,
    "regions": regions,
    "two labels": two_labels,
}


def confounded(design, seed=0):
    """X, the confounder, the treatment and the noise."""
    rng = np.random.default_rng(seed)
    columns, level = design(rng)
    X = pd.DataFrame(columns).rename(columns=str).assign(a=rng.normal(size=len(level)))
    treated = rng.random(len(X)) < expit(level).clip(0.1, 0.9)
    return X, level, treated, rng.normal(size=len(X))


@pytest.mark.slow
@pytest.mark.parametrize("name", DESIGNS)
def test_the_average_and_the_rows_effects_lose_their_bias(name):
    X, level, treated, noise = confounded(DESIGNS[name])
    forest = CausalForest(20, random_state=0).fit(X, level + X.a + treated + noise, treated)
    average, luck = forest.average_effect(), noise[treated].mean() - noise[~treated].mean()
    assert abs(average.estimate - luck - 1) < 2 * average.std_error < 0.19
    assert forest.predict(X).mean() == pytest.approx(average.estimate, abs=0.05)
    assert forest.predict(X).std() < 0.1


def test_a_column_that_is_the_cluster_is_fitted_within_it():
    X, level, treated, noise = confounded(lambda rng: stores(rng, 20))
    effect, X = 1 + X.store % 2, X.astype({"store": "category"})
    y = level + treated * effect + noise
    forest = CausalForest(random_state=0).fit(X, y, treated, groups=X.store)
    assert forest.average_effect().estimate == pytest.approx(effect.mean(), abs=0.1)
    assert forest.average_effect().degrees_of_freedom < 20
    assert np.std(forest.predict(X) - effect) < 0.25
    assert np.std(forest.predict_outcomes(X)[:, 0] - level) < 0.2
    assert np.corrcoef(forest.propensity_, level)[0, 1] > 0.9
    assert np.isfinite(forest.predict(X[:2].assign(store=99))).all()


def test_stores_that_never_treat_are_unmatched():
    X, level, treated, noise = confounded(lambda rng: stores(rng, 100))
    treated &= X.store.to_numpy() % 3 > 0
    forest = CausalForest(20, random_state=0).fit(X, level + treated + noise, treated)
    with pytest.raises(ValueError, match="overlap too little"):
        forest.average_effect()
    assert forest.average_effect("treated").estimate == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_every_kind_of_study_is_adjusted():
    X, level, offered, noise = confounded(lambda rng: stores(rng, 200))
    rng = np.random.default_rng(1)
    dose, taken = level + rng.normal(size=len(X)), offered & (rng.random(len(X)) < 0.8)
    arm = offered * rng.integers(1, 3, len(X))
    averages = [
        DoseForest(20, random_state=0).fit(X, level + dose + noise, dose).average_effect(),
        InstrumentalForest(20, random_state=0)
        .fit(X, level + taken + noise, taken, instrument=offered)
        .average_effect(),
        *CausalForest(20, control=0, random_state=0)
        .fit(X, level + offered + noise, arm)
        .average_effect()
        .values(),
    ]
    for average in averages:
        assert abs(average.estimate - 1) < 2.5 * average.std_error < 0.16


@pytest.mark.slow
def test_a_trial_is_left_as_it_is():
    n_adjusted = 0
    for seed in range(8):
        X, level, _, noise = confounded(lambda rng: stores(rng, 200, 1000), seed)
        treated = np.random.default_rng([1, seed]).random(len(X)) < 0.5
        forest = CausalForest(10, random_state=0).fit(X, level + treated + noise, treated)
        n_adjusted += len(forest._study().treatment.adjustment.blocks)
    assert n_adjusted <= 1


@pytest.mark.slow
def test_more_weak_confounders_than_can_be_removed_widen_the_interval():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 400))
    level = X.sum(axis=1) / 14
    treated = rng.random(600) < expit(level)
    y = 2 * level + treated + rng.normal(size=600)
    average = CausalForest(10, random_state=0).fit(X, y, treated).average_effect()
    assert average.estimate > 2
    assert average.lower < 1


def test_projection_is_least_squares_on_all_the_blocks():
    rng = np.random.default_rng(0)
    one, other = rng.integers(6, size=(2, 200))
    weight, design, values = rng.uniform(0.5, 2, 200), rng.normal(size=(200, 3)), rng.random(200)
    blocks = FixedEffects(one, weight), FixedEffects(other, weight), Lines(design, weight)
    regressors, root = np.hstack([np.eye(6)[one], np.eye(6)[other], design]), np.sqrt(weight)
    fitted = regressors @ np.linalg.lstsq(regressors * root[:, None], values * root)[0]
    assert_allclose(Adjustment(blocks).residual(values), values - fitted, atol=1e-3)


def test_a_cells_held_out_mean_leaves_out_the_whole_cluster():
    block = FixedEffects(np.array([0, 0, 0, 1, 1]), np.ones(5))
    values, cluster = np.array([1.0, 2, 4, 8, 16]), np.array([0, 0, 1, 1, 2])
    assert_allclose(block.held_out(values, cluster), [2, 2, 1, 8, 4])
    assert_allclose(block.held_out(values, None), [2, 5 / 3, 1, 8, 4])


def test_mean_outcomes_hold_the_levels_that_the_adjustment_absorbs():
    rng = np.random.default_rng(0)
    store, level = rng.integers(50, size=2000), np.linspace(-4, 4, 50)
    X, (dose, noise) = np.column_stack([store, rng.normal(size=2000)]), rng.normal(size=(2, 2000))
    y, options = 10 + level[store] + noise / 4, {"n_estimators": 20, "random_state": 0}

    arms = CausalForest(**options).fit(X, y + (dose > 0), dose > 0, groups=store)
    lifts = arms.average_effect(scale="ratio", by=store >= 25)
    assert [each.estimate for each in lifts.values()] == pytest.approx([9 / 8, 13 / 12], abs=0.007)

    mean = DoseForest(**options).fit(X, y + dose, dose, groups=store).dose_response([0])[0]
    assert mean.std_error == pytest.approx(level.std() / np.sqrt(50), rel=0.15)


@pytest.mark.slow
def test_a_rough_confounder_that_no_block_holds_leaves_little_bias():
    errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, noise = rng.normal(size=(1000, 6)), rng.normal(size=1000)
        level = X[:, 0] + (X[:, 1] * X[:, 2] > 0) + np.abs(X[:, 3:].sum(axis=1)) - 2
        part = rng.normal(size=1000)
        dose = level / 2 + part
        average = DoseForest(random_state=0).fit(X, level + dose + noise, dose).average_effect()
        errors.append((average.estimate - 1 - np.mean(part * noise)) / average.std_error)
    assert abs(np.mean(errors)) < 1


def test_a_heavy_tail_does_not_pass_for_confounding():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(3000, 5))
        treated = rng.random(3000) < expit(X[:, 0])
        y = treated + np.exp(X[:, 0] / 2 + X[:, 1] / 3 + 1.2 * rng.normal(size=3000))
        scores = CausalForest(20, random_state=0).fit(X, y, treated)._scores()
        assert scores.bias < 0.5 * scores.values.std() / np.sqrt(3000)


@pytest.mark.parametrize("instrumented", [False, True])
def test_a_panel_of_stores_and_dates_gives_the_slope_of_fixed_effects(instrumented):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        store, week = rng.integers(100, size=3000), rng.integers(50, size=3000)
        level = rng.normal(size=100)[store] + rng.normal(size=50)[week]
        X = pd.DataFrame({"store": pd.Categorical(store), "week": (7 * week).astype("M8[D]")})
        dose, noise = level + 0.6 * rng.normal(size=3000), rng.normal(size=3000)
        forest, more = DoseForest(20, random_state=0), {}
        if instrumented:
            forest, more = InstrumentalForest(20, random_state=0), {"instrument": dose}
            dose = dose + (level + noise) / 2
        average = forest.fit(X, 2 * level - dose + noise, dose, **more).average_effect()
        assert abs(average.estimate + 1) < 3 * average.std_error < 0.12


def customers(n_rows_each, seed=0):
    """An id that is both a column and the cluster, each one's level, and a generator."""
    rng, customer = np.random.default_rng(seed), np.arange(4000) // n_rows_each
    X = pd.DataFrame({"customer": pd.Categorical(customer)})
    return X, customer, rng.normal(size=4000)[customer], rng


def test_fixed_effects_of_two_rows_do_not_shrink_a_subgroup_toward_the_average():
    X, customer, level, rng = customers(2)
    treated, keen = rng.random((2, 4000)) < 0.5
    y = level + treated * np.where(keen, 1, -1) + rng.normal(size=4000)
    forest = CausalForest(20, random_state=0).fit(X, y, treated, groups=customer)
    for found, truth in [
        (forest.average_effect(subset=keen), 1),
        (forest.evaluate_policy(keen).gain, 0.5),
    ]:
        assert abs(found.estimate - truth) < 3 * found.std_error < 0.3


@pytest.mark.parametrize("confounding", [0, 1])
def test_intervals_allow_for_effects_that_vary_between_small_cells(confounding):
    X, customer, level, rng = customers(8)
    treated = rng.random(4000) < expit(confounding * (np.tanh(level) - 0.7))
    y = level + treated * (1 + level) + rng.normal(size=4000)
    forest = CausalForest(20, random_state=0).fit(X, y, treated, groups=customer)
    lower, upper = forest.predict_interval(X).T
    assert 0.88 < np.mean((lower < 1 + level) & (1 + level < upper)) < 0.995
    average = forest.average_effect()
    assert average.lower < 1 + level.mean() < average.upper
    assert average.std_error < (0.3 if confounding else 0.1)


def test_small_cells_beside_large_ones_keep_their_own_effect():
    rng = np.random.default_rng(0)
    store = np.append(np.arange(2400) // 3, 800 + np.arange(3000) // 50)
    small, level, treated = store < 800, rng.normal(size=860)[store], rng.random(5400) < 0.5
    y = level + treated * np.where(small, 3, 1) + rng.normal(size=5400)
    X = pd.DataFrame({"store": pd.Categorical(store)})
    forest = CausalForest(20, random_state=0).fit(X, y, treated, groups=store)
    for rows, truth in [(small, 3), (~small, 1)]:
        assert forest.average_effect(subset=rows).estimate == pytest.approx(truth, abs=0.15)


@pytest.mark.parametrize(("n_rows_each", "baseline"), [(4, -0.35), (20, 1)])
def test_ids_widen_intervals_without_groups(n_rows_each, baseline):
    # The first ids confound nothing, so get no fixed effects. The second are partly learned.
    covered = []
    for seed in range(4):
        X, _, level, rng = customers(n_rows_each, seed)
        treated = rng.random(4000) < expit(1.6 * np.tanh(level) - 0.85)
        y = baseline * level + treated * (1 + level) + rng.normal(size=4000)
        forest = CausalForest(random_state=0).fit(X, y, treated)
        lower, upper = forest.predict_interval(X).T
        covered.append(np.mean((lower < 1 + level) & (1 + level < upper)))
        average = forest.average_effect()
        assert abs(average.estimate - 1 - level.mean()) < 3 * average.std_error
    assert np.mean(covered) > 0.8


def test_ids_that_share_one_effect_widen_nothing():
    X, _, level, rng = customers(4)
    treated = rng.random(4000) < 0.5
    y = level + treated + (1 + treated) * rng.normal(size=4000)
    assert not CausalForest(20, random_state=0).fit(X, y, treated)._study().unlearned.any()


def test_nested_ids_count_once_and_in_any_unit():
    X, customer, level, rng = customers(8)
    treated = rng.random(4000) < 0.5
    y = treated * level + rng.normal(size=4000)
    copies = X.assign(card=pd.Categorical(-customer), phone=pd.Categorical(customer * 7 % 500))
    for table, unit in (X, 1), (copies, 1), (X, 1e80):
        study = CausalForest(20, random_state=0).fit(table, unit * y, treated)._study()
        assert 0.6 < study.unlearned[0] / unit < 1.1


@pytest.mark.parametrize("grouped", [False, True])
def test_segments_hold_small_cells_out_whole(grouped):
    X, customer, level, rng = customers(8)
    treated, y = level + rng.normal(size=4000) > 0, 3 * level + rng.normal(size=4000)
    forest = CausalForest(20, random_state=0).fit(
        X, y, treated, groups=customer if grouped else None
    )
    held = held_out_rows(forest._study(), 0)
    assert set(np.bincount(customer, held)) == {0, 8}


def test_pairs_have_the_error_of_those_that_hold_both_arms():
    X, customer, level, rng = customers(2)
    treated = level + rng.normal(size=4000) > 0
    y = 3 * level + treated + rng.normal(size=4000)
    average = CausalForest(20, random_state=0).fit(X, y, treated).average_effect()
    n_mixed = np.count_nonzero(np.bincount(customer, treated) == 1)
    assert average.std_error == pytest.approx(np.sqrt(2 / n_mixed), rel=0.15)
