"""Holds one thread's splitting rows, and finds the best split of a node among its columns."""

cimport cython
from libc.math cimport ceil
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from hterf._kernels.flags cimport list_by_flag, sum_octet
from hterf._kernels.levels cimport search_levels
from hterf._kernels.partition cimport (
    SLACK,
    Slot,
    ids_of,
    is_constant,
    ranks_of,
    select_rows,
    stride_for,
)
from hterf._kernels.relabel cimport Observed, center_outcomes, set_pseudo_outcomes
from hterf._splitter cimport (
    BLOCK,
    QUEUE,
    Split,
    Sums,
    place_of,
    queue_cut,
    rows_in,
    score_queue,
    search_column,
)

import numpy as np


cdef inline uint64_t next_random(uint64_t* state) noexcept nogil:
    """SplitMix64."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


@cython.final
cdef class Searcher:
    def __init__(self, columns, target, limits, cancelled):
        self.order, self.missing_rank = columns.order, columns.missing_rank
        self.n_levels, self.n_lists = columns.n_levels, columns.n_lists
        self.flag, self.flags = columns.flag, columns.flags
        self.search.criterion = target.criterion
        self.outcome, self.weight, self.dose = target.outcome, target.weight, target.dose
        self.two_arms, self.gradient = target.treated is not None, target.dose is not None
        self.treated = target.treated.view(np.uint8) if self.two_arms else None
        self.max_features = limits.max_features
        self.min_leaf = min(limits.min_leaf, self.order.shape[1] // 2 + 1)  # twice it fits a tally
        self.min_share, self.search.evenness = limits.min_share, limits.evenness
        self.cancelled = cancelled
        self.layout.cancelled = &self.cancelled[0]

    cdef void* allocate(self, Py_ssize_t count, Py_ssize_t size) except NULL:
        """Zeroed memory, aligned to a cache line, with room for a block to overrun."""
        cdef uint8_t[::1] buffer = np.zeros((count + 2 * BLOCK) * size + 64, np.uint8)
        self.buffers.append(buffer)
        return &buffer[-<Py_ssize_t>&buffer[0] & 63]

    cdef reserve(self, Py_ssize_t n_ids, usable):
        """Make room for trees of `n_ids` rows on their `usable` (trees, columns)."""
        cdef Py_ssize_t n_lists = (usable * np.asarray(self.n_lists)).sum(axis=1).max()
        cdef Search* search = &self.search
        cdef Part* root = &self.root
        if n_ids <= self.most_ids and n_lists <= self.most_lists:
            return
        self.buffers, self.most_ids, self.most_lists = [], n_ids, max(n_lists, self.most_lists)
        cdef Py_ssize_t n_levels = min(np.max(self.n_levels) + 1, n_ids)
        cdef Py_ssize_t room = 2 * (n_ids + SLACK * MOST_WAITING)
        root.sums = <Sums*>self.allocate(room, sizeof(Sums))
        root.tallies = <Tally*>self.allocate(room, sizeof(Tally))
        root.rows = <uint32_t*>self.allocate(room, sizeof(uint32_t))
        root.lists = <uint32_t*>self.allocate(self.most_lists * room, sizeof(uint32_t))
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
        self.runs = <Run*>self.allocate(n_levels, sizeof(Run))
        self.drawn = <uint32_t*>self.allocate(self.order.shape[1] // 32, sizeof(uint32_t))
        self.id_of_row = <uint32_t*>self.allocate(self.order.shape[1], sizeof(uint32_t))
        self.layout.moved = <uint32_t*>self.allocate(n_ids, sizeof(uint32_t))
        self.layout.new_id = <uint32_t*>self.allocate(n_ids, sizeof(uint32_t))
        self.layout.slots = <Slot*>self.allocate(self.order.shape[0], sizeof(Slot))
        self.draw = <uint32_t*>self.allocate(self.order.shape[0], sizeof(uint32_t))
        self.octets = <Octet*>self.allocate(self.flags.shape[0], sizeof(Octet))
        self.summed = <uint8_t*>self.allocate(self.flags.shape[0], 1)

    cdef void number_rows(self, const uint8_t* roles) noexcept nogil:
        """Fill the root's tables with the splitting rows."""
        cdef Part* root = &self.root
        cdef Py_ssize_t row, row_id, count = 0
        cdef double treated_weight, control_weight
        cdef uint32_t* rows = root.rows
        cdef Tally tally = 0
        cdef bint treated
        for row in range(self.order.shape[1]):
            rows[count] = row
            count += roles[row] & SPLITS
        memset(self.drawn, 0, (self.order.shape[1] // 32 + 1) * sizeof(uint32_t))
        for row_id in range(count):
            row = rows[row_id]
            self.drawn[row >> 5] |= <uint32_t>1 << (row & 31)
            self.id_of_row[row] = row_id
            treated = self.treated[row] if self.two_arms else True
            treated_weight = self.weight[row] * treated
            control_weight = self.weight[row] - treated_weight
            root.sums[row_id] = Sums(
                treated_weight, control_weight,
                treated_weight * self.outcome[row], control_weight * self.outcome[row],
            )
            root.tallies[row_id] = <Tally>1 << 32 * treated
            tally += root.tallies[row_id]
        root.n_rows, root.stride, root.tally = count, stride_for(count), tally

    cdef Part plant(
        self, const uint8_t* roles, const uint8_t* usable, uint64_t seed
    ) noexcept nogil:
        """Start a tree: give each usable column a slot, and list the root's rows in its order."""
        cdef Part* root = &self.root
        cdef Layout* layout = &self.layout
        cdef Py_ssize_t feature
        cdef Slot* slot
        self.number_rows(roles)
        self.random_state, layout.n_slots, layout.n_lists = seed, 0, 0
        for feature in range(self.order.shape[0]):
            if not usable[feature] or self.cancelled[0]:
                continue
            slot = &layout.slots[layout.n_slots]
            slot[0] = Slot(feature, self.flag[feature], layout.n_lists, self.n_lists[feature] == 2)
            if slot.flag < 0:
                select_rows(
                    &self.order[feature, 0], self.order.shape[1], self.drawn, self.id_of_row,
                    ids_of(root, slot), ranks_of(root, slot),
                )
            self.draw[layout.n_slots] = layout.n_slots
            layout.n_slots += 1
            layout.n_lists += self.n_lists[feature]
        return self.root

    cdef Tally least_child(self, Tally tally) noexcept nogil:
        cdef Tally treated = max(self.min_leaf, <Tally>ceil(self.min_share * (tally >> 32)))
        cdef Tally control = max(self.min_leaf, <Tally>ceil(self.min_share * <uint32_t>tally))
        return treated << 32 | control * self.two_arms

    cdef bint find_split(self, const Part* part) noexcept nogil:
        """Search up to `max_features` varying columns, in random order so that ties are fair."""
        cdef Py_ssize_t i, pick, searched = 0, n_slots = self.layout.n_slots
        if self.gradient:
            set_pseudo_outcomes(part, Observed(&self.weight[0], &self.dose[0], &self.outcome[0]))
        center_outcomes(part, &self.search)
        self.search.least = self.least_child(part.tally)
        memset(self.summed, 0, self.flags.shape[0])
        for i in range(n_slots):
            if searched == self.max_features or self.cancelled[0]:
                break
            pick = i + ((next_random(&self.random_state) >> 32) * (n_slots - i) >> 32)
            self.draw[i], self.draw[pick] = self.draw[pick], self.draw[i]
            if self.layout.slots[self.draw[i]].flag < 0:
                searched += self.search_sorted(part, self.draw[i])
            else:
                searched += self.search_flag(part, self.draw[i])
        score_queue(&self.search)
        return self.search.best.column >= 0 and not self.cancelled[0]

    cdef Column column_of(self, const Part* part, Py_ssize_t index) noexcept nogil:
        cdef const Slot* slot = &self.layout.slots[index]
        cdef const uint32_t* ranks = ranks_of(part, slot)
        cdef Py_ssize_t n_present = part.n_rows
        while ranks != NULL and ranks[n_present - 1] == self.missing_rank[slot.feature]:
            n_present -= 1
        return Column(
            part.sums, part.tallies, ids_of(part, slot), ranks, part.n_rows, n_present, index,
            self.n_levels[slot.feature] > 0,
        )

    cdef bint search_sorted(self, const Part* part, Py_ssize_t index) noexcept nogil:
        """Returns whether the column varies in the node."""
        if is_constant(part, &self.layout.slots[index]):
            return False
        self.search.column = self.column_of(part, index)
        if self.search.column.categorical:
            search_levels(&self.search)
        else:
            search_column(&self.search)
        return True

    cdef bint search_flag(self, const Part* part, Py_ssize_t index) noexcept nogil:
        """Returns whether the column varies in the node."""
        cdef Py_ssize_t flag = self.layout.slots[index].flag, bit = flag & 7
        cdef Octet* octet = &self.octets[flag >> 3]
        if not self.summed[flag >> 3]:
            sum_octet(part, &self.flags[flag >> 3, 0], octet)
            self.summed[flag >> 3] = True
        cdef Tally tally = octet.tally[bit]
        cdef Sums left = Sums(
            octet.treated_weight[bit], octet.control_weight[bit],
            octet.treated_outcome[bit], octet.control_outcome[bit],
        )
        if queue_cut(&self.search, left, tally, place_of(index, False, rows_in(tally) - 1)):
            score_queue(&self.search)
        return (tally != 0) & (tally != part.tally)

    cdef Column describe_split(self, const Part* part) noexcept nogil:
        """The best split's column, which `runs` then divides between the children."""
        cdef Split split = self.search.best
        cdef const Slot* slot = &self.layout.slots[split.column]
        cdef Column column = self.column_of(part, split.column)
        cdef Py_ssize_t level, begin, end = 0, cut = split.last_left + 1
        if slot.flag >= 0:
            list_by_flag(part, &self.flags[slot.flag >> 3, 0], slot.flag & 7, cut, self.id_of_row)
            column.ids = self.id_of_row  # which is free once the tree is planted
            if self.missing_rank[slot.feature] == 1:
                column.n_present = cut
        if slot.flag >= 0 or not column.categorical:
            self.n_runs = 3
            self.runs[0] = Run(0, cut, False)
            self.runs[1] = Run(cut, column.n_present, True)
            self.runs[2] = Run(column.n_present, column.n_rows, not split.missing_left)
            return column
        self.n_runs = self.search.n_best_levels
        for level in range(self.n_runs):
            begin = end
            while end < column.n_rows and column.ranks[end] == column.ranks[begin]:
                end += 1
            self.runs[level].begin, self.runs[level].end = begin, end
            self.runs[self.search.best_level_order[level]].right = level >= cut
        return column
