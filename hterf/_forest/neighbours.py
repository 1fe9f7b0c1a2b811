"""The weight that an HTERF forest gives each training row: Equations 3.3 and 3.4."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hterf._forest.grow import Grown
from hterf._forest.sampling import Subsampling, Units, draw_roles
from hterf._input.sample import Sample
from hterf._kernels.neighbours import Members, mean_shares
from hterf._kernels.nodes import nearest_usable
from hterf._kernels.search import Role
from hterf._scoring.forest import Cells
from hterf._scoring.threads import LEAST_WORK, map_threads, thread_count

PAIRS_PER_TASK = 1 << 19  # of a row and a tree


class Neighbourhoods(NamedTuple):
    """The nodes, in a run of trees, whose estimation rows give some rows their estimates."""

    used: np.ndarray  # (rows, trees) positions among these nodes
    sizes: np.ndarray  # (nodes,)
    arm_weight: np.ndarray  # (nodes, 2)
    members: np.ndarray  # the training rows of each node in turn


def forest_weights(
    grown: Grown, subsampling: Subsampling, sample: Sample, cells: Cells, n_jobs: int | None
) -> sparse.csr_array:
    """(rows, training rows). Each row sums to 1 over the treated, and to 1 over the controls."""
    forest, units = grown.forest, Units.of(sample.treated, sample.cluster)
    training, arm = Cells.of(sample.X, sample.schema.n_levels), sample.treated.view(np.uint8)

    def neighbourhoods(trees: range) -> Neighbourhoods:
        estimates = draw_roles(units, subsampling, grown.seed, trees) == Role.ESTIMATES.value
        members = Members(
            forest, trees.start, estimates.view(np.uint8), *training, arm, sample.weight
        )
        # A leaf that lacks an arm has the rows of its nearest ancestor with both.
        arm_weight = np.asarray(members.arm_weight)
        usable = np.logical_and(*arm_weight.T)
        source = nearest_usable(members.jump, usable.view(np.uint8))
        leaves = forest.leaves(cells, trees.start, len(trees)) - forest.roots[trees.start]
        nodes, used = np.unique(source[leaves], return_inverse=True)
        sizes = np.take(members.size, nodes)
        return Neighbourhoods(used, sizes, arm_weight[nodes], members.rows_of(nodes))

    runs = _map_runs(neighbourhoods, forest.n_trees, len(arm), n_jobs)
    firsts = np.cumsum([0] + [len(run.sizes) for run in runs])
    starts = np.cumsum(np.concatenate([[0], *(run.sizes for run in runs)]), dtype=np.intp)
    rows = np.concatenate([run.members for run in runs])
    with np.errstate(divide="ignore"):  # an arm without rows has no use for it
        inverse_weight = 1 / np.concatenate([run.arm_weight for run in runs])

    def average(queries: range) -> sparse.csr_array:
        """A row adds up its trees in their order, however the work was divided."""
        used = np.hstack([first + run.used[queries] for first, run in zip(firsts, runs)])
        means = mean_shares(rows, starts, inverse_weight, used, arm, sample.weight)
        return sparse.csr_array(means, (len(queries), len(arm)))

    pairs_each = forest.n_trees * (1 + len(rows) // len(starts))
    return sparse.vstack(_map_runs(average, len(cells.X), pairs_each, n_jobs))


def _map_runs[Result](
    function: Callable[[range], Result], count: int, pairs_each: int, n_jobs: int | None
) -> list[Result]:
    """The results, in order, for runs that cover range(count)."""
    pairs_per_thread = max(LEAST_WORK, -(-count // thread_count(n_jobs)) * pairs_each)
    step = max(1, min(PAIRS_PER_TASK, pairs_per_thread) // pairs_each)
    runs = [range(count)[first : first + step] for first in range(0, count or 1, step)]
    return list(map_threads(function, runs, n_jobs, count * pairs_each))
