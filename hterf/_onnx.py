"""Export a model's `predict` as an ONNX graph, in double precision throughout."""

import math
from typing import Any

import numpy as np

from hterf._input.column import Column, Label
from hterf._input.schema import Schema
from hterf._input.values import LARGEST_EXACT_INTEGER
from hterf._scoring.container import Path, write_file
from hterf._scoring.forest import Forest
from hterf._scoring.model import Ensemble, Model, SlopeModel
from hterf._scoring.scorer import as_scorer
from hterf._scoring.shapes import set_sizes
from hterf._scoring.trend import Curve, Term, Trend

ML = "ai.onnx.ml"
OPSETS = {"": 21, ML: 5}
IR_VERSION = 10
INT64, STRING, DOUBLE = 7, 8, 11  # element types
AT_MOST, MEMBER = 0, 6  # TreeEnsemble's node modes


def to_onnx(model: Any, path: Path) -> None:
    """Write a model's `predict` as an ONNX file.

    A model of an array has one input, "X", of float64 and shape (rows, columns). A model of a
    frame has one input of shape (rows,) for each column, under the column's name. Text labels are
    strings, and must be spelled exactly. All else is float64 with NaN for a missing value; dates
    are seconds since 1970. The one output has shape (rows,).

    Parameters
    ----------
    model : Scorer or fitted forest
    path : str or path
    """
    fitted, schema, treatments, *_ = as_scorer(model)._contents
    graph = _Graph(taken=set(schema.names))
    estimate = _estimate(graph, fitted, _inputs(graph, schema), schema.n_levels)
    if fitted.bound < math.inf:
        estimate = graph.add("Clip", estimate, -fitted.bound, fitted.bound)
    graph.add("Reshape", estimate, [-1], output="effect" if treatments else "prediction")
    write_file(path, graph.serialised())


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

    def serialised(self) -> bytes:
        result = self.helper.make_tensor_value_info(self.nodes[-1].output[0], DOUBLE, ["rows"])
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
    if not column.levels:
        return graph.input(column.name, DOUBLE)
    if all(map(_fits_a_float, column.levels)):
        labels, keys = graph.input(column.name, DOUBLE), np.array(column.levels, float)
    else:
        labels = graph.input(column.name, STRING)
        keys = np.array(list(map(str, column.levels)), dtype=object)
        if len(set(keys)) < len(keys):
            raise ValueError(
                f"Column {column.name!r} has a label both as a number and as text, which ONNX "
                "cannot tell apart. Convert the column to one type and refit."
            )
    return graph.add(
        "LabelEncoder",
        labels,
        domain=ML,
        keys_tensor=keys,
        values_tensor=2.0 + np.arange(len(column.levels)),
        default_tensor=np.ones(1),
    )


def _fits_a_float(label: Label) -> bool:
    return not isinstance(label, str) and abs(label) < LARGEST_EXACT_INTEGER


def _estimate(graph: _Graph, model: Model, X: str, n_levels: np.ndarray) -> str:
    """(rows, 1)"""
    if not isinstance(model, SlopeModel):
        return _ensemble(graph, model.terms[0].mean, X, n_levels)
    # As in `local_slope`. A leaf of a TreeEnsemble has one output, so each moment takes its own.
    one, w, y, wy, ww = (_forest(graph, model.forest, k, X, n_levels) for k in range(5))
    spread, covariance = (
        graph.add("Sub", product, graph.add("Mul", w, graph.add("Div", other, one)))
        for product, other in ((ww, w), (wy, y))
    )
    one_arm = graph.add("LessOrEqual", spread, graph.add("Mul", ww, 1e-12))
    slope = graph.add("Div", covariance, graph.add("Where", one_arm, math.inf, spread))
    return graph.add("Mul", slope, float(model.scale))


def _ensemble(graph: _Graph, ensemble: Ensemble, X: str, n_levels: np.ndarray) -> str:
    parts = [_forest(graph, ensemble.forest, 0, X, n_levels), float(ensemble.constant)]
    parts += _curves(graph, ensemble.trend.curves(), X, n_levels)
    for pair in ensemble.trend.products():
        (first,), (second,) = (_curves(graph, [term], X, n_levels) for term in pair)
        parts.append(graph.add("Mul", first, second))
    return graph.add("Sum", *parts)


def _curves(graph: _Graph, curves: list[Term], X: str, n_levels: np.ndarray) -> list[str]:
    """(rows, 1) results that add up to the curves' sum."""
    parts = [_level_heights(graph, j, curve, X, n_levels[j]) for j, curve in curves if n_levels[j]]
    if ordered := [(j, curve) for j, curve in curves if not n_levels[j]]:
        parts.append(_ramps(graph, ordered, X))
    return parts


def _level_heights(graph: _Graph, column: int, curve: Curve, X: str, n_levels: int) -> str:
    by_code = np.concatenate([[np.nan, np.nan], np.arange(n_levels)])
    table = Trend.of([(0, curve)]).predict(by_code[:, None], 1)[:, 0]
    codes = graph.add("Cast", graph.add("Gather", X, [column], axis=1), to=INT64)
    return graph.add("Gather", table, codes)


def _ramps(graph: _Graph, curves: list[Term], X: str) -> str:
    """A curve is its first height, plus each segment's rise x the share of it that x has passed."""
    columns, starts, widths, rises, if_missing, base = [], [], [], [], [], 0.0
    for column, (knots, heights, missing) in curves:
        columns += [column] * (len(knots) - 1)
        starts.append(knots[:-1] / 2)  # halves, since a difference of knots may overflow
        widths.append(np.diff(knots / 2))
        rises.append(np.diff(heights))
        if_missing += [missing - heights[0]] + [0.0] * (len(knots) - 2)
        base += heights[0]
    x = graph.add("Gather", X, columns, axis=1)
    passed = graph.add("Sub", graph.add("Mul", x, 0.5), np.concatenate(starts))
    share = graph.add("Clip", graph.add("Div", passed, np.concatenate(widths)), 0.0, 1.0)
    risen = graph.add("Mul", share, np.concatenate(rises))
    terms = graph.add("Where", graph.add("IsNaN", x), if_missing, risen)
    return graph.add("Add", graph.add("ReduceSum", terms, [1]), base)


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
