"""A cache of float32 rows of K, for kernels whose entries cost much more to compute than to read back."""

import numpy as np

from representer._data.chunks import make_batch_slices
from representer._gram.operator import FLOAT32, FLOAT64, UNIT_ROUNDOFF, Gram, GramView
from representer._runtime.atomics import CLAIMED, FINISHED, atomic_fetch_increment
from representer._runtime.cost_model import MIN_CACHED_ENTRY_FLOPS, MIN_RESIDENT_ENTRY_FLOPS
from representer._runtime.jit import compile_entry_point
from representer._runtime.thread_pool import get_thread_count, run_parallel_tasks

MIN_CACHED_PROBLEM_ROWS = 501  # smaller problems are solved from one block
MIN_CACHED_ROW_FRACTION = 0.05  # a smaller cache fills with early violators before the support vectors are known
MIN_RESIDENT_ROW_FRACTION = 0.5  # the same for inexpensive entries, which are cached only if many rows are free
COMBINE_TASK_COLUMNS = 16384  # a task's sums stay in the L2 cache, and its long reads suit the prefetcher
GATHER_TASK_ROWS = 128  # amortizes waking a thread
TASKS_PER_THREAD = 4
MIRRORED_BATCH_ROWS = 512  # a batch copies from those before it, and packs the columns again
MIRRORED_STRIP_ROWS = 32  # one cache line of each stays in the L1 cache during the transpose
CACHE_LINE_ENTRIES = 16
UNROLLED_ROWS = 4  # rows combined in each pass over the sums


@compile_entry_point
def _combine_rows(
    counters: np.ndarray,
    task_count: int,
    cache: np.ndarray,
    slots: np.ndarray,
    coefficients: np.ndarray,
    first: int,
    out: np.ndarray,
) -> None:
    """Add coefficients @ cache[slots] to out[:, first:]. The coefficients are padded with zeros for the unrolling."""
    last = len(slots) - 1
    for _ in range(task_count):
        task = atomic_fetch_increment(counters, CLAIMED)
        if task >= task_count:
            break
        begin = np.uint64(first + (out.shape[1] - first) * task // task_count)
        end = np.uint64(first + (out.shape[1] - first) * (task + 1) // task_count)
        for j in range(0, len(slots), UNROLLED_ROWS):
            r0, r1 = np.uint64(slots[j]), np.uint64(slots[min(j + 1, last)])
            r2, r3 = np.uint64(slots[min(j + 2, last)]), np.uint64(slots[min(j + 3, last)])
            for c in range(len(out)):
                w0, w1 = coefficients[c, j], coefficients[c, j + 1]
                w2, w3 = coefficients[c, j + 2], coefficients[c, j + 3]
                for k in range(begin, end):
                    out[c, k] += (w0 * cache[r0, k] + w1 * cache[r1, k]) + (w2 * cache[r2, k] + w3 * cache[r3, k])
        atomic_fetch_increment(counters, FINISHED)


@compile_entry_point
def _gather_entries(
    counters: np.ndarray, task_count: int, cache: np.ndarray, slots: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """Set out[i] = cache[slots[i], columns] wherever slots[i] >= 0."""
    for _ in range(task_count):
        task = atomic_fetch_increment(counters, CLAIMED)
        if task >= task_count:
            break
        for i in range(task, len(slots), task_count):
            if slots[i] >= 0:
                row = np.uint64(slots[i])
                for k in range(len(columns)):
                    out[np.uint64(i), k] = cache[row, np.uint64(columns[k])]
        atomic_fetch_increment(counters, FINISHED)


@compile_entry_point
def _swap_positions(order: np.ndarray, first_position: int, positions: np.ndarray) -> None:
    """Swap the items at the ascending `positions` with those from `first_position` on, one after another."""
    for k in range(len(positions)):
        target, source = np.uint64(first_position + k), np.uint64(positions[k])
        order[target], order[source] = order[source], order[target]


@compile_entry_point
def _extend_leading_block(
    counters: np.ndarray, task_count: int, cache: np.ndarray, cached_count: int, positions: np.ndarray
) -> None:
    """Move the new rows' columns next to the leading block, and copy their transpose to the new rows."""
    for _ in range(task_count):
        task = atomic_fetch_increment(counters, CLAIMED)
        if task >= task_count:
            break
        begin = np.uint64(task * MIRRORED_STRIP_ROWS)
        end = np.uint64(min((task + 1) * MIRRORED_STRIP_ROWS, cached_count))
        for i in range(begin, end):
            _swap_positions(cache[i], cached_count, positions)
        for k in range(np.uint64(cached_count), np.uint64(cached_count + len(positions))):
            for i in range(begin, end):
                cache[k, i] = cache[i, k]
        atomic_fetch_increment(counters, FINISHED)


def wrap_with_row_cache(gram: Gram, max_bytes: float, column_indices: np.ndarray | None) -> Gram:
    """Return a `RowCache` of a training operator, unless too few rows fit or entries are inexpensive."""
    if column_indices is None:
        column_indices = np.arange(gram.n_rows)
    column_count = len(column_indices)
    if gram.flops_per_entry <= MIN_RESIDENT_ENTRY_FLOPS or column_count < MIN_CACHED_PROBLEM_ROWS:
        return gram
    capacity = min(int(max_bytes / FLOAT32.itemsize) // column_count, column_count)
    min_fraction = (
        MIN_CACHED_ROW_FRACTION if gram.flops_per_entry > MIN_CACHED_ENTRY_FLOPS else MIN_RESIDENT_ROW_FRACTION
    )
    return RowCache(gram, column_indices, capacity) if capacity >= min_fraction * column_count else gram


class RowCache(GramView):
    """Caches K[j, column_indices] for each column j of a float32 product. It is not thread-safe.

    The columns are kept in the order of the cached rows, so K among those rows is a leading block that needs no copy.
    Nothing is evicted: a miss would cost a whole row, whereas an uncached product computes only the requested entries.
    Inexpensive entries are not cached until a caller asks for that block.
    """

    def __init__(self, base_gram: Gram, column_indices: np.ndarray, capacity: int) -> None:
        super().__init__(base_gram)
        self.cached_count = 0
        self._capacity = capacity
        self._order = np.array(column_indices, np.int64)
        self._positions = np.full(self.n_rows, len(column_indices))
        """Each row's position in `_order`, or its length if the row is not there."""
        self._positions[column_indices] = np.arange(len(column_indices))
        # An odd number of cache lines keeps the rows in different cache sets. The spare row is for `_append_rows`.
        stride = (-(-len(column_indices) // CACHE_LINE_ENTRIES) | 1) * CACHE_LINE_ENTRIES
        self._cache = np.empty((capacity + 1, stride), FLOAT32)
        self._centered_gram: Gram | None = None

    def with_row_cache(self, max_bytes: float, column_indices: np.ndarray | None = None) -> Gram:
        return self

    def center_features(self) -> Gram:
        if self._centered_gram is None and (centered_gram := self.base_gram.center_features()) is not self.base_gram:
            max_bytes = self._cache.nbytes  # the solver reads only the centered operator, so it gets the memory
            self._cache = self._cache[:0].copy()
            self._capacity = self.cached_count = 0
            self._centered_gram = centered_gram.with_row_cache(max_bytes, self._order)
        return self._centered_gram or self

    def _cache_rows(self, rows: np.ndarray) -> None:
        positions = self._positions[rows]
        positions = positions[(positions >= self.cached_count) & (positions < len(self._order))]
        positions = np.unique(positions[: self._capacity - self.cached_count])
        for batch in make_batch_slices(len(positions), MIRRORED_BATCH_ROWS):
            self._append_rows(positions[batch])

    def _append_rows(self, positions: np.ndarray) -> None:
        first = self.cached_count
        task_count = -(-first // MIRRORED_STRIP_ROWS)
        run_parallel_tasks(_extend_leading_block, task_count, self._cache, first, positions)
        _swap_positions(self._order, first, positions)
        self._positions[self._order[first:]] = np.arange(first, len(self._order))
        # A contiguous view that begins on the diagonal, and so ends within the next row.
        stride = self._cache.shape[1]
        out = self._cache.ravel()[first * (stride + 1) :][: len(positions) * stride].reshape(-1, stride)
        self.base_gram.compute_block(self._order[first : first + len(positions)], self._order[first:], FLOAT32, out)
        self.cached_count += len(positions)

    def load_resident_block(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if self.cached_count + np.count_nonzero(self._positions[rows] >= self.cached_count) > self._capacity:
            return None
        self._cache_rows(rows)
        return self._order[: self.cached_count].copy(), self._cache[: self.cached_count]

    def _can_serve(self, columns: np.ndarray, dtype: np.dtype) -> bool:
        is_in_use = self.cached_count > 0 or self.flops_per_entry > MIN_CACHED_ENTRY_FLOPS
        return is_in_use and dtype == FLOAT32 and len(columns) > 0 and self._positions[columns].max() < len(self._order)

    def compute_block(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype = FLOAT64, out: np.ndarray | None = None
    ) -> np.ndarray:
        if not self._can_serve(columns, dtype):
            return self.base_gram.compute_block(rows, columns, dtype, out)
        if out is None:
            out = np.empty((len(rows), len(columns)), dtype)
        if 2 * len(columns) > len(self._order):  # most of each row is needed anyway
            self._cache_rows(rows)
        slots = self._positions[rows]
        uncached = (slots >= self.cached_count).nonzero()[0]
        if len(uncached):
            out[uncached, : len(columns)] = self.base_gram.compute_block(rows[uncached], columns, dtype)
            slots[uncached] = -1
        task_count = min(TASKS_PER_THREAD * get_thread_count(), len(rows) // GATHER_TASK_ROWS + 1)
        run_parallel_tasks(_gather_entries, task_count, self._cache, slots, self._positions[columns], out)
        return out

    def matmat(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype = FLOAT64
    ) -> np.ndarray:
        if not self._can_serve(rows, dtype):
            return self.base_gram.matmat(rows, columns, coefficients, dtype)
        self._cache_rows(columns)
        is_cached = self._positions[columns] < self.cached_count
        slots = self._positions[columns[is_cached]]
        padded_coefficients = np.zeros((len(coefficients), len(slots) + UNROLLED_ROWS - 1))
        padded_coefficients[:, : len(slots)] = coefficients[:, is_cached]
        positions = self._positions[rows]
        first, stop = positions.min(), positions.max() + 1
        sums = np.zeros((len(coefficients), stop))
        task_count = get_thread_count() * -(-(stop - first) // (COMBINE_TASK_COLUMNS * get_thread_count()))
        run_parallel_tasks(_combine_rows, task_count, self._cache, slots, padded_coefficients, first, sums)
        products = sums[:, positions]
        if not is_cached.all():
            products += self.base_gram.matmat(rows, columns[~is_cached], coefficients[:, ~is_cached], dtype)
        return products

    def bound_summation_error(self, term_count: int, dtype: np.dtype) -> float:
        cached_sum_error = UNIT_ROUNDOFF[FLOAT64] * term_count if dtype == FLOAT32 else 0
        return self.base_gram.bound_summation_error(term_count, dtype) + cached_sum_error
