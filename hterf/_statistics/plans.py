"""The sizes of CausalForest's trees, which follow from the number of rows and columns."""

import numpy as np

from hterf._training.grow import Limits, Nursery, Plan
from hterf._training.sampling import Subsampling

K = dict(ct=50, cf=0.5, cleaf=5, cshare=0.0, ccol=1.0, cmt=1.0)


def leaf_size(n_rows: int) -> int:
    """Grows like sqrt(n), as in Theorem 4.1."""
    return max(5, round(np.sqrt(n_rows) / 20))


def centering_plan(nursery: Nursery, honest: bool = False) -> Plan:
    n_rows, n_columns = nursery.sample.X.shape
    return Plan(
        K["ct"],
        Subsampling(K["cf"], 0.5 if honest else None),
        Limits(max(K["cleaf"], leaf_size(n_rows)*K["cleaf"]//5), min_share=K["cshare"], max_features=max(1,int(np.ceil(K["cmt"]*n_columns)))),
    )
