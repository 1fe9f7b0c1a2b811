"""Combine the average effects of disjoint random shards of one data set."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hterf._causal.scores import Scores
from hterf._inference.averages import estimate_of, means_of
from hterf._inference.estimates import Estimate, Statistic


def shard_average(scores: Scores, target: str, scale: str) -> list[Statistic]:
    """The mean effect, or the two means whose ratio it is, in a few numbers.

    The triangle of the errors' QR factorization has the same covariance as they have.
    """
    parts = means_of(scores, target, scale)
    triangle = np.linalg.qr(np.column_stack([part.errors for part in parts]), mode="r")
    return [replace(part, errors=errors) for part, errors in zip(parts, np.transpose(triangle))]


def pooled_average(
    shards: Sequence[list[Statistic]],
    shares: np.ndarray,
    level: float,
    bound: float,
    scale: str = "difference",
) -> Estimate:
    """A ratio is taken last, since in each shard it would be biased."""
    return estimate_of([_pooled(parts, shares) for parts in zip(*shards)], level, bound, scale)


def _pooled(parts: Sequence[Statistic], shares: np.ndarray) -> Statistic:
    """An allowance is for a bias, such as that of extrapolating, which every shard has alike."""
    errors = [share * part.errors for share, part in zip(shares, parts)]
    variances = np.array([each @ each for each in errors])
    weights = variances / variances.sum() if variances.any() else shares
    return Statistic(
        value=float(shares @ [part.value for part in parts]),
        errors=np.concatenate(errors),
        allowance=float(shares @ [math.sqrt(part.allowance) for part in parts]) ** 2,
        degrees=float(1 / np.sum(weights**2 / [part.degrees for part in parts])),  # Satterthwaite's
        unmatched=float(shares @ [part.unmatched for part in parts]),
    )
