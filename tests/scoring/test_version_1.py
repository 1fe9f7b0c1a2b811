"""Files in format 1, saved on x86-64, must score the same in every release and on every platform.

Never regenerate them. Between them they have curves and products, category sets, missing
values, dates, shared trees, shards, clipping and both kinds of model.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import hterf

DATA = Path(__file__).parent.parent / "data"
RECORD = json.loads((DATA / "version_1.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", RECORD["models"])
def test_scores_are_unchanged(name):
    model, expected = hterf.load(DATA / name), RECORD["models"][name]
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
