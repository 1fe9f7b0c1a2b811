"""Subsamples, honest halves, little bags and folds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hterf._forest.sampling import Subsampling, Units, assign_folds, by_weight, draw_roles
from hterf._input.sample import causal_sample
from hterf._kernels.search import Role

TREATED = np.random.default_rng(0).permutation(200) < 40
CLUSTER = np.repeat(np.arange(40), np.tile([2, 8], 20))
ROWS = Units.of(TREATED, None)


def test_each_arm_gives_its_share_to_each_half():
    roles = draw_roles(ROWS, Subsampling(0.5, 0.25), 0, range(50))
    for arm, splitting, estimating in (TREATED, 5, 15), (~TREATED, 20, 60):
        assert_array_equal((roles[:, arm] == Role.SPLITS).sum(axis=1), splitting)
        assert_array_equal((roles[:, arm] == Role.ESTIMATES).sum(axis=1), estimating)


def test_without_honesty_a_drawn_row_has_both_roles():
    roles = draw_roles(ROWS, Subsampling(0.3, None), 0, range(20))
    assert set(roles.ravel()) == {0, Role.SPLITS | Role.ESTIMATES}
    assert_array_equal((roles > 0).sum(axis=1), 60)


@pytest.mark.parametrize("bag_size", [1, 4])
def test_every_row_has_the_same_chances(bag_size):
    roles = draw_roles(ROWS, Subsampling(0.4, 0.5, bag_size), 0, range(4000))
    for role in Role:
        assert_allclose((roles == role).mean(axis=0), 0.2, atol=0.04)


@pytest.mark.parametrize("treated", [TREATED, CLUSTER % 4 < 2], ids=["by row", "by cluster"])
def test_clusters_stay_whole_and_a_little_bag_keeps_to_half_of_them(treated):
    roles = draw_roles(Units.of(treated, CLUSTER), Subsampling(0.3, 0.5, 8), 0, range(80))
    of_cluster = roles[:, np.unique(CLUSTER, return_index=True)[1]]
    assert_array_equal(roles, of_cluster[:, CLUSTER])
    in_bag = of_cluster.reshape(10, 8, 40).any(axis=1)
    assert 17 <= in_bag.sum(axis=1).min() <= in_bag.sum(axis=1).max() <= 20
    assert len(np.unique(in_bag, axis=0)) == 10


def test_a_draw_depends_on_the_seed_and_the_tree_alone():
    plan = Subsampling(0.4, 0.5, 3)
    roles = draw_roles(ROWS, plan, 5, range(12))
    assert_array_equal(draw_roles(ROWS, plan, 5, range(4, 11)), roles[4:11])
    assert_array_equal(draw_roles(Units.of(~TREATED, None), plan, 5, range(12)), roles)
    assert (draw_roles(ROWS, plan, 6, range(12)) != roles).any()


@pytest.mark.parametrize("fraction", [1e-9, 0.999])
@pytest.mark.parametrize("honest_fraction", [1e-9, 0.999])
def test_extreme_shares_leave_no_role_empty(fraction, honest_fraction):
    roles = draw_roles(ROWS, Subsampling(fraction, honest_fraction), 0, range(1))[0]
    assert set(roles[TREATED]) == set(roles[~TREATED]) == {0, *Role}


def test_drawing_by_weight_keeps_each_rows_expected_weight():
    weight = np.tile([0.2, 0.2, 0.6, 3.0], 50)
    units = Units.of(np.zeros(200, bool), None)
    plan, left = by_weight(Subsampling(0.5, None), units, weight)
    chance = (draw_roles(units, plan, 0, range(2000)) > 0).mean(axis=0)
    assert chance[3::4].min() > 2 * chance[::4].max()
    assert_allclose((chance * left).reshape(50, 4).mean(axis=0), 0.5 * weight[:4], rtol=0.05)


def test_folds_are_balanced_within_arms_and_keep_clusters_whole():
    X, y = np.random.default_rng(0).normal(size=(2, 200))
    folds = assign_folds(causal_sample(X[:, None], y, TREATED), 5, 0)
    assert_array_equal(np.bincount(folds[TREATED]), [8] * 5)
    assert_array_equal(np.bincount(folds[~TREATED]), [32] * 5)
    folds = assign_folds(causal_sample(X[:, None], y, TREATED, groups=CLUSTER), 5, 0)
    assert_array_equal(np.bincount(np.unique([folds, CLUSTER], axis=1)[0]), [8] * 5)
