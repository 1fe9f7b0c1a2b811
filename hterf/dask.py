"""Fit and score on a Dask DataFrame that no one machine holds."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from itertools import permutations, product
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from hterf._estimators.effect_forest import EffectForest
from hterf._estimators.forest import describe
from hterf._estimators.hterf import HTERF
from hterf._inference.averages import SCALES, check_choice, check_scale, position_of
from hterf._inference.estimates import Estimate, NotEstimable, Statistic
from hterf._inference.pooling import pooled_average, shard_average
from hterf._inference.tables import Estimates, Refusal, attempt, for_each_arm
from hterf._input.arguments import count
from hterf._input.sample import Sample
from hterf._input.values import show, show_all
from hterf._scoring.file_format import Contents
from hterf._scoring.model import check_level
from hterf._scoring.pooling import pooled_contents
from hterf._scoring.scorer import Scorer, as_scorer

try:
    import dask
    import dask.dataframe as dd
    import pandas as pd

    from hterf._shards import Piece, joined, split_partition, spread_alike_rows
except ImportError as error:
    raise ImportError('hterf.dask needs Dask: pip install "dask[dataframe,distributed]"') from error

__all__ = ["ShardedFit", "fit", "predict", "predict_interval"]

_ROWS_PER_SHARD = 1_000_000
_MOST_PAIRED_ARMS = 8  # a shard averages every pair while it has its rows, in quadratic time


class _Averages(NamedTuple):
    """All that a shard can be asked once its rows are gone."""

    arms: tuple[Any, ...]  # empty for a dose or an instrument
    targets: tuple[str, ...]
    means: dict[tuple[int, int, str, str], list[Statistic] | Refusal]  # arm, versus, target, scale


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
    _averages: list[_Averages] = field(repr=False)

    def average_effect(
        self,
        target: str = "all",
        *,
        scale: str = "difference",
        versus: Any = None,
        level: float = 0.95,
    ) -> Any:
        """Pool the shards' doubly robust averages. Arguments and result are as for one forest.

        With more than eight arms, `versus` can only be the control.
        """
        arms, targets, means = self._averages[0]
        check_choice(target, targets, "target")
        check_scale(scale, bool(arms))
        other = 0 if versus is None else position_of(versus, arms)
        if other and (0, other, target, scale) not in means:
            raise ValueError(
                f"With more than {_MOST_PAIRED_ARMS} arms, shards compare each with the control "
                f"alone. Fit with control={show(versus)}, and leave versus out."
            )

        def pooled(arm: int) -> Estimate:
            shards = []
            for number, averages in enumerate(self._averages, 1):
                if isinstance(own := averages.means[arm, other, target, scale], Refusal):
                    raise NotEstimable(f"in shard {number} of {len(self._averages)}, {own.reason}")
                shards.append(own)
            bound = self.scorer._contents.model.bound
            return pooled_average(shards, self._shares, level, bound, scale)

        return for_each_arm("the average effect", arms, other, pooled, Estimates)


def fit(
    estimator: EffectForest | HTERF,
    data: dd.DataFrame,
    *,
    y: Hashable,
    treatment: Hashable,
    instrument: Hashable | None = None,
    event: Hashable | None = None,
    features: Sequence[Hashable] | None = None,
    sample_weight: Hashable | None = None,
    frequency: Hashable | None = None,
    groups: Hashable | None = None,
    propensity: Any = None,
    n_shards: int | None = None,
) -> ShardedFit:
    """Divide the rows into random shards, fit a copy of a forest on each, and average the copies.

    Parameters
    ----------
    estimator : CausalForest, DoseForest, InstrumentalForest, CausalSurvivalForest or HTERF
        It is left unfitted. Its `random_state` also decides the shards.
    data : dask.dataframe.DataFrame
        Neither the order of its rows nor their partitions change the result.
    y, treatment, instrument, event, sample_weight, frequency, groups : column names
        As in the estimator's `fit`. A cluster stays whole, even if it spans partitions.
    features : list of column names, optional
        By default, every column that has no other role.
    propensity : column name or float, or a mapping from each arm to one of those, optional
    n_shards : int, optional
        By default, one for each million rows, which takes a pass over the data to count them.
        Use as few as the workers' memory allows.
    """
    if not isinstance(estimator, (EffectForest, HTERF)):
        raise TypeError(
            "estimator must be a CausalForest, a DoseForest, an InstrumentalForest, a "
            f"CausalSurvivalForest or an HTERF, not {show(estimator)}."
        )
    _check_frame(data)
    given = {"y": y, "treatment": treatment, "instrument": instrument, "event": event}
    given |= {"sample_weight": sample_weight, "frequency": frequency, "groups": groups}
    roles = _Roles.of(data, features, given, propensity)
    for role in sorted(
        roles.named.keys() & ({"instrument", "event"} - signature(estimator.fit).parameters.keys())
    ):
        raise TypeError(f"{type(estimator).__name__} takes no {role}. Leave {role}= out.")
    data = data[roles.columns]
    if n_shards is None:
        n_shards = max(1, math.ceil(len(data) / _ROWS_PER_SHARD))
    n_shards = count(n_shards, "n_shards")
    random = check_random_state(estimator.random_state)
    key, *seeds = random.randint(2**31 - 1, size=1 + n_shards).tolist()

    # Every task is deterministic, so Dask can redo what a lost worker held.
    split = dask.delayed(split_partition, nout=n_shards)
    pieces = [split(part, roles.features, groups, n_shards, key) for part in data.to_delayed()]
    if groups is None and n_shards > 1:
        assigned = treatment if instrument is None else instrument
        spread = dask.delayed(spread_alike_rows, nout=n_shards)
        pieces = [spread(shard, assigned, n_shards) for shard in zip(*pieces)]
    copies = (clone(estimator).set_params(random_state=seed, verbose=False) for seed in seeds)
    tasks = [
        dask.delayed(_fit_shard)(copy, shard, roles, number, n_shards)
        for number, (copy, shard) in enumerate(zip(copies, zip(*pieces)), 1)
    ]
    contents, averages, shard_rows, weights, strengths = zip(*dask.compute(*tasks))

    if len(labels := list(dict.fromkeys(shard.treatments for shard in contents))) > 1:
        raise ValueError(
            f"Every shard must have the same arms, but they have {show_all(labels)}. Spell each "
            "arm in one way. If one is rare, lower n_shards or leave its rows out."
        )
    precisions = np.multiply(weights, strengths)
    pooled = pooled_contents(contents, precisions / precisions.sum())
    metadata = describe(estimator, sum(shard_rows)) | {"n_shards": n_shards}
    scorer = Scorer(pooled._replace(metadata=metadata))
    return ShardedFit(scorer, shard_rows, np.divide(weights, sum(weights)), list(averages))


def predict(model: Any, data: dd.DataFrame) -> dd.Series | dd.DataFrame:
    """Score each partition lazily with a Scorer or a fitted forest, keeping the index of `data`.

    More than two arms give a frame, with a column under each label but the control's.
    """
    return _map_scorer(_predict, model, data)


def predict_interval(model: Any, data: dd.DataFrame, level: float = 0.95) -> dd.DataFrame:
    """Like `predict`, for intervals: a lazy frame with the columns "lower" and "upper".

    With more than two arms, those of the arm "coupon" are "coupon_lower" and "coupon_upper".
    """
    check_level(level)
    return _map_scorer(_predict_interval, model, data, level)


def _map_scorer(function: Any, model: Any, data: dd.DataFrame, *arguments: Any) -> Any:
    _check_frame(data)
    scorer = as_scorer(model)
    meta = function(dd.utils.make_meta(data), scorer, *arguments)  # a missing column fails now
    # As a task of its own, the model travels once to each worker, not once with each partition.
    return data.map_partitions(function, dask.delayed(scorer), *arguments, meta=meta)


def _predict(partition: pd.DataFrame, scorer: Scorer) -> pd.Series | pd.DataFrame:
    effects = scorer.predict(partition, n_jobs=1)
    if effects.ndim == 1:
        return pd.Series(effects, partition.index, name=scorer._output_name)
    return pd.DataFrame(effects, partition.index, list(scorer.treatments[1:]))


def _predict_interval(partition: pd.DataFrame, scorer: Scorer, level: float) -> pd.DataFrame:
    ends = scorer.predict_interval(partition, level, n_jobs=1)
    prefixes = [""] if ends.ndim == 2 else [f"{arm}_" for arm in scorer.treatments[1:]]
    names = [prefix + end for prefix in prefixes for end in ("lower", "upper")]
    return pd.DataFrame(ends.reshape(len(partition), len(names)), partition.index, names)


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
    propensity: Any  # None; a _Name or a number; or a dict of those, by arm
    columns: list[Hashable]  # all that are needed

    @classmethod
    def of(
        cls, data: dd.DataFrame, features: Any, given: dict[str, Any], propensity: Any
    ) -> _Roles:
        named = {role: name for role, name in given.items() if name is not None}
        used = [_checked(data, role, name) for role, name in named.items()]

        def chance(value: Any) -> Any:
            if value is None or (isinstance(value, Real) and value not in data.columns):
                return value
            used.append(_checked(data, "propensity", value))
            return _Name(value)

        if isinstance(propensity, Mapping):
            propensity = {arm: chance(value) for arm, value in propensity.items()}
        else:
            propensity = chance(propensity)
        if features is None:
            features = [name for name in data.columns if name not in used]
        if isinstance(features, str):
            raise TypeError(f"features must be a list of column names, such as [{features!r}].")
        features = [_checked(data, "features", name) for name in features]
        return cls(features, named, propensity, list(dict.fromkeys([*features, *used])))

    def arguments(self, frame: pd.DataFrame) -> dict[str, Any]:
        def filled(value: Any) -> Any:
            if isinstance(value, dict):
                return {arm: filled(each) for arm, each in value.items()}
            return frame[value.name] if isinstance(value, _Name) else value

        given = {"X": frame[self.features], "y": None, "treatment": None}
        given |= {role: frame[name] for role, name in self.named.items()}
        return given | {"propensity": filled(self.propensity)}


class _Name(NamedTuple):
    name: Hashable


def _checked(data: dd.DataFrame, role: str, name: Any) -> Any:
    if not isinstance(name, (str, Integral, tuple)):
        raise TypeError(f"{role} must name a column of data, not be a {type(name).__name__}.")
    if name not in data.columns:
        raise ValueError(
            f"{role} names {show(name)}, but data's columns are {show_all(list(data.columns), 10)}."
        )
    return name


def _read_shard(
    forest: Any, shard: Piece, roles: _Roles, number: int, n_shards: int
) -> tuple[Sample, float]:
    """Its rows, checked as in any fit, and their total weight."""
    arguments = roles.arguments(shard.frame.reset_index(drop=True))
    try:
        sample = forest._read_sample(**arguments)
    except ValueError as error:
        raise ValueError(
            f"In shard {number}, of {len(shard.frame):,} rows: {error} "
            "If only the shard is too small, lower n_shards."
        ) from None
    if n_shards > 1 and sample.repeats:
        units = pd.Series(shard.by_unit[sample.kept]).groupby(sample.cluster).nunique()
        if units.max() > 1:  # its rows differ in their features, so other shards have some
            raise ValueError(
                f"Rows with the same {sample.repeats} share their {sample.assigned}, so they "
                f"repeat a unit, which must stay in one shard. Pass groups={sample.repeats}."
            )
    weight = np.ones(len(shard.frame))
    for role in ("sample_weight", "frequency"):
        weight *= np.asarray(arguments.get(role, 1), float)
    return sample, float(weight.sum())


def _fit_shard(
    forest: Any, pieces: Sequence[Piece], roles: _Roles, number: int, n_shards: int
) -> tuple[Contents, _Averages, int, float, float]:
    """The model, its averages, the rows, their total weight, and the instrument's strength."""
    forest = clone(forest)
    forest._is_shard = True
    sample, weight = _read_shard(forest, joined(pieces), roles, number, n_shards)
    scores = forest._fit_sample(sample)._scores()
    # An instrumented effect is a ratio. Weighted by its denominator, it pools as two sums do.
    strength = (
        1.0 if scores.first_stage is None else np.average(scores.factor**2, weights=scores.weight)
    )
    return forest._contents(), _averages_of(forest), len(sample.y), weight, float(strength)


def _averages_of(forest: Any) -> _Averages:
    study, arms, targets = forest._study(), forest._arms(), forest._scores().parts[0].targets
    means = {}
    for arm, versus in permutations(range(study.n_effects + 1), 2):
        if versus == 0 or 0 < len(arms) <= _MOST_PAIRED_ARMS:
            scores = study.scores(arm, versus)
            for target, scale in product(targets, SCALES if arms else ["difference"]):
                parts = attempt("the average", shard_average, scores, target, scale)
                means[arm, versus, target, scale] = parts
    return _Averages(arms, targets, means)
