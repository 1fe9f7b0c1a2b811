"""Fit and score on a Dask DataFrame that no one machine holds."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from hterf._estimators.causal_forest import CausalForest
from hterf._estimators.hterf import HTERF
from hterf._inference.averages import TARGETS
from hterf._inference.estimates import Estimate
from hterf._inference.pooling import Average, pooled_average, pooled_model, pooled_schema
from hterf._input.arguments import count
from hterf._input.column import as_label
from hterf._input.sample import Sample, causal_sample
from hterf._input.schema import Schema
from hterf._input.values import show, show_all
from hterf._scoring.file_format import Contents
from hterf._scoring.model import SumModel, check_level
from hterf._scoring.scorer import Scorer, as_scorer

try:
    import dask
    import dask.dataframe as dd
    import pandas as pd
    from dask.dataframe.dispatch import concat
    from dask.sizeof import sizeof
except ImportError as error:
    raise ImportError('hterf.dask needs Dask: pip install "dask[dataframe,distributed]"') from error

__all__ = ["ShardedFit", "fit", "predict", "predict_interval"]

_ROWS_PER_SHARD = 1_000_000


@dataclass(frozen=True)
class ShardedFit:
    """What `fit` returns.

    Attributes
    ----------
    scorer : Scorer
        The shards' models, averaged. Score with it, or `save` it.
    shard_rows : tuple of int
        The rows of positive weight in each shard.
    """

    scorer: Scorer
    shard_rows: tuple[int, ...]
    _shares: np.ndarray = field(repr=False)
    _averages: list[dict[str, Average | str]] = field(repr=False)

    def average_effect(self, target: str = "all", *, level: float = 0.95) -> Estimate:
        """Pool the shards' doubly robust averages. The arguments are as for one forest's."""
        if target not in TARGETS:
            raise ValueError(f"target must be one of {show_all(TARGETS)}, not {show(target)}.")
        estimates = []
        for number, averages in enumerate(self._averages, 1):
            if isinstance(estimate := averages[target], str):
                raise ValueError(f"In shard {number} of {len(self._averages)}: {estimate}")
            estimates.append(estimate)
        return pooled_average(estimates, self._shares, level, self.scorer._contents.model.bound)


def fit(
    estimator: CausalForest | HTERF,
    data: dd.DataFrame,
    *,
    y: Hashable,
    treatment: Hashable,
    features: Sequence[Hashable] | None = None,
    sample_weight: Hashable | None = None,
    groups: Hashable | None = None,
    propensity: Hashable | float | None = None,
    n_shards: int | None = None,
) -> ShardedFit:
    """Deal the rows into random shards, fit a copy of a forest on each, and average the copies.

    Parameters
    ----------
    estimator : CausalForest or HTERF
        It is left unfitted. Its `random_state` also decides the shards.
    data : dask.dataframe.DataFrame
        Its rows may be in any order.
    y, treatment, sample_weight, groups : column names
        As in `CausalForest.fit`. A cluster stays whole, even if it spans partitions.
    features : list of column names, optional
        By default, every column that has no other role.
    propensity : column name or float, optional
    n_shards : int, optional
        By default, one for each million rows, which takes a pass over the data to count them.
        Use as few as the workers' memory allows.
    """
    if not isinstance(estimator, (CausalForest, HTERF)):
        raise TypeError(f"estimator must be a CausalForest or an HTERF, not {show(estimator)}.")
    _check_frame(data)
    roles = _Roles.of(data, features, y, treatment, sample_weight, groups, propensity)
    data = data[roles.columns]
    if n_shards is None:
        n_shards = max(1, math.ceil(len(data) / _ROWS_PER_SHARD))
    n_shards = count(n_shards, "n_shards")
    random = check_random_state(estimator.random_state)
    key, *seeds = random.randint(2**31 - 1, size=1 + n_shards).tolist()

    # Every task is deterministic, so Dask can redo what a lost worker held.
    dealt = [
        dask.delayed(_deal, nout=n_shards)(partition, groups, n_shards, key, number)
        for number, partition in enumerate(data.to_delayed())
    ]
    shards = [dask.delayed(_Shard)(pieces, roles, k) for k, pieces in enumerate(zip(*dealt))]
    surveys = [dask.delayed(_survey)(shard, estimator.control) for shard in shards]
    common = dask.delayed(_agree)(surveys)
    copies = (clone(estimator).set_params(random_state=seed, verbose=False) for seed in seeds)
    fitted = [dask.delayed(_fit_shard)(copy, shard, common) for copy, shard in zip(copies, shards)]
    (schema, treatments), *results = dask.compute(common, *fitted)

    models, averages, weights, shard_rows = zip(*results)
    shares = np.divide(weights, sum(weights))
    scorer = Scorer(Contents(pooled_model(models, shares), schema, treatments))
    return ShardedFit(scorer, shard_rows, shares, list(averages))


def predict(model: Any, data: dd.DataFrame) -> dd.Series:
    """Score each partition lazily with a Scorer or a fitted forest, keeping the index of `data`."""
    return _map_scorer(_predict, model, data)


def predict_interval(model: Any, data: dd.DataFrame, level: float = 0.95) -> dd.DataFrame:
    """Like `predict`, for intervals: a lazy frame with the columns "lower" and "upper"."""
    check_level(level)
    return _map_scorer(_predict_interval, model, data, level)


def _map_scorer(function: Any, model: Any, data: dd.DataFrame, *arguments: Any) -> Any:
    _check_frame(data)
    scorer = as_scorer(model)
    meta = function(dd.utils.make_meta(data), scorer, *arguments)  # a missing column fails now
    # As a task of its own, the model travels once to each worker, not once with each partition.
    return data.map_partitions(function, dask.delayed(scorer), *arguments, meta=meta)


def _predict(partition: pd.DataFrame, scorer: Scorer) -> pd.Series:
    name = "effect" if scorer.treatments else "prediction"
    return pd.Series(scorer.predict(partition, n_jobs=1), partition.index, name=name)


def _predict_interval(partition: pd.DataFrame, scorer: Scorer, level: float) -> pd.DataFrame:
    ends = scorer.predict_interval(partition, level, n_jobs=1)
    return pd.DataFrame(ends, partition.index, ["lower", "upper"])


def _check_frame(data: Any) -> None:
    if not isinstance(data, dd.DataFrame):
        raise TypeError(
            f"data must be a Dask DataFrame, not {type(data).__name__}. "
            "For data in memory, call the forest's own methods."
        )


@dataclass(frozen=True)
class _Roles:
    """Which columns hold each argument of a fit."""

    features: list[Hashable]
    named: dict[str, Hashable]
    propensity: Any  # a number for all rows, or None

    @classmethod
    def of(cls, data: dd.DataFrame, features: Any, *others: Any) -> _Roles:
        given = dict(zip(("y", "treatment", "sample_weight", "groups", "propensity"), others))
        named = {role: name for role, name in given.items() if name is not None}
        constant = isinstance(given["propensity"], Real) and given["propensity"] not in data.columns
        propensity = named.pop("propensity") if constant else None
        for role, name in named.items():
            _check_column(data, role, name)
        if features is None:
            features = [name for name in data.columns if name not in named.values()]
        if isinstance(features, str):
            raise TypeError(f"features must be a list of column names, such as [{features!r}].")
        for name in features:
            _check_column(data, "features", name)
        return cls(list(features), named, propensity)

    @property
    def columns(self) -> list[Hashable]:
        return list(dict.fromkeys([*self.features, *self.named.values()]))


def _check_column(data: dd.DataFrame, role: str, name: Any) -> None:
    if not isinstance(name, (str, Integral, tuple)):
        raise TypeError(f"{role} must name a column of data, not be a {type(name).__name__}.")
    if name not in data.columns:
        raise ValueError(
            f"{role} names {show(name)}, but data's columns are {show_all(list(data.columns), 10)}."
        )


def _deal(
    partition: pd.DataFrame, groups: Hashable | None, n_shards: int, key: int, number: int
) -> list[pd.DataFrame]:
    """A partition's rows for each shard. A cluster's shard follows from its id alone."""
    if groups is None:
        shard = np.random.default_rng([key, number]).integers(n_shards, size=len(partition))
    else:
        codes, ids = pd.factorize(partition[groups], use_na_sentinel=False)
        # One partition may hold as 7.0 or " a" what another holds as 7 or "a".
        spelled = np.array(["" if pd.isna(id) else str(as_label(id)) for id in ids], object)
        hashes = pd.util.hash_array(spelled, hash_key=f"{key:016}", categorize=False)
        shard = (hashes % n_shards).astype(np.intp)[codes]
    ends = np.bincount(shard, minlength=n_shards).cumsum()[:-1]
    return [partition.take(rows) for rows in np.split(shard.argsort(kind="stable"), ends)]


class _Shard:
    def __init__(self, pieces: Sequence[pd.DataFrame], roles: _Roles, number: int) -> None:
        # Dask's concat keeps a category dtype whose levels differ among partitions.
        self.frame = concat(list(pieces)).reset_index(drop=True)
        self.roles, self.number = roles, number

    def __sizeof__(self) -> int:
        """Workers decide by this when to spill to disk."""
        return sizeof(self.frame)

    def sample(self, **options: Any) -> Sample:
        arguments = {role: self.frame[name] for role, name in self.roles.named.items()}
        arguments = {"y": None, "treatment": None, "propensity": self.roles.propensity} | arguments
        try:
            return causal_sample(self.frame[self.roles.features], **arguments, **options)
        except ValueError as error:
            raise ValueError(
                f"In shard {self.number + 1}, of {len(self.frame):,} rows: {error} "
                "If only the shard is too small, lower n_shards."
            ) from None


_Survey = tuple[Schema, tuple[Any, ...]]


def _survey(shard: _Shard, control: Any) -> _Survey:
    """Check a shard as any fit would, and report its columns and treatment labels."""
    sample = shard.sample(control=control)
    return sample.schema, sample.treatments


def _agree(surveys: list[_Survey]) -> _Survey:
    schemas, labels = zip(*surveys)
    if len(pairs := list(dict.fromkeys(labels))) > 1:
        raise ValueError(
            f"treatment must have exactly two labels, but shards have {show_all(pairs)}. "
            "Keep the rows of two arms, and spell each in one way."
        )
    return pooled_schema(schemas), labels[0]


def _fit_shard(
    forest: Any, shard: _Shard, common: _Survey
) -> tuple[SumModel, dict[str, Average | str], float, int]:
    """The model, each target's average or why it has none, the total weight and the rows."""
    sample = shard.sample(schema=common[0], treatments=common[1])
    forest = clone(forest)
    forest._is_shard = True
    forest._fit_sample(sample)
    averages: dict[str, Average | str] = {}
    for target in TARGETS:
        try:
            averages[target] = Average.of(forest._scores(), target)
        except ValueError as refusal:
            averages[target] = str(refusal)
    name = shard.roles.named.get("sample_weight")
    weight = len(sample.y) if name is None else shard.frame[name].astype(float).sum()
    return forest._model, averages, float(weight), len(sample.y)
