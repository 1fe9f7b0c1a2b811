"""Grows trees on their splitting rows, and fills them with their estimation rows."""

from libc.math cimport INFINITY, ceil
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memset

from hterf._partition cimport partition, select_rows
from hterf._relabel cimport Observed, centre_outcomes, set_pseudo_outcomes
from hterf._simd cimport Lanes, lanes_add, lanes_load, lanes_store, prefetch
from hterf._splitter cimport (
    BLOCK,
    QUEUE,
    Column,
    Search,
    Split,
    Sums,
    Tally,
    finish_search,
    holds,
    search_column,
)
from hterf._traverse cimport (
    FIRST_LEVEL,
    MISSING,
    MISSING_LEFT,
    MISSING_RIGHT,
    TILE,
    Cells,
    Nodes,
    Walk,
    cells_of,
    route,
)

import numpy as np


cpdef enum Role:  # bits
    SPLITS = 1
    ESTIMATES = 2

ctypedef struct Pending:
    # A node still to be searched: positions begin..end of every column that varies in it.
    Py_ssize_t node
    Py_ssize_t begin
    Py_ssize_t end
    Py_ssize_t depth
    Py_ssize_t listed_by  # a column that is sure to hold its rows
    Sums total  # centred on its parent
    Tally tally

ctypedef struct Slot:
    # One of a tree's columns.
    Py_ssize_t feature
    uint32_t* ids
    uint32_t* ranks  # NULL without ties


cdef inline uint64_t next_random(uint64_t* state) noexcept nogil:
    """SplitMix64."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline bint is_constant(const Slot* slot, const Pending* node) noexcept nogil:
    # Such a column is never partitioned again: its ids go stale, but its ranks stay equal.
    return slot.ranks != NULL and slot.ranks[node.begin] == slot.ranks[node.end - 1]


cdef class Grower:
    """One thread's workspace, for one batch of trees after another. See `hterf._training.grow`."""

    cdef const double[:, ::1] X, statistics
    cdef const uint16_t[:, ::1] codes
    cdef const uint32_t[:, ::1] order
    cdef const uint32_t[::1] missing_rank
    cdef const int32_t[::1] n_levels
    cdef const uint8_t[::1] tied, treated, cancelled
    cdef const double[::1] outcome, weight, dose
    cdef Py_ssize_t max_features, max_depth, min_leaf, capacity, n_arrays
    cdef double min_share
    cdef bint two_arms, gradient

    cdef list buffers
    cdef Search search
    cdef Sums* sums
    cdef Tally* tallies
    cdef Slot* slots
    cdef Pending* stack
    cdef uint32_t* drawn
    cdef uint32_t* id_of_row
    cdef uint32_t* row_of_id
    cdef uint32_t* entries
    cdef uint32_t* spare
    cdef uint32_t* draw
    cdef uint8_t* goes_right
    cdef uint8_t* level_goes_right
    cdef Py_ssize_t n_slots
    cdef uint64_t random_state

    cdef int32_t[::1] feature, jump, cover
    cdef uint32_t[::1] set_start
    cdef double[::1] threshold, z_squared
    cdef double[:, ::1] filled
    cdef uint32_t* sets
    cdef Py_ssize_t n_nodes, n_words, word_capacity

    def __init__(self, columns, target, limits, cancelled):
        self.X, self.codes, self.order = columns.X, columns.codes, columns.order
        self.n_levels, self.missing_rank = columns.n_levels, columns.missing_rank
        self.tied = columns.tied.view(np.uint8)
        self.search.criterion = target.criterion
        self.outcome, self.weight = target.outcome, target.weight
        self.statistics = target.statistics
        self.two_arms, self.gradient = target.treated is not None, target.dose is not None
        self.treated = target.treated.view(np.uint8) if self.two_arms else None
        self.dose = target.dose
        self.max_features, self.max_depth = limits.max_features, limits.max_depth
        self.min_leaf, self.min_share = limits.min_leaf, limits.min_share
        self.cancelled = cancelled

    def __dealloc__(self):
        free(self.sets)

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t size) except NULL:
        """Zeroed memory, aligned to a cache line, with room for a block to overrun."""
        cdef uint8_t[::1] buffer = np.zeros((count + 2 * BLOCK) * size + 64, np.uint8)
        self.buffers.append(buffer)
        return &buffer[-<Py_ssize_t>&buffer[0] & 63]

    cdef allocate_workspace(self, Py_ssize_t n_ids, Py_ssize_t n_arrays):
        cdef Search* search = &self.search
        cdef Py_ssize_t n_levels = min(np.max(self.n_levels) + 1, n_ids)
        if n_ids + 2 * BLOCK <= self.capacity and n_arrays <= self.n_arrays:
            return
        self.n_arrays = n_arrays = max(n_arrays, self.n_arrays)
        self.buffers, self.capacity = [], n_ids + 2 * BLOCK
        search.sums = self.sums = <Sums*>self.allocate(n_ids, sizeof(Sums))
        search.tallies = self.tallies = <Tally*>self.allocate(n_ids, sizeof(Tally))
        search.queued_sums = <Sums*>self.allocate(2 * QUEUE, sizeof(Sums))
        search.queued_places = <uint64_t*>self.allocate(2 * QUEUE, sizeof(uint64_t))
        search.queued_gains = <double*>self.allocate(2 * QUEUE, sizeof(double))
        search.start_tallies = <Tally*>self.allocate(n_ids // BLOCK, sizeof(Tally))
        search.starts = <Sums*>self.allocate(n_ids // BLOCK, sizeof(Sums))
        search.lows = <Sums*>self.allocate(n_ids // BLOCK, sizeof(Sums))
        search.highs = <Sums*>self.allocate(n_ids // BLOCK, sizeof(Sums))
        search.bounds = <double*>self.allocate(n_ids // BLOCK, sizeof(double))
        search.level_sums = <Sums*>self.allocate(n_levels, sizeof(Sums))
        search.level_tallies = <Tally*>self.allocate(n_levels, sizeof(Tally))
        search.level_keys = <int64_t*>self.allocate(n_levels, sizeof(int64_t))
        search.level_order = <uint32_t*>self.allocate(n_levels, sizeof(uint32_t))
        search.best_level_order = <uint32_t*>self.allocate(n_levels, sizeof(uint32_t))
        self.level_goes_right = <uint8_t*>self.allocate(n_levels, 1)
        self.goes_right = <uint8_t*>self.allocate(n_ids, 1)
        self.drawn = <uint32_t*>self.allocate(self.X.shape[0] // 32, sizeof(uint32_t))
        self.id_of_row = <uint32_t*>self.allocate(self.X.shape[0], sizeof(uint32_t))
        self.row_of_id = <uint32_t*>self.allocate(n_ids, sizeof(uint32_t))
        self.entries = <uint32_t*>self.allocate(n_arrays * self.capacity, sizeof(uint32_t))
        self.spare = <uint32_t*>self.allocate(2 * self.capacity, sizeof(uint32_t))
        self.slots = <Slot*>self.allocate(self.X.shape[1], sizeof(Slot))
        self.draw = <uint32_t*>self.allocate(self.X.shape[1], sizeof(uint32_t))
        # The smaller child is searched first, so at most log2(rows) nodes wait.
        self.stack = <Pending*>self.allocate(64, sizeof(Pending))

    def grow(self, const uint8_t[:, ::1] roles, const uint8_t[:, ::1] usable, seeds):
        """Grow a tree for each row of `roles` (trees, rows) on its `usable` (trees, columns).

        Returns the forest's arrays by name, with the nodes' `z_squared` and `statistics`.
        """
        cdef const uint64_t[::1] seed = seeds
        cdef Py_ssize_t tree, row, count, n_ids = 1, n_trees = roles.shape[0]
        with nogil:
            for tree in range(n_trees):
                count = 0
                for row in range(roles.shape[1]):
                    count += roles[tree, row] & SPLITS
                n_ids = max(n_ids, count)
        self.allocate_workspace(n_ids, (usable * (1 + np.asarray(self.tied))).sum(axis=1).max())

        most = n_trees * (2 * (n_ids // (self.min_leaf * (1 + self.two_arms))) + 1)
        nodes = {name: np.empty(most, np.int32) for name in ("feature", "jump", "cover")}
        nodes |= {name: np.empty(most) for name in ("threshold", "z_squared")}
        nodes["set_start"] = np.empty(most, np.uint32)
        nodes["statistics"] = np.empty((most, self.statistics.shape[1]))
        self.feature, self.jump, self.cover = nodes["feature"], nodes["jump"], nodes["cover"]
        self.threshold, self.z_squared = nodes["threshold"], nodes["z_squared"]
        self.set_start, self.filled = nodes["set_start"], nodes["statistics"]
        cdef int32_t[::1] roots = np.empty(n_trees, np.int32)

        with nogil:
            self.n_nodes = self.n_words = 0
            self.add_set(2, 0)
            self.sets[MISSING_RIGHT] = 1 << MISSING
            for tree in range(n_trees):
                roots[tree], self.random_state = self.n_nodes, seed[tree]
                self.grow_tree(&roles[tree, 0], &usable[tree, 0])
                self.fill(roots[tree], &roles[tree, 0])
        return {name: array[:self.n_nodes].copy() for name, array in nodes.items()} | {
            "roots": np.asarray(roots),
            "sets": np.frombuffer((<char*>self.sets)[:4 * self.n_words], np.uint32),
        }

    cdef Py_ssize_t add_set(self, Py_ssize_t n_words, bint full) except -1 nogil:
        cdef void* grown
        if self.n_words + n_words > self.word_capacity:
            self.word_capacity = 2 * (self.n_words + n_words)
            grown = realloc(self.sets, self.word_capacity * sizeof(uint32_t))
            if grown == NULL:
                with gil:
                    raise MemoryError("No memory is left for the splits on categories.")
            self.sets = <uint32_t*>grown
        memset(self.sets + self.n_words, 255 * full, n_words * sizeof(uint32_t))
        self.n_words += n_words
        return self.n_words - n_words

    cdef Py_ssize_t add_leaf(self, Py_ssize_t n_rows) noexcept nogil:
        cdef Py_ssize_t node = self.n_nodes
        self.feature[node] = self.jump[node] = 0
        self.threshold[node], self.set_start[node] = INFINITY, MISSING_LEFT
        self.cover[node], self.z_squared[node] = n_rows, 0
        self.n_nodes += 1
        return node

    cdef Pending plant(self, const uint8_t* roles, const uint8_t* usable) noexcept nogil:
        """Number the splitting rows, list them in each column's order, and return the root."""
        cdef Pending root = Pending(0, 0, 0, 0, 0, Sums(0, 0, 0, 0), 0)
        cdef Py_ssize_t row, row_id, feature
        cdef double treated, weight
        cdef Lanes total = lanes_load(&root.total)
        cdef uint32_t* free_entries = self.entries
        cdef Slot* slot
        for row in range(self.X.shape[0]):
            self.row_of_id[root.end] = row
            root.end += roles[row] & SPLITS
        memset(self.drawn, 0, (self.X.shape[0] // 32 + 1) * sizeof(uint32_t))
        for row_id in range(root.end):
            row = self.row_of_id[row_id]
            self.drawn[row >> 5] |= <uint32_t>1 << (row & 31)
            self.id_of_row[row] = row_id
            treated = self.treated[row] if self.two_arms else 1
            weight = self.weight[row] * treated
            self.sums[row_id].treated_weight = weight
            self.sums[row_id].treated_outcome = weight * self.outcome[row]
            weight = self.weight[row] - weight
            self.sums[row_id].control_weight = weight
            self.sums[row_id].control_outcome = weight * self.outcome[row]
            self.tallies[row_id] = <Tally>1 << 32 * <int>treated
            root.tally += self.tallies[row_id]
        for row_id in range(root.end):
            total = lanes_add(total, lanes_load(&self.sums[row_id]))
        lanes_store(&root.total, total)

        self.n_slots = 0
        for feature in range(self.X.shape[1]):
            if not usable[feature] or self.cancelled[0]:
                continue
            slot = &self.slots[self.n_slots]
            slot[0] = Slot(feature, free_entries, NULL)
            if self.tied[feature]:
                slot.ranks = free_entries + self.capacity
            free_entries += self.capacity * (1 + self.tied[feature])
            select_rows(
                &self.order[feature, 0], self.X.shape[0], self.drawn, self.id_of_row,
                slot.ids, slot.ranks,
            )
            self.draw[self.n_slots] = self.n_slots
            self.n_slots += 1
        root.node = self.add_leaf(root.end)
        return root

    cdef inline Tally least_child(self, Tally tally) noexcept nogil:
        cdef Tally treated = max(self.min_leaf, <Tally>ceil(self.min_share * (tally >> 32)))
        cdef Tally control = max(self.min_leaf, <Tally>ceil(self.min_share * <uint32_t>tally))
        return treated << 32 | control * self.two_arms

    cdef inline bint can_split(self, const Pending* node) noexcept nogil:
        return node.depth < self.max_depth and holds(node.tally, 2 * self.least_child(node.tally))

    cdef int grow_tree(self, const uint8_t* roles, const uint8_t* usable) except -1 nogil:
        cdef Pending node = self.plant(roles, usable)
        cdef Pending children[2]
        cdef Py_ssize_t i, larger, waiting = self.n_slots > 0 and self.can_split(&node), before
        cdef Slot* slot
        self.stack[0] = node
        while waiting and not self.cancelled[0]:
            waiting -= 1
            node, before = self.stack[waiting], waiting
            self.search_node(&node)
            if self.search.best.column < 0:
                continue
            self.split_node(&node, children)
            larger = children[1].end - children[1].begin > children[0].end - children[0].begin
            for i in range(2):
                self.stack[waiting] = children[larger ^ i]
                waiting += self.can_split(&children[larger ^ i])
            for i in range(self.n_slots if waiting > before else 0):
                slot = &self.slots[i]
                if not is_constant(slot, &node) and not self.cancelled[0]:
                    partition(
                        slot.ids + node.begin, slot.ranks + node.begin if slot.ranks else NULL,
                        node.end - node.begin, self.goes_right,
                        self.spare, self.spare + self.capacity,
                    )
        return 0

    cdef void start_node(self, const Pending* node) noexcept nogil:
        cdef const uint32_t* ids = self.slots[node.listed_by].ids + node.begin
        cdef Py_ssize_t count = node.end - node.begin
        cdef Search* search = &self.search
        cdef Observed rows
        search.total, search.tally = node.total, node.tally
        search.least = self.least_child(node.tally)
        if self.gradient:
            rows.weight, rows.dose, rows.outcome = &self.weight[0], &self.dose[0], &self.outcome[0]
            search.total = set_pseudo_outcomes(self.sums, ids, count, self.row_of_id, rows)
        centre_outcomes(self.sums, ids, count, search)

    cdef Column column_of(self, Py_ssize_t index, const Pending* node) noexcept nogil:
        cdef Slot slot = self.slots[index]
        cdef Py_ssize_t n_rows = node.end - node.begin, n_present = n_rows
        cdef const uint32_t* ranks = NULL
        if slot.ranks:
            ranks = slot.ranks + node.begin
        cdef uint32_t missing = self.missing_rank[slot.feature]
        while ranks != NULL and n_present and ranks[n_present - 1] == missing:
            n_present -= 1
        return Column(
            slot.ids + node.begin, ranks, n_rows, n_present, index, self.n_levels[slot.feature] > 0
        )

    cdef void search_node(self, const Pending* node) noexcept nogil:
        """Search up to `max_features` varying columns, in random order so that ties are fair."""
        cdef Py_ssize_t i, pick, searched = 0
        self.start_node(node)
        for i in range(self.n_slots):
            if searched == self.max_features or self.cancelled[0]:
                break
            pick = i + ((next_random(&self.random_state) >> 32) * (self.n_slots - i) >> 32)
            self.draw[i], self.draw[pick] = self.draw[pick], self.draw[i]
            if not is_constant(&self.slots[self.draw[i]], node):
                self.search.column = self.column_of(self.draw[i], node)
                search_column(&self.search)
                searched += 1
        finish_search(&self.search)

    cdef void send(
        self, const uint32_t* ids, Py_ssize_t begin, Py_ssize_t end, bint right, Pending* children
    ) noexcept nogil:
        """Give a run of rows to one child. Its `end` counts them for now."""
        cdef Pending* child = &children[right]
        cdef Sums total = child.total
        cdef Tally tally = child.tally
        cdef uint8_t* goes_right = self.goes_right
        cdef const Sums* sums = self.sums
        cdef const Tally* tallies = self.tallies
        cdef Py_ssize_t i, row_id
        for i in range(begin, end):
            row_id = ids[i]
            goes_right[row_id] = right
            total.treated_weight += sums[row_id].treated_weight
            total.control_weight += sums[row_id].control_weight
            total.treated_outcome += sums[row_id].treated_outcome
            total.control_outcome += sums[row_id].control_outcome
            tally += tallies[row_id]
        child.total, child.tally = total, tally
        child.end += end - begin

    cdef int split_node(self, const Pending* node, Pending* children) except -1 nogil:
        """Record the best split, mark each row's side, and describe the two children."""
        cdef Split split = self.search.best
        cdef Column column = self.column_of(split.column, node)
        children[0] = children[1] = Pending(
            0, node.begin, 0, node.depth + 1, split.column, Sums(0, 0, 0, 0), 0
        )
        self.feature[node.node] = self.slots[split.column].feature
        self.z_squared[node.node] = split.gain / self.search.chance_gain
        if column.categorical:
            self.split_levels(node.node, &column, children)
        else:
            self.split_values(node.node, &column, children)
        self.jump[node.node] = self.n_nodes - node.node
        children[0].node = self.add_leaf(children[0].end)
        children[1].node = self.add_leaf(children[1].end)
        children[1].begin = children[0].end = node.begin + children[0].end
        children[1].end = node.end
        return 0

    cdef void split_values(
        self, Py_ssize_t node, const Column* column, Pending* children
    ) noexcept nogil:
        cdef Py_ssize_t cut = self.search.best.last_left + 1
        cdef bint missing_right = not self.search.best.missing_left
        cdef double below, above, middle
        self.send(column.ids, 0, cut, False, children)
        self.send(column.ids, cut, column.n_present, True, children)
        if column.n_present < column.n_rows:
            self.send(column.ids, column.n_present, column.n_rows, missing_right, children)
        else:
            missing_right = children[1].end > children[0].end
        self.set_start[node] = MISSING_RIGHT if missing_right else MISSING_LEFT
        # Missing against the rest keeps the leaf's infinite threshold.
        if cut < column.n_present:
            below = self.X[self.row_of_id[column.ids[cut - 1]], self.feature[node]]
            above = self.X[self.row_of_id[column.ids[cut]], self.feature[node]]
            middle = below / 2 + above / 2
            self.threshold[node] = middle if below <= middle < above else below

    cdef int split_levels(
        self, Py_ssize_t node, const Column* column, Pending* children
    ) except -1 nogil:
        cdef Split split = self.search.best
        cdef Py_ssize_t level, i, begin = 0, feature = self.feature[node]
        cdef Py_ssize_t n_words = (FIRST_LEVEL + self.n_levels[feature] + 31) // 32
        cdef uint32_t code
        cdef bint others_right
        for i in range(self.search.n_best_levels):
            self.level_goes_right[self.search.best_level_order[i]] = i > split.last_left
        for level in range(self.search.n_best_levels):
            i = begin + 1
            while i < column.n_rows and column.ranks[i] == column.ranks[begin]:
                i += 1
            self.send(column.ids, begin, i, self.level_goes_right[level], children)
            self.spare[level] = self.codes[self.row_of_id[column.ids[begin]], feature]
            begin = i
        # Levels that the node has not seen go with the larger child.
        others_right = children[1].end > children[0].end
        begin = self.add_set(n_words, others_right)
        self.set_start[node] = begin
        for level in range(self.search.n_best_levels):
            code = self.spare[level]
            if self.level_goes_right[level] != others_right:
                self.sets[begin + (code >> 5)] ^= <uint32_t>1 << (code & 31)
        return 0

    cdef void fill(self, Py_ssize_t root, const uint8_t* roles) noexcept nogil:
        """Sum the estimation rows' statistics in every node."""
        cdef Walk walks[TILE]
        cdef int32_t leaves[TILE]
        cdef int32_t rows[TILE]
        cdef Py_ssize_t row = 0, count, i, k, node, width = self.filled.shape[1]
        cdef Nodes nodes = Nodes(
            &self.feature[0], &self.threshold[0], &self.jump[0], &self.set_start[0], self.sets
        )
        cdef Cells cells = cells_of(self.X, self.codes, 0, self.X.shape[0])
        memset(&self.filled[root, 0], 0, (self.n_nodes - root) * width * sizeof(double))
        while row < self.X.shape[0] and not self.cancelled[0]:
            count = 0
            while count < TILE and row < self.X.shape[0]:
                walks[count], rows[count] = Walk(row * self.X.shape[1], root, count), row
                count += roles[row] & ESTIMATES != 0
                row += 1
            for i in range(count):  # the splits are about to read these rows out of order
                prefetch(&self.X[rows[i], 0])
                prefetch(&self.X[rows[i], self.X.shape[1] // 2])
                prefetch(&self.X[rows[i], self.X.shape[1] - 1])
            route(&nodes, &cells, walks, count, leaves, self.n_nodes - root)
            for i in range(count):
                for k in range(width):
                    self.filled[leaves[i], k] += self.statistics[rows[i], k]
        for node in range(self.n_nodes - 1, root - 1, -1):
            i = node + self.jump[node]
            for k in range(width if i > node else 0):
                self.filled[node, k] = self.filled[i, k] + self.filled[i + 1, k]
