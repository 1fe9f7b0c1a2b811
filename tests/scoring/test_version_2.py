"""Files in format 2, saved on x86-64, must give the same results in every release and platform.

Never regenerate them. There is one of each kind of model and policy.
"""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hterf

DATA = Path(__file__).parent.parent / "data"
RECORD = json.loads((DATA / "version_2.json").read_text(encoding="utf-8"))
ROWS = pd.DataFrame(RECORD["rows"], columns=RECORD["columns"], dtype=object)
CALLS = [(name, call) for name, results in RECORD["models"].items() for call in results]


@pytest.mark.parametrize(("name", "call"), CALLS)
def test_results_are_unchanged(name, call):
    doses = [RECORD["doses"]] if "dose" in name and call == "predict_outcomes" else []
    result, expected = (
        getattr(hterf.load(DATA / name), call)(ROWS, *doses),
        RECORD["models"][name][call],
    )
    if call in ("predict", "assign", "unfamiliar"):
        assert result.tolist() == expected
    else:  # these pass through the platform's log, hypot or BLAS, whose last bits may differ
        assert_allclose(result, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", [name for name, call in CALLS if call == "predict"])
def test_metadata_survives(name):
    metadata = hterf.load(DATA / name).metadata
    assert f"version_2_{metadata['notes']['kind']}.hterf" == name
    assert (metadata["release"], metadata["n_rows"]) == ("0.2.0", 1200)
