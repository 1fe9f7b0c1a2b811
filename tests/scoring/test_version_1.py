"""Files in format 1, saved on x86-64, must score the same in every release and on every platform.

Never regenerate them. Between them they have curves and products, category sets, missing
values, dates, shared trees, shards, clipping and both kinds of model.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import hterf

DATA = Path(__file__).parent.parent / "data"
RECORD = json.loads((DATA / "version_1.json").read_text(encoding="utf-8"))


def resaved(model, path):
    model.save(path / "again.hterf")
    return pickle.loads(pickle.dumps(hterf.load(path / "again.hterf")))


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("name", RECORD["models"])
def test_scores_are_unchanged(name, again, tmp_path):
    model, expected = hterf.load(DATA / name), RECORD["models"][name]
    model = resaved(model, tmp_path) if again else model
    rows = np.array(RECORD["rows"], dtype=object)
    assert model.feature_names == tuple(RECORD["columns"])
    assert model.treatments == ("none", "offer")
    assert model.predict(rows).tolist() == expected["effects"]
    assert [model.predict_one(dict(zip(RECORD["columns"], row))) for row in rows] == expected[
        "effects"
    ]
    # Intervals pass through the platform's log and hypot, whose last bits may differ.
    np.testing.assert_allclose(
        model.predict_interval(rows), expected["intervals"], atol=1e-12, rtol=0
    )


@pytest.mark.parametrize(
    "call", ["shap_values", "expected_value", "predict_outcomes", "drift", "unfamiliar", "metadata"]
)
def test_what_was_never_stored_is_a_clear_error(call, tmp_path):
    model = hterf.load(DATA / "version_1_causal_forest.hterf")
    for scorer in (model, resaved(model, tmp_path)):
        with pytest.raises(ValueError, match=r"format 1.*save it with this release"):
            getattr(scorer, call)(np.array(RECORD["rows"], dtype=object))
