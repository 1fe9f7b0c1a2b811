"""Export a model's `predict` as an ONNX graph, in double precision throughout."""

import math
from itertools import accumulate
from typing import Any

import numpy as np

from hterf._input.column import Column, Label
from hterf._input.schema import Schema
from hterf._input.values import LARGEST_EXACT_INTEGER
from hterf._scoring.container import Path, write_file
from hterf._scoring.forest import Forest
from hterf._scoring.model import Ensemble, Model, SlopeModel, SumModel
from hterf._scoring.scorer import as_scorer
from hterf._scoring.shapes import set_sizes
from hterf._scoring.trend import Curve, first_on_same_knots

ML = "ai.onnx.ml"
OPSETS = {"": 21, ML: 5}
IR_VERSION = 10
INT32, STRING, DOUBLE = 6, 8, 11  # element types
AT_MOST, MEMBER = 0, 6  # TreeEnsemble's node modes
MOST_BYTES = 2**31 - 1  # of a protocol buffer
BYTES_PER_NODE, BYTES_PER_KNOT = 20, 32  # at most


def to_onnx(model: Any, path: Path) -> None:
    """Write a model's `predict` as an ONNX file.

    A model of an array has one input, "X", of float64 and shape (rows, columns). A model of a
    frame has one input of shape (rows,) for each column, under the column's name. Text labels are
    strings, spelled as in training. All else is float64 with NaN for a missing value; dates are
    seconds since 1970. The one output has the shape of `predict`.

    Parameters
    ----------
    model : Scorer or fitted forest
    path : str or path
    """
    scorer = as_scorer(model)
    fitted, schema = scorer._contents.model, scorer._contents.schema
    _check_size(fitted, schema)
    graph = _Graph(taken=set(schema.names))
    X = _inputs(graph, schema)
    if isinstance(fitted, SlopeModel):
        estimate = _slope(graph, fitted, X, schema.n_levels)
    else:
        estimate = _sum(graph, fitted, X, schema.n_levels)
    if fitted.bound < math.inf:
        estimate = graph.add("Clip", estimate, -fitted.bound, fitted.bound)
    effects = [fitted.n_effects] * (fitted.n_effects > 1)
    graph.add("Reshape", estimate, [-1, *effects], output=scorer._output_name)
    write_file(path, graph.serialised(*effects))


def _used_terms(model: SumModel) -> tuple[list[Ensemble], np.ndarray]:
    """The terms that move an effect, and their loadings."""
    used = np.union1d(0, np.flatnonzero(model.loadings.any(axis=1)))
    return [model.terms[k].mean for k in used], model.loadings[used]


def _check_size(model: Model, schema: Schema) -> None:
    if isinstance(model, SlopeModel):
        ensembles = [Ensemble(forest=model.forest)] * model.forest.value.shape[1]
    else:
        ensembles, _ = _used_terms(model)
    size = sum(
        BYTES_PER_NODE * len(part.forest.jump)
        + BYTES_PER_KNOT * len(part.trend.knots)
        + 8 * _listed_levels(part.forest, schema.n_levels)
        for part in ensembles
    )
    size += sum(
        16 + len(ascii(key)) for c in schema.columns for key in (c.name, *c.levels, *c.spellings)
    )
    if size > MOST_BYTES:
        raise ValueError(
            f"This model's ONNX graph would take about {size / 1e9:.1f} GB, and the format's limit "
            "is 2 GB. Refit with fewer trees, larger leaves or fewer levels in its categories, or "
            "score with hterf.load."
        )


def _listed_levels(forest: Forest, n_levels: np.ndarray) -> int:
    """A split on a category lists the codes of its smaller side, and a mark for the end."""
    splits = np.flatnonzero((forest.jump > 0) & (n_levels[forest.feature] > 0))
    counts, first = n_levels[forest.feature[splits]], forest.set_start[splits]
    bits_before = np.append(0, np.bitwise_count(forest.sets).cumsum(dtype=np.int64))
    right = bits_before[first + set_sizes(counts)] - bits_before[first]
    return int(np.sum(np.minimum(right, abs(counts + 1 - right)) + 2))


class _Graph:
    """Collects nodes. Their inputs are names of earlier results, or constants."""

    def __init__(self, taken: set[str]) -> None:
        try:
            from onnx import helper, numpy_helper  # here, so that `from hterf import *` needs none
        except ImportError as error:
            raise ImportError("hterf.to_onnx needs the onnx package: pip install onnx") from error
        self.helper, self.tensor = helper, numpy_helper.from_array
        self.taken = taken
        self.inputs: list[Any] = []
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def fresh(self, name: str) -> str:
        """A name that no column has."""
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def input(self, name: str, element_type: int, *shape: int) -> str:
        self.inputs.append(self.helper.make_tensor_value_info(name, element_type, ["rows", *shape]))
        return name

    def constant(self, value: Any) -> str:
        name = self.fresh(f"constant_{len(self.constants)}")
        self.constants.append(self.tensor(np.asarray(value), name))
        return name

    def add(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        output = self.fresh(output or f"{operator}_{len(self.nodes)}")
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = self.tensor(value)
        self.nodes.append(self.helper.make_node(operator, names, [output], **attributes))
        return output

    def serialised(self, *shape: int) -> bytes:
        output = self.nodes[-1].output[0]
        result = self.helper.make_tensor_value_info(output, DOUBLE, ["rows", *shape])
        return self.helper.make_model(
            self.helper.make_graph(self.nodes, "hterf", self.inputs, [result], self.constants),
            opset_imports=[self.helper.make_opsetid(*opset) for opset in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="hterf",
        ).SerializeToString()


def _inputs(graph: _Graph, schema: Schema) -> str:
    """(rows, columns) numbers. A category's is its bit in a set: 1 if missing, else 2 + level."""
    if not schema.named and all(column.kind == "number" for column in schema.columns):
        return graph.input("X", DOUBLE, len(schema.columns))
    axis = graph.constant([1])
    columns = [graph.add("Unsqueeze", _column(graph, column), axis) for column in schema.columns]
    return graph.add("Concat", *columns, axis=1)


def _column(graph: _Graph, column: Column) -> str:
    if not column.name:
        raise ValueError("An ONNX input needs a name, but a column's is ''. Rename it and refit.")
    if column.kind != "category":
        return graph.input(column.name, DOUBLE)
    known = [*column.levels, *column.spellings] or [0]  # LabelEncoder needs a key
    if all(map(_fits_a_float, known)) and "text" not in column.omitted:
        labels, keys = graph.input(column.name, DOUBLE), np.array(known, float)
    else:
        labels = graph.input(column.name, STRING)
        keys = np.array(list(map(str, known)), dtype=object)
        if len(set(keys)) < len(keys):
            raise ValueError(
                f"Column {column.name!r} has a label both as a number and as text, which ONNX "
                "cannot tell apart. Convert the column to one type and refit."
            )
    positions = [*range(len(column.levels)), *map(column.converter, column.spellings)]
    return graph.add(
        "LabelEncoder",
        labels,
        domain=ML,
        keys_tensor=keys,
        values_tensor=2.0 + np.array(positions or [np.nan]),
        default_tensor=np.array([1.0 if column.levels else np.nan]),
    )


def _fits_a_float(label: Label) -> bool:
    return not isinstance(label, str) and abs(label) < LARGEST_EXACT_INTEGER


def _slope(graph: _Graph, model: SlopeModel, X: str, n_levels: np.ndarray) -> str:
    """(rows, 1)"""
    # As in `local_slope`. A leaf of a TreeEnsemble has one output, so each moment takes its own.
    one, w, y, wy, ww = (_forest(graph, model.forest, k, X, n_levels) for k in range(5))
    spread, covariance = (
        graph.add("Sub", product, graph.add("Mul", w, graph.add("Div", other, one)))
        for product, other in ((ww, w), (wy, y))
    )
    one_arm = graph.add("LessOrEqual", spread, graph.add("Mul", ww, 1e-12))
    slope = graph.add("Div", covariance, graph.add("Where", one_arm, math.inf, spread))
    return graph.add("Mul", slope, float(model.scale))


def _sum(graph: _Graph, model: SumModel, X: str, n_levels: np.ndarray) -> str:
    """(rows, effects). The curves of all the terms are found at once."""
    terms, loadings = _used_terms(model)
    leaves = graph.add("Concat", *(_forest(graph, t.forest, 0, X, n_levels) for t in terms), axis=1)
    parts = [graph.add("MatMul", leaves, loadings), [term.constant for term in terms] @ loadings]
    trends = [term.trend for term in terms]
    singles = [curve for trend in trends for curve in trend.curves()]
    pairs = [pair for trend in trends for pair in trend.products()]
    if curves := singles + [f for f, _ in pairs] + [g for _, g in pairs]:
        heights = _heights(graph, [(j, _on_codes(f, n_levels[j])) for j, f in curves], X)
        sizes = [len(singles), len(pairs), len(pairs)]
        additive, first, second = (
            graph.add("Slice", heights, [end - size], [end], [0])
            for size, end in zip(sizes, accumulate(sizes))
        )
        summands = graph.add("Concat", additive, graph.add("Mul", first, second), axis=0)
        counts = [trend.n_additive for trend in trends] + [trend.n_products for trend in trends]
        weights = np.repeat(np.vstack([loadings, loadings]), counts, axis=0)
        parts.append(graph.add("Gemm", summands, weights, transA=1))
    return graph.add("Sum", *parts)


def _on_codes(curve: Curve, n_levels: int) -> Curve:
    """A category's curve as a function of the codes that `_inputs` gives."""
    if not n_levels:
        return curve
    levels = np.append(np.nan, np.arange(n_levels))
    return Curve(1.0 + np.arange(len(levels)), curve.at(levels), curve.missing)


def _heights(graph: _Graph, curves: list[tuple[int, Curve]], X: str) -> str:
    """(curves, rows). A curve's last knot starts no segment, so it stands for a missing value."""
    leaders, own = np.unique(first_on_same_knots(curves), return_inverse=True)
    segment, share = (
        graph.add("Gather", part, own) for part in _segments(graph, [curves[k] for k in leaders], X)
    )
    starts = np.cumsum([0] + [len(f.knots) for _, f in curves[:-1]], dtype=np.int32)
    places = graph.add("Add", segment, starts[:, None])
    heights = np.concatenate([[*f.heights[:-1], f.missing] for _, f in curves])
    rises = np.concatenate([[*np.diff(f.heights), 0] for _, f in curves])
    height, rise = (_look_up(graph, table, places, len(curves)) for table in (heights, rises))
    return graph.add("Add", height, graph.add("Mul", share, rise))


def _segments(graph: _Graph, curves: list[tuple[int, Curve]], X: str) -> tuple[str, str]:
    """(curves, rows) each value's segment, by bisection, and the share of it that lies below."""
    sizes = np.array([[len(curve.knots)] for _, curve in curves], np.int32)
    ends = sizes.cumsum(axis=0, dtype=np.int32)
    knots = np.concatenate([curve.knots for _, curve in curves]) / 2  # so no difference overflows
    halves = graph.add("Transpose", graph.add("Mul", X, 0.5))
    x = graph.add("Gather", halves, [column for column, _ in curves])
    place, last, starts = map(graph.constant, (ends - sizes, ends - 2, knots))

    def moved(place: str, there: Any, condition: str) -> str:
        """Where is far slower than this in onnxruntime."""
        return graph.add(
            "Max", place, graph.add("Mul", graph.add("Cast", condition, to=INT32), there)
        )

    for power in reversed(range(int(sizes.max() - 2).bit_length())):
        ahead = graph.add("Min", graph.add("Add", place, np.int32(2**power)), last)
        knot = _look_up(graph, starts, ahead, len(curves))
        place = moved(place, ahead, graph.add("LessOrEqual", knot, x))
    start, width = (
        _look_up(graph, table, place, len(curves)) for table in (starts, np.diff(knots))
    )
    share = graph.add("Clip", graph.add("Div", graph.add("Sub", x, start), width), 0.0, 1.0)
    missing = graph.add("IsNaN", x)
    segment = graph.add("Sub", moved(place, ends - 1, missing), ends - sizes)
    return segment, graph.add("Where", missing, 0.0, share)


def _look_up(graph: _Graph, table: Any, places: str, n_curves: int) -> str:
    """Gather is several times slower than this in onnxruntime."""
    found = graph.add("GatherElements", table, graph.add("Reshape", places, [-1]))
    return graph.add("Reshape", found, [n_curves, -1])


def _forest(graph: _Graph, forest: Forest, output: int, X: str, n_levels: np.ndarray) -> str:
    """(rows, 1) sums of one output of the leaves."""
    if not forest.n_trees:  # a lone leaf of 0 still gives the result its rows
        zero = np.zeros(1, np.int32)
        leaf = (zero, zero, np.full(1, np.inf), zero, zero, forest.sets, zero, np.zeros((1, 1)))
        forest = Forest(*leaf)
    # ONNX numbers branches and leaves apart, and a root must be a branch. So a lone leaf branches
    # to itself, and never to a spare leaf at the end: onnxruntime misreads two equal children.
    is_leaf, spare = np.append(forest.jump == 0, True), len(forest.jump)
    is_branch = ~is_leaf
    is_branch[forest.roots] = True
    branch_number, leaf_number = is_branch.cumsum() - 1, is_leaf.cumsum() - 1
    branches = np.flatnonzero(is_branch)
    column, set_start = forest.feature[branches], forest.set_start[branches]
    if_true = branches + forest.jump[branches]
    if_false = np.where(is_leaf[branches], spare, if_true + 1)

    by_level = (n_levels[column] > 0) & ~is_leaf[branches]
    members: list[Any] = []
    for branch in np.flatnonzero(by_level):
        count = n_levels[column[branch]]
        words = forest.sets[set_start[branch] :][: set_sizes(count)].astype("<u4")
        goes_right = np.unpackbits(words.view(np.uint8), bitorder="little")[1 : 2 + count]
        side = int(2 * goes_right.sum() < len(goes_right))  # list the side with fewer codes
        codes = 1 + np.flatnonzero(goes_right == side)
        # NaN ends a list. None may be empty, and no code is 0.
        members += [codes if len(codes) else [0], [np.nan]]
        if side:
            if_true[branch], if_false[branch] = if_false[branch], if_true[branch]

    attributes: dict[str, Any] = {"membership_values": np.concatenate(members)} if members else {}
    for name, child in (("true", if_true), ("false", if_false)):
        number = np.where(is_leaf[child], leaf_number[child], branch_number[child])
        attributes[f"nodes_{name}nodeids"] = number.tolist()
        attributes[f"nodes_{name}leafs"] = is_leaf[child].astype(int).tolist()
    return graph.add(
        "TreeEnsemble",
        X,
        domain=ML,
        n_targets=1,
        tree_roots=branch_number[forest.roots].tolist(),
        nodes_featureids=column.tolist(),
        nodes_modes=np.where(by_level, MEMBER, AT_MOST).astype(np.uint8),
        nodes_splits=forest.threshold[branches],
        nodes_missing_value_tracks_true=(set_start != 1).astype(int).tolist(),
        leaf_targetids=[0] * int(is_leaf.sum()),
        leaf_weights=np.append(forest.value[:, output], 0.0)[is_leaf],
        **attributes,
    )
