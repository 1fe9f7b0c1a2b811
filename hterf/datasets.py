"""Simulated studies whose true effects are known.

All but `make_customers` and `make_retention` are the designs in section 5 of Jocteur,
Maume-Deschamps and Ribereau (2024). Columns are numbered from 0 here, and from 1 in the paper.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hterf._input.arguments import count

__all__ = [
    "Simulation",
    "make_cubic",
    "make_customers",
    "make_ishigami",
    "make_linear_baseline",
    "make_retention",
    "make_sine",
    "make_steps",
]

_Floats = NDArray[np.float64]
_Seed = int | np.random.Generator | None


@dataclass(frozen=True, eq=False)
class Simulation:
    """One simulated study.

    Attributes
    ----------
    X : ndarray or data frame of shape (n_samples, n_features)
        The features.
    y : ndarray of shape (n_samples,)
        The observed outcome.
    treatment : ndarray of shape (n_samples,)
        1 for treated rows and 0 for controls; with several arms, their labels.
    effect : ndarray of shape (n_samples,) or (n_samples, n_arms - 1)
        The true mean effect of the treatment at each row's features.
    propensity : ndarray of shape (n_samples,) or (n_samples, n_arms)
        The true probability of treatment, or of each arm, at each row's features.
    """

    X: Any
    y: _Floats
    treatment: np.ndarray
    effect: _Floats
    propensity: _Floats


def make_sine(
    n_samples: int = 10_000,
    n_features: int = 10,
    *,
    baseline_scale: float = 1.0,
    noise: float = 0.0,
    random_state: _Seed = None,
) -> Simulation:
    """Simulate a 50/50 trial with a smooth effect under a wavy baseline (Tables 2 and 3).

    `y = baseline_scale cos(2 x1 + 3 x2) + w sin(x0)`, with X uniform on [0, 1].

    Parameters
    ----------
    n_samples, n_features : int
        The shape of X, with at least 3 columns.
    baseline_scale : float
        The paper's beta: 5, 1 or 0.2.
    noise : float
        Standard deviation of normal noise added to y. The paper adds none.
    random_state : int, numpy.random.Generator or None
        The seed.
    """
    rng = np.random.default_rng(random_state)
    X = _uniform(rng, n_samples, n_features, least=3)
    baseline = baseline_scale * np.cos(2 * X[:, 1] + 3 * X[:, 2])
    return _observe(rng, X, baseline, np.sin(X[:, 0]), noise)


def make_cubic(
    n_samples: int = 10_000, n_features: int = 3, *, noise: float = 0.0, random_state: _Seed = None
) -> Simulation:
    """Simulate a 50/50 trial whose outcome is cubic in the treatment (Table 4).

    `y = sin(x0) (w + 2)^3 + cos(x1)`, with X uniform on [-pi, pi], so the effect is `19 sin(x0)`.
    It needs 2 columns. The parameters are those of `make_sine`.
    """
    rng = np.random.default_rng(random_state)
    X = np.pi * (2 * _uniform(rng, n_samples, n_features, least=2) - 1)
    sine = np.sin(X[:, 0])
    return _observe(rng, X, 8 * sine + np.cos(X[:, 1]), 19 * sine, noise)


def make_steps(
    n_samples: int = 1_600,
    n_features: int = 10,
    *,
    confounded: bool = False,
    heterogeneous: bool = True,
    noise: float = 1.0,
    random_state: _Seed = None,
) -> Simulation:
    """Simulate the designs of Athey, Tibshirani and Wager (2019) (Tables 5 to 7).

    `y = m + (w - e) tau + noise`, with X uniform on [0, 1]. The effect `tau` and the mean outcome
    `m` are each scaled to a standard deviation of 1 in the population, unless constant.

    Parameters
    ----------
    n_samples, n_features : int
        The shape of X, with at least 2 columns.
    confounded : bool
        If true, both the propensity `e` and `m` depend on x0. Otherwise `e` is one half.
    heterogeneous : bool
        If true, `tau` is the product of a soft step in x0 and one in x1. Otherwise it is 0.
    noise : float
        Standard deviation of the normal noise.
    random_state : int, numpy.random.Generator or None
        The seed.
    """

    def surfaces(x0: _Floats, x1: _Floats) -> tuple[_Floats, _Floats, _Floats]:
        effect = _soft_step(x0) * _soft_step(x1) if heterogeneous else np.zeros_like(x0)
        if not confounded:
            return effect, np.full_like(x0, 0.5), effect / 2
        propensity = (1 + 20 * x0 * (1 - x0) ** 3) / 4  # (1 + the Beta(2, 4) density) / 4
        return effect, propensity, 2 * x0 - 1 + propensity * effect

    rng = np.random.default_rng(random_state)
    X = _uniform(rng, n_samples, n_features, least=2)
    effect, propensity, mean = surfaces(X[:, 0], X[:, 1])

    # Scales come from a grid, not from the sample, so that every draw has the same truth.
    midpoints = (np.arange(200) + 0.5) / 200
    grid_effect, _, grid_mean = surfaces(*np.meshgrid(midpoints, midpoints))
    effect = effect / (grid_effect.std() or 1.0)
    mean = mean / (grid_mean.std() or 1.0)
    return _observe(rng, X, mean - propensity * effect, effect, noise, propensity)


def make_linear_baseline(
    n_samples: int = 10_000, n_features: int = 10, *, noise: float = 0.0, random_state: _Seed = None
) -> Simulation:
    """Simulate a 50/50 trial whose baseline a linear model fits exactly (Table 8).

    `y = 2 x1 + 3 x2 + w sin(x0)`, with X uniform on [0, 1].
    It needs 3 columns. The parameters are those of `make_sine`.
    """
    rng = np.random.default_rng(random_state)
    X = _uniform(rng, n_samples, n_features, least=3)
    return _observe(rng, X, 2 * X[:, 1] + 3 * X[:, 2], np.sin(X[:, 0]), noise)


def make_ishigami(
    n_samples: int = 10_000, n_features: int = 3, *, noise: float = 0.0, random_state: _Seed = None
) -> Simulation:
    """Simulate a 50/50 trial whose effect is a sharp interaction (Table 9).

    `y = sin(x0) + 7 sin(x1)^2 + w 0.3 x2^4 sin(x0)`, with X uniform on [-pi, pi].
    It needs 3 columns. The parameters are those of `make_sine`.
    """
    rng = np.random.default_rng(random_state)
    X = np.pi * (2 * _uniform(rng, n_samples, n_features, least=3) - 1)
    sine = np.sin(X[:, 0])
    return _observe(rng, X, sine + 7 * np.sin(X[:, 1]) ** 2, 0.3 * X[:, 2] ** 4 * sine, noise)


def make_customers(
    n_samples: int = 5_000,
    *,
    confounded: bool = False,
    backend: Literal["pandas", "polars", "pyarrow"] = "pandas",
    random_state: _Seed = None,
) -> Simulation:
    """Simulate the effect of a voucher on spending, with columns of mixed types.

    X is a data frame of `age`, `income` (15% missing), `visits`, `member` (boolean), and `city`
    and `channel` (text). The voucher works best on the young, in Lyon and Lille, and on
    non-members. `income` and `visits` move spending but not the effect; `channel` moves neither.

    Parameters
    ----------
    n_samples : int
        The number of rows.
    confounded : bool
        If true, members and frequent visitors get the voucher more often. Otherwise half do.
    backend : {"pandas", "polars", "pyarrow"}
        The library that holds X. It must be installed.
    random_state : int, numpy.random.Generator or None
        The seed.
    """
    import narwhals

    count(n_samples, "n_samples")
    rng = np.random.default_rng(random_state)
    age = rng.integers(18, 80, n_samples)
    income = rng.lognormal(np.log(30_000), 0.4, n_samples).round(-2)
    visits = rng.poisson(4, n_samples)
    member = rng.random(n_samples) < 0.3
    city = rng.choice(["Bordeaux", "Lille", "Lyon", "Nantes", "Paris"], n_samples)
    columns = {
        "age": age,
        "income": np.where(rng.random(n_samples) < 0.15, np.nan, income),
        "visits": visits,
        "member": member,
        "city": city.tolist(),
        "channel": rng.choice(["app", "shop", "web"], n_samples).tolist(),
    }
    X = narwhals.from_dict(columns, backend=backend).to_native()

    baseline = 40 + income / 2_000 + 3 * visits + 10 * member
    effect = 8 / (1 + np.exp((age - 40) / 5)) + 4 * np.isin(city, ["Lille", "Lyon"]) - 3 * member
    log_odds = 0.25 * (visits - 4) + (member - 0.3) if confounded else np.zeros(n_samples)
    return _observe(rng, X, baseline, effect, 6.0, 1 / (1 + np.exp(-log_odds)))


def make_retention(
    n_samples: int = 15_000,
    *,
    backend: Literal["pandas", "polars", "pyarrow"] = "pandas",
    random_state: _Seed = None,
) -> Simulation:
    """Simulate a trial of two ways to keep subscribers. y is 1 for those who leave.

    The arms are "none", "call" and "discount", in equal shares and in that order in `effect` and
    `propensity`. X is a data frame of `tenure` (months), `fee`, `complaints`, `hours` of use (10%
    missing), `contract` and `region`. A call keeps those who have complained, and reminds those
    who hardly use the service to cancel it. A discount keeps those on a high monthly fee. The
    parameters are those of `make_customers`.
    """
    import narwhals

    count(n_samples, "n_samples")
    rng = np.random.default_rng(random_state)
    tenure = np.ceil(rng.gamma(1.5, 16, n_samples)).astype(np.int64)
    fee = rng.lognormal(np.log(30), 0.35, n_samples).round(2)
    complaints = rng.poisson(0.4, n_samples)
    hours = rng.gamma(2, 10, n_samples).round(1)
    contract = rng.choice(["monthly", "yearly"], n_samples, p=[0.65, 0.35])
    columns = {
        "tenure": tenure,
        "fee": fee,
        "complaints": complaints,
        "hours": np.where(rng.random(n_samples) < 0.1, np.nan, hours),
        "contract": contract.tolist(),
        "region": rng.choice(["east", "north", "south", "west"], n_samples).tolist(),
    }
    X = narwhals.from_dict(columns, backend=backend).to_native()

    dear = (contract == "monthly") / (1 + np.exp((32 - fee) / 3))
    upset, idle = np.minimum(complaints, 2), np.exp(-hours / 6)
    untreated = -1.2 + 0.9 * upset + 0.9 * dear - 0.6 * (contract == "yearly") - tenure / 60
    log_odds = np.column_stack([0 * dear, 1.5 * idle - 1.1 * upset, -0.05 - 1.1 * dear])
    risks = 1 / (1 + np.exp(-untreated[:, None] - log_odds))
    arm = rng.integers(3, size=n_samples)
    y = 1.0 * (rng.random(n_samples) < risks[np.arange(n_samples), arm])
    labels = np.array(["none", "call", "discount"])[arm]
    return Simulation(X, y, labels, risks[:, 1:] - risks[:, :1], np.full(risks.shape, 1 / 3))


def _soft_step(x: _Floats) -> _Floats:
    return 1 + 1 / (1 + np.exp(-20 * (x - 1 / 3)))


def _uniform(rng: np.random.Generator, n_samples: int, n_features: int, least: int) -> _Floats:
    return rng.random((count(n_samples, "n_samples"), count(n_features, "n_features", least)))


def _observe(
    rng: np.random.Generator,
    X: Any,
    baseline: _Floats,
    effect: _Floats,
    noise: float,
    propensity: _Floats | float = 0.5,
) -> Simulation:
    """Assign the treatment w and draw y = baseline + w effect + noise."""
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise must be a finite standard deviation, 0 or more; got {noise!r}.")
    n_samples = len(effect)
    treatment = (rng.random(n_samples) < propensity).astype(np.int64)
    y = baseline + treatment * effect + noise * rng.standard_normal(n_samples)
    return Simulation(X, y, treatment, effect, np.full(n_samples, propensity))
