"""What a model file says, written and read. docs/file-format.md is its specification."""

import json
import math
from typing import Any, NamedTuple

import numpy as np

from hterf._input.schema import Schema
from hterf._scoring.container import Arrays, ModelFileError, pack, require, unpack
from hterf._scoring.drift import Histogram, Profile
from hterf._scoring.fields import check, count, fields, labels, number
from hterf._scoring.model import Ensemble, Model, SumModel
from hterf._scoring.model_format import Reader, Writer, optional, unless_infinite, upgraded
from hterf._scoring.schema_format import read_schema, write_schema
from hterf._scoring.shapes import leaves_of
from hterf._scoring.shapley import Background, with_inner_nodes

SHARED_FIELDS = "schema treatments bound degrees_of_freedom shapes"  # by formats 1 and 2


class Contents(NamedTuple):
    """A file of format 1 has the first three alone."""

    model: Model
    schema: Schema
    treatments: tuple[Any, ...]
    backgrounds: tuple[Background, ...] | None = None  # for each term's SHAP values
    profile: Profile | None = None
    metadata: dict[str, Any] | None = None


def to_bytes(contents: Contents) -> bytes:
    return pack(*write_contents(contents))


def from_bytes(content: bytes) -> Contents:
    header, arrays = open_bytes(content)
    contents = read_contents(header, arrays)
    arrays.finish()
    return contents


def open_bytes(content: bytes) -> tuple[Any, Arrays]:
    """A file's arrays, and its header as format 2 would give it."""
    version, header, arrays = unpack(content)
    if version == 1:
        *shared, effects, model = fields(header, f"{SHARED_FIELDS} effects model")
        count(effects, "effects", 1, 1)
        header = dict(zip(SHARED_FIELDS.split(), shared), kind="model", model=upgraded(model))
        header |= {"backgrounds": False, "profile": None, "metadata": None}
    return header, arrays


def write_contents(contents: Contents) -> tuple[dict[str, Any], list[np.ndarray]]:
    """A header and its arrays. Another kind of file may hold them among its own."""
    model, schema, treatments, backgrounds, profile, metadata = contents
    writer = Writer(schema.n_levels)
    header = {
        "kind": "model",
        "metadata": metadata,
        "schema": write_schema(schema),
        "treatments": treatments,
        "bound": unless_infinite(model.bound),
        "degrees_of_freedom": unless_infinite(model.degrees_of_freedom),
        "model": writer.model(model),
        "shapes": writer.node_counts,
        "backgrounds": backgrounds is not None,
        "profile": None if profile is None else {"rows": profile.n_rows},
    }
    arrays = writer.shape_arrays + writer.arrays
    for mean, (cover, columns, factors) in zip(_means(model), backgrounds or ()):
        arrays += [cover[leaves_of(mean.forest)], columns[np.unique(mean.trend.columns)], factors]
    for edges, shares in profile.histograms if profile else ():
        arrays += [np.array(len(edges), np.uint8), edges, shares]
    return header, arrays


def read_contents(header: Any, arrays: Arrays) -> Contents:
    names = f"{SHARED_FIELDS} kind model backgrounds profile metadata"
    schema, treatments, bound, degrees, shapes, kind, model, *rest = fields(header, names)
    has_backgrounds, profile, metadata = rest
    check(kind == "model", "kind", kind)
    schema, treatments = read_schema(schema), labels(treatments, "treatments")
    model = Reader(arrays, schema.n_levels, shapes).model(
        model,
        bound=math.inf if bound is None else number(bound, "bound", 0),
        degrees=math.inf if degrees is None else number(degrees, "degrees_of_freedom", 1, 2**53),
    )
    check(len(treatments) in (0, model.n_effects + 1), "treatments", treatments)
    check(has_backgrounds in (False, isinstance(model, SumModel)), "backgrounds", has_backgrounds)
    backgrounds = None
    if has_backgrounds:
        backgrounds = tuple(_read_background(arrays, mean, schema) for mean in _means(model))
    profile = optional(lambda entry: _read_profile(entry, arrays, schema), profile)
    return Contents(model, schema, treatments, backgrounds, profile, optional(_checked, metadata))


def _means(model: Model) -> list[Ensemble]:
    return [term.mean for term in model.terms] if isinstance(model, SumModel) else []


def _read_background(arrays: Arrays, mean: Ensemble, schema: Schema) -> Background:
    leaves = mean.forest.jump == 0
    cover = np.zeros(len(leaves), np.int64)
    cover[leaves] = arrays.take("leaf sizes", np.int32, int(leaves.sum()))
    cover = with_inner_nodes(mean.forest, cover)
    require(((cover > 0) & (cover < 2**31)).all(), "its leaf sizes are out of range.")
    columns, curved = np.zeros(len(schema.columns)), np.unique(mean.trend.columns)
    columns[curved] = arrays.finite("means", len(curved))
    factors = arrays.finite("means", mean.trend.n_products, 2)
    return Background(cover.astype(np.int32), columns, factors)


def _read_profile(entry: Any, arrays: Arrays, schema: Schema) -> Profile:
    (n_rows,) = fields(entry, "rows")
    histograms = []
    for column in schema.columns:
        edges = arrays.finite("bin edges", arrays.take("bin edges", np.uint8, 1).item())
        ordered = (edges[1:] >= edges[:-1]).all() and len(edges) != 1
        require(ordered and not (len(edges) and column.levels), "a column's bins are not valid.")
        shares = arrays.take("shares", np.float32, Histogram.size(column, edges))
        require(((shares >= 0) & (shares <= 1)).all(), "a column's shares are not from 0 to 1.")
        histograms.append(Histogram(edges, shares))
    return Profile(count(n_rows, "rows", 1, 2**53), tuple(histograms))


def _checked(metadata: Any) -> dict[str, Any]:
    check(isinstance(metadata, dict), "metadata", metadata)
    try:
        json.dumps(metadata, allow_nan=False)
    except ValueError, RecursionError:
        raise ModelFileError("its metadata is not plain JSON.") from None
    return metadata
