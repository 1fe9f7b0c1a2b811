"""A model's numbers as a file holds them. docs/file-format.md is the specification.

Kernels have no bounds checks, so the reader trusts nothing: not even a file whose checksum holds.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hterf._scoring.bags import TREES_PER_TILE
from hterf._scoring.container import Arrays, require
from hterf._scoring.fields import check, count, fields, listed, number, numbers
from hterf._scoring.forest import Forest
from hterf._scoring.model import Bags, Ensemble, Model, Outcomes, SlopeModel, Spread, SumModel, Term
from hterf._scoring.shapes import read_shapes, shapes_of
from hterf._scoring.trend import Trend

SLOPE_OUTPUTS = 5
MOST_ENTRIES = 4096  # of any list of parts, which cost time and memory even when they are empty


def optional[Part, Result](convert: Callable[[Part], Result], part: Part | None) -> Result | None:
    return None if part is None else convert(part)


class Writer:
    """Each method appends a part's arrays, and returns its entry in the header."""

    def __init__(self, n_levels: np.ndarray) -> None:
        self.n_levels = n_levels
        self.shape_numbers: dict[tuple[bytes, ...], int] = {}
        self.node_counts: list[int] = []
        self.shape_arrays: list[np.ndarray] = []
        self.arrays: list[np.ndarray] = []

    def model(self, model: Model) -> dict[str, Any]:
        if isinstance(model, SlopeModel):
            forest, scale = self.forest(model.forest), float(model.scale)
            return {"kind": "slope", "forest": forest, "scale": scale, "bag_size": model.bag_size}
        return {
            "kind": "sum",
            "terms": list(map(self.term, model.terms)),
            "loadings": model.loadings.T.tolist(),
            "outcomes": optional(self.outcomes, model.outcomes),
        }

    def outcomes(self, outcomes: Outcomes) -> dict[str, Any]:
        return {
            "baseline": self.term(outcomes.baseline),
            "offsets": outcomes.offsets.tolist(),
            "low": unless_infinite(outcomes.low),
            "high": unless_infinite(outcomes.high),
            "doses": optional(np.ndarray.tolist, outcomes.doses),
            "softness": float(outcomes.softness),
        }

    def term(self, term: Term) -> dict[str, Any]:
        return {"mean": self.ensemble(term.mean), "spread": optional(self.spread, term.spread)}

    def spread(self, spread: Spread) -> dict[str, Any]:
        self.arrays.append(np.array(spread.floor, np.float64))
        return {
            "bags": optional(self.bags, spread.bags),
            "biases": list(map(self.ensemble, spread.biases)),
            "variance": self.ensemble(spread.variance),
        }

    def bags(self, bags: Bags) -> dict[str, Any]:
        forest = self.forest(bags.forest)
        return {"forest": forest, "size": bags.size, "shard_starts": bags.shard_starts}

    def ensemble(self, ensemble: Ensemble) -> dict[str, Any]:
        trend, constant = ensemble.trend, np.array(ensemble.constant, np.float64)
        self.arrays += [constant, trend.columns, np.diff(trend.starts)]
        self.arrays += [trend.knots, trend.heights, trend.missing]
        forest = self.forest(ensemble.forest)
        return {"curves": len(trend.columns), "products": trend.n_products, "forest": forest}

    def forest(self, forest: Forest) -> int:
        """The number of its shapes, which forests that differ only in their values share."""
        shapes, leaves = shapes_of(forest, self.n_levels)
        key = tuple(array.tobytes() for array in shapes)
        if key not in self.shape_numbers:
            self.shape_numbers[key] = len(self.node_counts)
            self.node_counts.append(len(shapes.nodes))
            self.shape_arrays += shapes
        self.arrays.append(forest.value[leaves])
        return self.shape_numbers[key]


class Reader:
    """Each method checks a part's entry in the header, and takes its arrays."""

    def __init__(self, arrays: Arrays, n_levels: np.ndarray, node_counts: Any) -> None:
        self.arrays, self.n_columns = arrays, len(n_levels)
        sizes = [count(size, "nodes") for size in listed(node_counts, "shapes", MOST_ENTRIES)]
        self.shapes = [read_shapes(arrays, size, n_levels) for size in sizes]

    def model(self, entry: Any, bound: float, degrees: float) -> Model:
        kind = entry.get("kind") if isinstance(entry, dict) else entry
        check(kind in ("sum", "slope"), "kind of model", kind)
        if kind == "sum":
            _, entries, rows, outcomes = fields(entry, "kind terms loadings outcomes")
            terms = tuple(map(self.term, listed(entries, "terms", MOST_ENTRIES)))
            loadings = _weights(rows, "loadings", len(terms)).T
            if outcomes is not None:
                outcomes = self.outcomes(outcomes, *loadings.shape)
            return SumModel(terms, loadings, outcomes, bound, degrees)
        _, shapes, scale, bag_size = fields(entry, "kind forest scale bag_size")
        forest = self.forest(shapes, SLOPE_OUTPUTS)
        require(forest.n_trees, "its forest has no trees.")
        bag_size = count(bag_size, "bag_size", 1, TREES_PER_TILE)
        return SlopeModel(forest, number(scale, "scale", 0), bag_size, bound, degrees)

    def outcomes(self, entry: Any, n_terms: int, n_effects: int) -> Outcomes:
        names = "baseline offsets low high doses softness"
        baseline, rows, low, high, doses, softness = fields(entry, names)
        offsets = _weights(rows, "offsets", n_terms)
        if doses is None:
            check(len(offsets) == n_effects + 1, "offsets", rows)
        else:
            doses = numbers(doses, "doses", len(offsets))
            require((doses[1:] > doses[:-1]).all(), "its doses are out of order.")
        softness = number(softness, "softness", 0)
        check(not softness or None not in (low, high), "softness", softness)
        low = -math.inf if low is None else number(low, "lowest outcome")
        high = math.inf if high is None else number(high, "highest outcome", max(low, -1e308))
        return Outcomes(self.term(baseline), offsets, low, high, doses, softness)

    def term(self, entry: Any) -> Term:
        mean, spread = fields(entry, "mean spread")
        return Term(self.ensemble(mean), optional(self.spread, spread))

    def spread(self, entry: Any) -> Spread:
        bags, biases, variance = fields(entry, "bags biases variance")
        floor = self.arrays.finite("variance floors", 1).item()
        check(floor >= 0, "variance floor", floor)
        bags = optional(self.bags, bags)
        biases = tuple(map(self.ensemble, listed(biases, "biases", MOST_ENTRIES)))
        return Spread(floor, optional(self.ensemble, variance) or Ensemble(), biases, bags)

    def bags(self, entry: Any) -> Bags:
        shapes, size, starts = fields(entry, "forest size shard_starts")
        forest, size = self.forest(shapes), count(size, "bag size", 2, TREES_PER_TILE)
        starts = [count(start, "shard_starts") for start in listed(starts, "shard_starts")]
        enough = (np.diff([*starts, forest.n_trees]) >= 2 * size).all()
        check(starts[:1] == [0] and enough, "shard_starts", starts)
        return Bags(forest, size, tuple(starts))

    def ensemble(self, entry: Any) -> Ensemble:
        n_curves, n_products, shapes = fields(entry, "curves products forest")
        constant = self.arrays.finite("constants", 1).item()
        n_curves = count(n_curves, "curves")
        trend = self.trend(n_curves, count(n_products, "products", 0, n_curves // 2))
        return Ensemble(constant, trend, self.forest(shapes))

    def trend(self, n_curves: int, n_products: int) -> Trend:
        columns = self.arrays.take("curves", np.uint32, n_curves)
        require((columns < self.n_columns).all(), "a curve is on a column that it lacks.")
        sizes = self.arrays.take("curves", np.uint32, n_curves).astype(np.int64)
        require((sizes >= 2).all(), "a curve has fewer than two knots.")
        starts = np.concatenate([[0], sizes.cumsum()])
        n_knots = count(int(starts[-1]), "knots")
        knots = self.arrays.finite("knots", n_knots)
        rising = knots[1:] > knots[:-1]
        rising[starts[1:-1] - 1] = True  # from one curve to the next
        require(rising.all(), "a curve's knots are out of order.")
        heights = self.arrays.finite("heights", n_knots)
        missing = self.arrays.finite("heights", n_curves)
        columns, starts = columns.astype(np.int32), starts.astype(np.int32)
        return Trend(columns, starts, knots, heights, missing, n_products)

    def forest(self, shapes: Any, n_outputs: int = 1) -> Forest:
        forest = self.shapes[count(shapes, "forest", most=len(self.shapes) - 1)]
        leaves = np.flatnonzero(forest.jump == 0)
        stored = self.arrays.finite("leaf values", len(leaves), n_outputs)
        value = np.zeros((len(forest.jump), n_outputs))
        value[leaves] = stored
        return forest.with_values(value)


def _weights(rows: Any, name: str, n_terms: int) -> np.ndarray:
    """(rows, terms)"""
    check(listed(rows, name, MOST_ENTRIES) and n_terms, name, rows)
    return np.array([numbers(row, name, n_terms) for row in rows])


def unless_infinite(value: float) -> float | None:
    return None if math.isinf(value) else float(value)


def upgraded(entry: Any) -> Any:
    """A model's entry of format 1, as format 2 would describe the same arrays."""
    if not (isinstance(entry, dict) and entry.get("kind") == "sum"):
        return entry
    _, effect, spread = fields(entry, "kind effect spread")
    if spread is not None:
        forest, size, starts, biases = fields(spread, "bags bag_size shard_starts biases")
        bags = {"forest": forest, "size": size, "shard_starts": starts}
        spread = {"bags": bags, "biases": biases, "variance": None}
    terms = [{"mean": effect, "spread": spread}]
    return {"kind": "sum", "terms": terms, "loadings": [[1]], "outcomes": None}
