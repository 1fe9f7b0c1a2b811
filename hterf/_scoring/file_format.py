"""What a model file says, written and read. docs/file-format.md is its specification.

Kernels have no bounds checks, so the reader trusts nothing: not even a file whose checksum holds.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple, get_args

import numpy as np

from hterf._input.arguments import LARGEST_COUNT
from hterf._input.column import Column, Label, label_order
from hterf._input.schema import MAX_COLUMNS, MAX_LEVELS, Schema
from hterf._input.values import Kind, show
from hterf._scoring.bags import TREES_PER_TILE
from hterf._scoring.container import Arrays, ModelFileError, pack, require, unpack
from hterf._scoring.forest import Forest
from hterf._scoring.model import Bags, Ensemble, Model, SlopeModel, Spread, SumModel
from hterf._scoring.shapes import read_shapes, shapes_of
from hterf._scoring.trend import Trend

EFFECTS = 1  # the trailing axis of every fitted number; k arms would have k - 1
SLOPE_OUTPUTS = 5
COLUMN_FIELDS = "name kind levels zoned"
MOST_ENTRIES = 100  # of shapes and of biases, which cost time and memory even when they are empty


class Contents(NamedTuple):
    model: Model
    schema: Schema
    treatments: tuple[Any, ...]


def to_bytes(contents: Contents) -> bytes:
    model, schema, treatments = contents
    writer = _Writer(schema.n_levels)
    header = {
        "schema": {"named": schema.named, "columns": list(map(_column_entry, schema.columns))},
        "treatments": treatments,
        "effects": EFFECTS,
        "bound": _unless_infinite(model.bound),
        "degrees_of_freedom": _unless_infinite(model.degrees_of_freedom),
        "model": writer.model(model),
        "shapes": writer.node_counts,
    }
    return pack(header, writer.shape_arrays + writer.arrays)


def from_bytes(content: bytes) -> Contents:
    header, arrays = unpack(content)
    names = "schema treatments effects bound degrees_of_freedom model shapes"
    described, treatments, effects, bound, degrees, entry, shapes = _fields(header, names)
    require(
        _count(effects, "effects", least=1) == EFFECTS,
        f"it has {effects} effects for each row, and this release scores one. Upgrade hterf.",
    )
    schema = _read_schema(described)
    _check(
        len(_list(treatments, "treatments")) in (0, EFFECTS + 1)
        and all(map(_is_label, treatments))
        and len(set(treatments)) == len(treatments),
        "treatments",
        treatments,
    )
    model = _Reader(arrays, schema.n_levels, _list(shapes, "shapes", MOST_ENTRIES)).model(
        entry,
        bound=math.inf if bound is None else _number(bound, "bound", 0, math.inf),
        degrees=math.inf if degrees is None else _number(degrees, "degrees_of_freedom", 1, 2**53),
    )
    require(not arrays.rest, "it has bytes that its header does not describe.")
    return Contents(model, schema, tuple(treatments))


def _column_entry(column: Column) -> dict[str, Any]:
    return {field: getattr(column, field) for field in COLUMN_FIELDS.split()}


def _read_schema(entry: Any) -> Schema:
    named, entries = _fields(entry, "named columns")
    _check(isinstance(named, bool) and _list(entries, "columns", MAX_COLUMNS), "schema", entry)
    schema = Schema(tuple(map(_read_column, entries)), named)
    names = schema.names
    _check(len(set(map(str.strip, names))) == len(names), "column names", names)
    _check(named or names == [f"x{j}" for j in range(len(names))], "column names", names)
    return schema


def _read_column(entry: Any) -> Column:
    name, kind, levels, zoned = _fields(entry, COLUMN_FIELDS)
    _check(isinstance(name, str), "column name", name)
    _check(kind in get_args(Kind), f"kind of column {name!r}", kind)
    _check(zoned is False or (zoned is True and kind == "datetime"), f"zone of {name!r}", zoned)
    part = f"levels of column {name!r}"
    _check(
        all(map(_is_label, _list(levels, part, MAX_LEVELS if kind == "category" else 0)))
        and all(low < high for low, high in pairwise(map(label_order, levels))),
        part,
        levels,
    )
    return Column(name, kind, tuple(levels), zoned)


def _is_label(label: Any) -> bool:
    return math.isfinite(label) if isinstance(label, float) else isinstance(label, Label)


class _Writer:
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
        (term,) = model.terms
        effect = self.ensemble(term.mean)
        spread = None if term.spread is None else self.spread(term.spread)
        return {"kind": "sum", "effect": effect, "spread": spread}

    def spread(self, spread: Spread) -> dict[str, Any]:
        assert spread.bags is not None
        self.arrays.append(np.full(EFFECTS, spread.floor, np.float64))
        return {
            "bags": self.forest(spread.bags.forest),
            "bag_size": spread.bags.size,
            "shard_starts": spread.bags.shard_starts,
            "biases": list(map(self.ensemble, spread.biases)),
        }

    def ensemble(self, ensemble: Ensemble) -> dict[str, Any]:
        trend = ensemble.trend
        self.arrays += [
            np.full(EFFECTS, ensemble.constant, np.float64),
            trend.columns,
            np.diff(trend.starts),
        ]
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


class _Reader:
    """Each method checks a part's entry in the header, and takes its arrays."""

    def __init__(self, arrays: Arrays, n_levels: np.ndarray, node_counts: list[Any]) -> None:
        self.arrays, self.n_columns = arrays, len(n_levels)
        self.shapes = [read_shapes(arrays, _count(n, "nodes"), n_levels) for n in node_counts]

    def model(self, entry: Any, bound: float, degrees: float) -> Model:
        kind = entry.get("kind") if isinstance(entry, dict) else entry
        _check(kind in ("sum", "slope"), "kind of model", kind)
        if kind == "sum":
            _, effect, spread = _fields(entry, "kind effect spread")
            ensemble = self.ensemble(effect)
            return SumModel.of(
                ensemble,
                None if spread is None else self.spread(spread),
                bound=bound,
                degrees_of_freedom=degrees,
            )
        _, number, scale, bag_size = _fields(entry, "kind forest scale bag_size")
        forest = self.forest(number, SLOPE_OUTPUTS)
        require(forest.n_trees, "its forest has no trees.")
        scale = _number(scale, "scale", 0, math.inf)
        bag_size = _count(bag_size, "bag_size", 1, TREES_PER_TILE)
        return SlopeModel(forest, scale, bag_size, bound, degrees)

    def spread(self, entry: Any) -> Spread:
        number, bag_size, starts, biases = _fields(entry, "bags bag_size shard_starts biases")
        floor = self.arrays.finite("variance floors", EFFECTS).item()
        _check(floor >= 0, "variance floor", floor)
        bags = self.forest(number, EFFECTS)
        bag_size = _count(bag_size, "bag_size", 2, TREES_PER_TILE)
        starts = [_count(start, "shard_starts") for start in _list(starts, "shard_starts")]
        _check(
            starts[:1] == [0] and (np.diff([*starts, bags.n_trees]) >= 2 * bag_size).all(),
            "shard_starts",
            starts,
        )
        biases = tuple(map(self.ensemble, _list(biases, "biases", MOST_ENTRIES)))
        return Spread(floor, biases=biases, bags=Bags(bags, bag_size, tuple(starts)))

    def ensemble(self, entry: Any) -> Ensemble:
        n_curves, n_products, number = _fields(entry, "curves products forest")
        constant = self.arrays.finite("constants", EFFECTS).item()
        trend = self.trend(
            _count(n_curves, "curves"), _count(n_products, "products", 0, n_curves // 2)
        )
        return Ensemble(constant, trend, self.forest(number, EFFECTS))

    def trend(self, n_curves: int, n_products: int) -> Trend:
        columns = self.arrays.take("curves", np.uint32, n_curves)
        require((columns < self.n_columns).all(), "a curve is on a column that it lacks.")
        sizes = self.arrays.take("curves", np.uint32, n_curves).astype(np.int64)
        require((sizes >= 2).all(), "a curve has fewer than two knots.")
        starts = np.concatenate([[0], sizes.cumsum()])
        n_knots = _count(int(starts[-1]), "knots")
        knots = self.arrays.finite("knots", n_knots)
        rising = knots[1:] > knots[:-1]
        rising[starts[1:-1] - 1] = True  # from one curve to the next
        require(rising.all(), "a curve's knots are out of order.")
        heights = self.arrays.finite("heights", n_knots * EFFECTS)
        missing = self.arrays.finite("heights", n_curves * EFFECTS)
        columns, starts = columns.astype(np.int32), starts.astype(np.int32)
        return Trend(columns, starts, knots, heights, missing, n_products)

    def forest(self, number: Any, n_outputs: int) -> Forest:
        forest = self.shapes[_count(number, "forest", most=len(self.shapes) - 1)]
        leaves = np.flatnonzero(forest.jump == 0)
        stored = self.arrays.finite("leaf values", len(leaves), n_outputs)
        value = np.zeros((len(forest.jump), n_outputs))
        value[leaves] = stored
        return forest.with_values(value)


def _unless_infinite(number: float) -> float | None:
    return None if number == math.inf else float(number)


def _fields(entry: Any, names: str) -> list[Any]:
    fields = names.split()
    if not (isinstance(entry, dict) and entry.keys() == set(fields)):
        expected = ", ".join(fields)
        raise ModelFileError(f"its header has {show(entry)} where the fields {expected} should be.")
    return [entry[name] for name in fields]


def _list(value: Any, name: str, longest: int = LARGEST_COUNT) -> list[Any]:
    _check(isinstance(value, list) and len(value) <= longest, name, value)
    return value


def _count(value: Any, name: str, least: int = 0, most: int = LARGEST_COUNT) -> int:
    _check(type(value) is int and least <= value <= most, name, value)
    return value


def _number(value: Any, name: str, least: float, below: float) -> float:
    # Python compares an int of any size with a float, but converts only those that fit.
    _check(type(value) in (int, float) and least <= value < min(below, 1e308), name, value)
    return float(value)


def _check(valid: object, name: str, found: Any) -> None:
    if not valid:
        raise ModelFileError(f"{show(found)} is not valid for its {name}.")
