"""The weight that an HTERF forest gives each training row: Equations 3.3 and 3.4."""

import numpy as np
from scipy import sparse

from hterf._neighbours import Members, mean_shares
from hterf._nodes import nearest_usable
from hterf._scoring.forest import Cells
from hterf._scoring.threads import map_threads, thread_count
from hterf._search import Role
from hterf._training.grow import Grown
from hterf._training.sample import Sample
from hterf._training.sampling import Subsampling, Units, draw_roles

PAIRS_PER_TASK = 1 << 19  # of a row and a tree


def forest_weights(
    grown: Grown, subsampling: Subsampling, sample: Sample, cells: Cells, n_jobs: int | None
) -> sparse.csr_array:
    """(rows, training rows). Each row sums to 1 over the treated, and to 1 over the controls."""
    forest, units = grown.forest, Units.of(sample.treated, sample.cluster)
    training, arm = Cells.of(sample.X, sample.schema.n_levels), sample.treated.view(np.uint8)

    def neighbourhoods(trees: range) -> tuple[sparse.csr_array, np.ndarray]:
        """The shares in the nodes that the rows use, and (rows, trees) which one each uses."""
        estimates = draw_roles(units, subsampling, grown.seed, trees) == Role.ESTIMATES.value
        members = Members(
            forest, trees.start, estimates.view(np.uint8), *training, arm, sample.weight
        )
        # A leaf that lacks an arm has the rows of its nearest ancestor with both.
        usable = np.logical_and(*np.transpose(members.arm_weight))
        source = nearest_usable(members.jump, usable.view(np.uint8))
        leaves = forest.leaves(cells, trees.start, len(trees)) - forest.roots[trees.start]
        nodes, used = np.unique(source[leaves], return_inverse=True)
        shares = sparse.csr_array(members.shares(nodes.astype(np.intp)), (len(nodes), len(arm)))
        return shares, used

    runs = _runs(forest.n_trees, len(arm), n_jobs)
    by_run, used_by_run = zip(*map_threads(neighbourhoods, runs, n_jobs))
    shares = sparse.vstack(by_run)
    indices, starts = (part.astype(np.intp, copy=False) for part in (shares.indices, shares.indptr))
    firsts = np.cumsum([0] + [run.shape[0] for run in by_run])

    def average(rows: range) -> sparse.csr_array:
        """A row adds up its trees in their order, however the work was divided."""
        used = np.hstack([first + run[rows] for first, run in zip(firsts, used_by_run)])
        means = mean_shares(shares.data, indices, starts, used, len(arm))
        return sparse.csr_array(means, (len(rows), len(arm)))

    node_size = max(1, shares.nnz // max(1, shares.shape[0]))
    runs = _runs(len(cells.X), forest.n_trees * node_size, n_jobs)
    return sparse.vstack(list(map_threads(average, runs, n_jobs)))


def _runs(count: int, pairs_each: int, n_jobs: int | None) -> list[range]:
    """Runs that cover range(count); an empty one if there is nothing to cover."""
    step = max(1, min(PAIRS_PER_TASK // pairs_each, -(-count // thread_count(n_jobs))))
    return [range(count)[first : first + step] for first in range(0, max(count, 1), step)]
