"""Reading several arms, doses, instruments and censored times."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hterf._input.sample import causal_sample, dose_sample, instrument_sample, survival_sample
from hterf._input.treatment import MAX_ARMS

N = 1000
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(N, 2)), columns=["a", "b"])
Y = RNG.normal(size=N)
SHARES = {"a": 0.6, "b": 0.3, "c": 0.1}
ARM = RNG.choice(3, N, p=list(SHARES.values()))
OFFER = np.array(list(SHARES))[ARM]
DOSE = RNG.uniform(5, 15, N) * (RNG.random(N) < 0.7)
Z = RNG.integers(2, size=N)
TOOK = Z * (RNG.random(N) < 0.6)
TIME, EVENT = RNG.exponential(10, N).round(), RNG.random(N) < 0.7


def arms(treatment=OFFER, X=X, control="a", **keywords):
    return causal_sample(X, Y, treatment, control=control, most_arms=MAX_ARMS, **keywords)


def test_the_control_comes_first_and_the_others_sorted():
    labels = np.array([0, 5, 10, 1000])[np.arange(N) % 4]
    sample = arms(pd.Categorical(labels, [1000, 7, 10, 5, 0]), control=10)
    assert sample.treatments == (10, 0, 5, 1000)
    assert_array_equal(np.array(sample.treatments)[sample.arm], labels)
    assert len(arms(np.arange(N) % MAX_ARMS, control=0).treatments) == MAX_ARMS


@pytest.mark.parametrize(
    ("treatment", "control", "cause"),
    [
        (ARM, None, "Say which is the control"),
        (OFFER, "none", "control='none' is not a label"),
        (np.where(np.arange(N) < 3, "d", OFFER), "a", "too few rows in arm 'd': 3 of"),
        (np.eye(3)[ARM], 0, "one label for each row"),
        (pd.DataFrame({"mail": Z, "call": TOOK}), 0, "one label for each row"),
        (DOSE, 0, "from 2 to 64 labels.*DoseForest"),
    ],
)
def test_unusable_arms(treatment, control, cause):
    with pytest.raises(ValueError, match=cause):
        arms(treatment, control=control)


def test_estimators_of_two_arms_point_to_the_one_for_several():
    with pytest.raises(ValueError, match=r"exactly two labels.*CausalForest"):
        causal_sample(X, Y, OFFER, control="a")


BY_ROW = {label: np.full(N, SHARES[label]) for label in "cba"}


@pytest.mark.parametrize(
    "given",
    [
        SHARES,
        pd.Series(SHARES)[::-1],
        BY_ROW | {"a": 0.6},
        pd.DataFrame(BY_ROW),
        pl.DataFrame(BY_ROW),
        pa.table(BY_ROW),
    ],
)
def test_propensities_are_matched_by_label(given):
    assert_allclose(arms(propensity=given).propensity, np.tile([0.6, 0.3, 0.1], (N, 1)))


def test_two_arms_take_a_mapping_too_and_names_may_spell_numbers():
    frame = pl.DataFrame({"1": np.full(N, 0.52), "0": np.full(N, 0.48)})
    for given in ({0: 0.48, 1: 0.52}, frame, 0.52):
        assert_allclose(causal_sample(X, Y, Z, propensity=given).propensity[0], [0.48, 0.52])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (0.3, "each of the 3 arms by its label"),
        (np.full((N, 3), 1 / 3), "each of the 3 arms by its label"),
        ({"a": 0.6, "b": 0.3, "C": 0.1}, "has the keys 'a', 'b', 'C'"),
        ({"b": 0.3, "c": 0.1}, "one chance for each arm"),
        (SHARES | {"c": 0.2}, "must sum to 1"),
        (SHARES | {"c": -0.1}, r"propensity\['c'\] must"),
        ({"a": 0.6, "b": 0.4, "c": np.zeros(N)}, "0 for the arm that the row got"),
        (BY_ROW | {"a": 0.6 * (ARM == 0)}, r"propensity\['a'\] must lie strictly"),
    ],
)
def test_unusable_propensities(given, cause):
    with pytest.raises(ValueError, match=cause):
        arms(propensity=given)


def test_an_arm_may_be_closed_to_some_rows():
    closed = X["a"] < 0
    offer = np.where(closed & (ARM == 2), "b", OFFER)
    sample = arms(offer, propensity={"a": 0.6, "b": 0.3 + 0.1 * closed, "c": 0.1 * ~closed})
    assert_array_equal(sample.propensity[:, 2] == 0, closed)


@pytest.mark.parametrize("copy", [OFFER, ARM == 2, ARM > 0])
def test_a_copy_of_any_arm_is_refused(copy):
    with pytest.raises(ValueError, match="'v' of X is the treatment"):
        arms(X=X.assign(v=copy))


def test_a_dose():
    sample = dose_sample(X, pd.Series(Y, name="sales"), DOSE)
    assert_array_equal(sample.dose, DOSE)
    assert (sample.treatments, sample.outcome_name) == ((), "sales")
    for dose, cause in (np.full(N, 3), "is 3 in every row"), (OFFER, "must hold numbers"):
        with pytest.raises(ValueError, match=f"^treatment.*{cause}"):
            dose_sample(X, Y, dose)


@pytest.mark.parametrize("copy", [DOSE, -np.log1p(DOSE), DOSE.round()])
def test_a_copy_of_the_dose_is_refused(copy):
    with pytest.raises(ValueError, match="'v' of X is the treatment"):
        dose_sample(X.assign(v=copy), Y, DOSE)


def test_an_instrument_is_what_was_assigned():
    sample = instrument_sample(X, Y, TOOK == 1, 3 + 4 * Z, propensity=0.52)
    assert sample.treatments == (3, 7) and sample.dose is None
    assert_array_equal(sample.arm, Z)
    assert_array_equal(sample.uptake, TOOK)
    assert_allclose(sample.propensity[:, 1], 0.52)
    assert_array_equal(instrument_sample(X, Y, TOOK, DOSE).dose, DOSE)
    assert_array_equal(
        instrument_sample(X, Y, TOOK, Z, schema=sample.schema, treatments=()).dose, Z
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"instrument": X["a"] > 0}, "column 'a' decides the instrument"),
        ({"X": X.assign(v=Z)}, "'v' of X is the instrument"),
        ({"instrument": X["b"] / 1000}, "'b' of X is the instrument"),
        ({"X": X.assign(v=TOOK)}, "'v' of X is the treatment"),
        ({"instrument": np.column_stack([Z, DOSE])}, "instrument must be one column"),
        ({"instrument": None}, "instrument is required"),
        ({"instrument": np.arange(N) < 3}, "instrument has too few rows"),
        ({"treatment": np.zeros(N)}, "treatment is 0 in every row"),
        ({"instrument": DOSE, "propensity": 0.5}, "Leave propensity out"),
    ],
)
def test_unusable_instruments(changes, cause):
    with pytest.raises(ValueError, match=cause):
        instrument_sample(**{"X": X, "y": Y, "treatment": TOOK, "instrument": Z} | changes)


def test_times_may_be_timedeltas():
    plain = survival_sample(X, TIME, OFFER, EVENT, 12, control="a")
    assert (plain.horizon, plain.time_unit, plain.y.min()) == (12, None, 0)
    assert_array_equal(plain.event, EVENT)
    deltas = pd.to_timedelta(TIME, "D")
    for y, horizon in (
        (deltas, datetime.timedelta(12)),
        (list(deltas.to_pytimedelta()), np.timedelta64(288, "h")),
    ):
        sample = survival_sample(X, y, Z, np.ones(N), horizon)
        assert (sample.horizon, sample.time_unit) == (12, "days")
        assert_array_equal(sample.y, TIME)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"event": EVENT + 1}, r"has 2 \(\d+ rows\), 1 \("),
        ({"event": ARM}, r"event must be 1 or True.*2 \("),
        ({"event": np.where(EVENT, "died", "alive")}, "'died'"),
        ({"event": np.where(ARM == 2, np.nan, EVENT)}, r"missing \("),
        ({"event": None}, "event is required"),
        ({"X": X.assign(v=~EVENT)}, "'v' of X is the event"),
        ({"y": TIME - 1}, "y is negative"),
        ({"y": pd.to_timedelta(TIME, "D")}, "Pass a timedelta"),
        ({"y": pd.to_datetime(TIME, unit="D")}, "holds dates"),
        ({"horizon": datetime.timedelta(12)}, "does not hold timedeltas"),
        ({"horizon": 0}, "horizon must be a positive"),
        ({"horizon": None}, "horizon must be a positive"),
    ],
)
def test_unusable_times(changes, cause):
    arguments = {"X": X, "y": TIME, "treatment": Z, "event": EVENT, "horizon": 12}
    with pytest.raises(ValueError, match=cause):
        survival_sample(**arguments | changes)
