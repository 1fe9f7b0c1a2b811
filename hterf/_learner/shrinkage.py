"""Shrinks a forest's nodes toward their parents by several rules, and mixes the rules."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hterf._forest.grow import Grower, Grown
from hterf._forest.out_of_bag import OutOfBag
from hterf._kernels.nodes import prune, shrink
from hterf._learner.problem import NEGLIGIBLE, STEEPEST, Fit, Problem, Step
from hterf._scoring.forest import Forest
from hterf._scoring.model import Ensemble

HALF_FADED = 18  # a sum of two squared z scores
PRICE = 0.15  # of keeping a split, over the variance of a mean of all the rows
FORGONE_SHARE = 0.03
FORGONE_MEANS = 30  # times the variance of a mean of all the rows


class Shrunken(NamedTuple):
    """Some trees of one forest."""

    parts: tuple[Grown, ...]  # with a value for each rule
    total: np.ndarray  # (rows, rules) sums of the values that leave the row out
    n_trees: np.ndarray  # (rows,) in those sums

    @classmethod
    def none(cls, n_rows: int) -> Shrunken:
        total = np.zeros((n_rows, len(rules(n_rows)[0])))
        return cls((), total, np.zeros(n_rows, np.int32))

    def joined(self, problem: Problem, trees: OutOfBag) -> Shrunken:
        """With more trees. It takes over this one's `total`."""
        n_rows, grown, forest = len(self.total), trees.grown, trees.grown.forest
        jump = trees.tiled(forest.jump)
        honest = _honest_z_squared(jump, trees.estimates, problem)
        sureness = _sureness(honest + trees.tiled(grown.z_squared)[jump > 0])
        values = shrink(jump, trees.estimates, *rules(n_rows), sureness)
        trees.add(values, self.total)
        feature = forest.feature[forest.jump > 0]
        confirmed = feature[honest[len(honest) - len(feature) :] > HALF_FADED]
        trees.grower.confirmed.update(confirmed.tolist())
        return Shrunken(
            (*self.parts, grown.with_values(values[-len(forest.jump) :])),
            self.total,
            self.n_trees + grown.n_out_of_bag(n_rows),
        )


def rules(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each rule's penalty, and whether it also fades out the splits that are not sure.

    They are for no noise, for some, for a faint effect, and for sharp steps.
    """
    return np.array([1e-9, 32, max(512, n_rows / 16), 16]), np.array([0, 0, 0, 1], np.uint8)


def _honest_z_squared(jump: np.ndarray, estimates: np.ndarray, problem: Problem) -> np.ndarray:
    """(splits,) of the difference between the children's estimates."""
    splits = np.flatnonzero(jump > 0)
    left = splits + jump.take(splits)
    (one, one_size), (other, other_size) = (
        estimates.take(child, axis=0).T for child in (left, left + 1)
    )
    row_variance = max(problem.loss, NEGLIGIBLE) / problem.hessian.mean()
    information = one_size * other_size / (one_size + other_size + NEGLIGIBLE)
    return (one - other) ** 2 * information / row_variance


def _sureness(z_squared: np.ndarray) -> np.ndarray:
    """From 0 to 1, as the splitting and the estimation rows together bear a split out."""
    ratio = np.minimum(z_squared / HALF_FADED, 100)
    odds = (ratio * ratio * ratio) ** 2
    return odds / (1 + odds)


class Mixture:
    """A forest with its rules mixed by their out-of-bag likelihood."""

    def __init__(self, grower: Grower, problem: Problem, trees: Shrunken) -> None:
        # A rule's held-out values are total / count - mean. They would take too much memory.
        total, count = trees.total, np.maximum(trees.n_trees, 1)
        hessian, gradient, information = problem.hessian, problem.gradient, problem.hessian.sum()

        def moments(rows: slice) -> np.ndarray:
            weight, own = hessian[rows] / count[rows], total[rows]
            squares = (weight / count[rows]) @ np.square(own)
            return np.array([weight @ own, (gradient[rows] / count[rows]) @ own, squares])

        means, along, squares = sum(grower.map_rows(moments), np.zeros(1))
        means /= information
        along -= means * gradient.sum()
        squares -= means**2 * information
        squares = np.maximum(squares, 0) + NEGLIGIBLE
        slopes = np.clip(along / squares, 0, STEEPEST)
        gains = slopes * (2 * along - slopes * squares)
        self.noise = max(problem.loss - gains.max() / len(count), NEGLIGIBLE)
        mix = np.exp((gains - gains.max()) / (2 * self.noise)) * (slopes + 1e-9)
        self.problem, self.trees, self.mix = problem, trees, mix / mix.sum()
        self.forests = [part.forest for part in trees.parts]
        self.mean = float(means @ self.mix)
        self.held_out = np.concatenate(
            [*grower.map_rows(lambda rows: total[rows] @ self.mix / count[rows] - self.mean)]
        )
        self.slope, self.error = problem.slope(self.held_out)

    @property
    def z(self) -> float:
        return self.slope / self.error

    def finest_split(self) -> int:
        """The size of node below which all splits together matter little.

        They make little of the trees' variance, and little beside the error that noise leaves.
        """
        forest, values = self.forests[-1], self._values[-1]
        splits = np.flatnonzero(forest.jump > 0)
        children = splits + forest.jump.take(splits) + np.arange(2)[:, None]
        moved = forest.cover.take(children) * (values.take(children) - values.take(splits)) ** 2
        below = np.bincount(forest.cover.take(splits), moved.sum(axis=0), minlength=1).cumsum()
        mean_variance = self.noise / self.problem.hessian.sum()
        affordable = FORGONE_MEANS * mean_variance * forest.cover[forest.roots].sum()
        return int(below.searchsorted(min(FORGONE_SHARE * below[-1], affordable)))

    @cached_property
    def _values(self) -> list[np.ndarray]:
        return [forest.value @ self.mix for forest in self.forests]

    def step(self) -> Step:
        price = PRICE * self.noise / self.problem.hessian.sum() * self.forests[0].cover[0]
        forest = Forest.join(
            [_pruned(each.with_values(own), price) for each, own in zip(self.forests, self._values)]
        )
        model = Ensemble(-self.mean, forest=forest.scaled(1 / forest.n_trees))
        return Step(Fit.of(model, self.held_out), self.slope, self.error)


def _pruned(forest: Forest, price: float) -> Forest:
    """The forest without the subtrees whose values barely differ from their root's."""
    stays, splits = prune(forest.jump, forest.value[:, 0], forest.cover, price)
    nodes = np.flatnonzero(stays)
    number = np.empty(len(stays), np.int32)
    number[nodes] = np.arange(len(nodes))
    splits = splits.take(nodes)
    return Forest(
        roots=number.take(forest.roots),
        feature=forest.feature.take(nodes) * splits,
        threshold=np.where(splits, forest.threshold.take(nodes), np.inf),
        jump=(number.take(nodes + forest.jump.take(nodes)) - number.take(nodes)) * splits,
        set_start=forest.set_start.take(nodes) * splits,
        sets=forest.sets,
        cover=forest.cover.take(nodes),
        value=forest.value.take(nodes, axis=0),
    )
