# mypy: allow-untyped-defs
"""Compiled loops that pack a panel and fill a tile with pairwise values, for each type of operand.

A *panel* is one vector of target rows, transposed so that each lane is a row. A *tile* has one vector for each of up to
`TILE_ROWS` source rows. The loops have no annotations because `dispatch_on_class` does not allow them.
"""

import numpy as np

from representer._gram.cpu import operands
from representer._gram.cpu.operands import DenseDirect, DenseExpanded, SparseDirect, SparseExpanded, StoredValues
from representer._gram.cpu.transforms import TILE_ROWS
from representer._runtime.jit import compile_allocating_helper, compile_inline, dispatch_on_class
from representer._runtime.simd import (
    SUBVECTOR_BYTES,
    VECTOR_BYTES,
    broadcast_load,
    broadcast_load_subvector,
    broadcast_scalar,
    broadcast_scalar_subvector,
    compute_abs,
    compute_max,
    compute_min,
    divide_or_zero,
    load,
    load_subvector,
    multiply_add,
    store,
)

# An expanded sum restarts from zero after this many terms, which bounds its rounding error (see `error_bounds`).
# Each restart costs one load, addition and store.
DENSE_BAND_TERMS = 128
SPARSE_BAND_TERMS = 64  # a stored value costs more than a dense one, so a shorter band has the same overhead
CACHE_BLOCK_FEATURES = 8 * DENSE_BAND_TERMS  # features of a panel that stay in the L2 cache while a tile's sources pass
PACK_BLOCK_FEATURES = 64  # features of a panel that stay in the L1 cache while it is transposed
CACHE_LINE_BYTES = 64
USE_TWO_ACCUMULATORS = SUBVECTOR_BYTES == VECTOR_BYTES  # they hide latency, if there are enough registers


@compile_allocating_helper
def allocate_aligned(size: int, like: np.ndarray) -> np.ndarray:
    """Return an uninitialized array of at least `size` elements of like.dtype that starts on a cache line."""
    buffer = np.empty(size + CACHE_LINE_BYTES // 4, like.dtype)
    return buffer[(-np.int64(buffer.ctypes.data) & (CACHE_LINE_BYTES - 1)) // buffer.itemsize :]


def _add_overlap(term, total, x, z):
    zero = z - z
    return total + compute_abs(compute_min(compute_max(x, compute_min(z, zero)), compute_max(z, zero)))


_add_term = dispatch_on_class(
    {
        operands.ProductTerm: lambda term, total, x, z: multiply_add(x, z, total),
        operands.MinimumTerm: lambda term, total, x, z: total + compute_min(x, z),
        operands.OverlapTerm: _add_overlap,
        operands.HarmonicMeanTerm: lambda term, total, x, z: multiply_add(z + z, divide_or_zero(x, x + z), total),
        operands.SquaredDifferenceTerm: lambda term, total, x, z: multiply_add(x - z, x - z, total),
        operands.AbsoluteDifferenceTerm: lambda term, total, x, z: total + compute_abs(x - z),
        operands.ChiSquareTerm: lambda term, total, x, z: multiply_add(x - z, divide_or_zero(x - z, x + z), total),
    }
)


def _allocate_dense_panel(targets):
    lanes = VECTOR_BYTES // targets.values.itemsize
    return allocate_aligned((targets.values.shape[1] + 1) * lanes, targets.values)


def _pack_dense_panel(targets, rows, first, count, panel):
    """Store each subvector's features consecutively. A partial panel repeats its last row."""
    values = targets.values
    feature_count = values.shape[1]
    step = SUBVECTOR_BYTES // values.itemsize
    for begin in range(0, feature_count, PACK_BLOCK_FEATURES):
        for lane in range(VECTOR_BYTES // values.itemsize):
            row = np.uint64(rows[first + min(lane, count - 1)])
            origin = (lane - lane % step) * feature_count + lane % step
            for k in range(begin, min(begin + PACK_BLOCK_FEATURES, feature_count)):
                panel[np.uint64(origin + k * step)] = values[row, np.uint64(k)]


@compile_inline
def _get_six_rows(indices, j, last):
    """Return the indices of six sources. A partial group repeats its last."""
    r0, r1, r2 = indices[j], indices[min(j + 1, last)], indices[min(j + 2, last)]
    return r0, r1, r2, indices[min(j + 3, last)], indices[min(j + 4, last)], indices[min(j + 5, last)]


@compile_inline
def _add_six_dot_products(sums, values, rows, panel, lane, begin, end):
    """Add, in registers, the products of six sources with one subvector of targets over the features begin to end."""
    s0, s1, s2, s3, s4, s5 = sums
    r0, r1, r2, r3, r4, r5 = rows
    feature_count = values.shape[1]
    for k in range(begin, end):
        x = load_subvector(panel, lane * feature_count + k * (SUBVECTOR_BYTES // panel.itemsize))
        s0 = multiply_add(x, broadcast_load_subvector(values, r0 * feature_count + k), s0)
        s1 = multiply_add(x, broadcast_load_subvector(values, r1 * feature_count + k), s1)
        s2 = multiply_add(x, broadcast_load_subvector(values, r2 * feature_count + k), s2)
        s3 = multiply_add(x, broadcast_load_subvector(values, r3 * feature_count + k), s3)
        s4 = multiply_add(x, broadcast_load_subvector(values, r4 * feature_count + k), s4)
        s5 = multiply_add(x, broadcast_load_subvector(values, r5 * feature_count + k), s5)
    return s0, s1, s2, s3, s4, s5


def _reduce_dense_expanded(sources, indices, begin, end, panel, tile):
    values = sources.values
    offsets = sources.offsets
    feature_count = values.shape[1]
    lanes = VECTOR_BYTES // values.itemsize
    step = SUBVECTOR_BYTES // values.itemsize
    if feature_count <= DENSE_BAND_TERMS:  # starting from the offsets saves an addition for each entry
        for lane in range(0, lanes, step):
            for j in range(begin, end, 6):
                rows = _get_six_rows(indices, j, end - 1)
                target_offsets = load_subvector(tile, TILE_ROWS * lanes + lane)
                sums = (
                    target_offsets + broadcast_load_subvector(offsets, rows[0]),
                    target_offsets + broadcast_load_subvector(offsets, rows[1]),
                    target_offsets + broadcast_load_subvector(offsets, rows[2]),
                    target_offsets + broadcast_load_subvector(offsets, rows[3]),
                    target_offsets + broadcast_load_subvector(offsets, rows[4]),
                    target_offsets + broadcast_load_subvector(offsets, rows[5]),
                )
                sums = _add_six_dot_products(sums, values, rows, panel, lane, 0, feature_count)
                for i in range(6):
                    store(tile, (j + i - begin) * lanes + lane, sums[i])
        return
    for j in range(begin, begin + TILE_ROWS):
        source_offset = broadcast_load(offsets, indices[min(j, end - 1)])
        store(tile, (j - begin) * lanes, load(tile, TILE_ROWS * lanes) + source_offset)
    zero = broadcast_scalar_subvector(tile, 0)
    zeros = zero, zero, zero, zero, zero, zero
    for block in range(0, feature_count, CACHE_BLOCK_FEATURES):
        for lane in range(0, lanes, step):
            for j in range(begin, end, 6):
                rows = _get_six_rows(indices, j, end - 1)
                for band in range(block, min(block + CACHE_BLOCK_FEATURES, feature_count), DENSE_BAND_TERMS):
                    band_end = min(band + DENSE_BAND_TERMS, feature_count)
                    sums = _add_six_dot_products(zeros, values, rows, panel, lane, band, band_end)
                    for i in range(6):
                        output = (j + i - begin) * lanes + lane
                        store(tile, output, load_subvector(tile, output) + sums[i])


def _reduce_dense_direct(sources, indices, begin, end, panel, tile):
    """Keep three sources' sums in registers, which leaves some for the terms' intermediate values."""
    values = sources.values
    feature_count = values.shape[1]
    lanes = VECTOR_BYTES // values.itemsize
    step = SUBVECTOR_BYTES // values.itemsize
    for lane in range(0, lanes, step):
        for j in range(begin, end, 3):
            r0, r1, r2 = indices[j], indices[min(j + 1, end - 1)], indices[min(j + 2, end - 1)]
            s0 = s1 = s2 = broadcast_scalar_subvector(tile, 0)
            for k in range(feature_count):
                x = load_subvector(panel, lane * feature_count + k * step)
                s0 = _add_term(sources.term, s0, x, broadcast_load_subvector(values, r0 * feature_count + k))
                s1 = _add_term(sources.term, s1, x, broadcast_load_subvector(values, r1 * feature_count + k))
                s2 = _add_term(sources.term, s2, x, broadcast_load_subvector(values, r2 * feature_count + k))
            output = (j - begin) * lanes + lane
            scale = broadcast_scalar_subvector(tile, sources.scale)
            store(tile, output, s0 * scale)
            store(tile, output + lanes, s1 * scale)
            store(tile, output + 2 * lanes, s2 * scale)


def _allocate_sparse_panel(targets):
    """Return the vectors, each column's offset in them, the packed columns (their count first), and a source row."""
    lanes = VECTOR_BYTES // targets.values.itemsize
    capacity = min(targets.feature_count, lanes * targets.max_row_nnz) + 1
    vectors = allocate_aligned(capacity * lanes, targets.values)
    store(vectors, 0, broadcast_scalar(vectors, 0))
    column_offsets = np.empty(targets.feature_count, np.uint32)
    for column in range(targets.feature_count):
        column_offsets[column] = 0
    packed_columns = np.empty(capacity, np.uint32)
    packed_columns[0] = 0
    return vectors, column_offsets, packed_columns, allocate_aligned(capacity, vectors)


def _pack_sparse_panel(targets, rows, first, count, panel):
    """Give a vector only to the columns that these rows use. All others share the zero vector at offset 0."""
    vectors, column_offsets, packed_columns, _ = panel
    values, columns, row_starts = targets.values, targets.columns, targets.row_starts
    lanes = VECTOR_BYTES // vectors.itemsize
    for slot in range(1, packed_columns[0] + 1):
        column_offsets[packed_columns[slot]] = 0
    packed_count = 0
    for lane in range(count):
        row = rows[first + lane]
        for i in range(row_starts[row], row_starts[row + 1]):
            column = columns[i]
            if column_offsets[column] == 0:
                packed_count += 1
                column_offsets[column] = packed_count * lanes
                packed_columns[packed_count] = column
                store(vectors, packed_count * lanes, broadcast_scalar(vectors, 0))
            vectors[column_offsets[column] + np.uint64(lane)] = values[i]
    packed_columns[0] = packed_count


@compile_inline
def _sum_sparse_band(sources, vectors, column_offsets, i, end):
    """Return the sum of the terms of the sources' stored values i to `end`."""
    values, columns, term = sources.values, sources.columns, sources.term
    one = np.uint64(1)
    even = odd = broadcast_scalar(vectors, 0)
    while USE_TWO_ACCUMULATORS and i + one < end:
        even = _add_term(term, even, load(vectors, column_offsets[columns[i]]), broadcast_load(values, i))
        i += one
        odd = _add_term(term, odd, load(vectors, column_offsets[columns[i]]), broadcast_load(values, i))
        i += one
    while i < end:
        even = _add_term(term, even, load(vectors, column_offsets[columns[i]]), broadcast_load(values, i))
        i += one
    return even + odd if USE_TWO_ACCUMULATORS else even


def _reduce_sparse_expanded(sources, indices, begin, end, panel, tile):
    vectors, column_offsets, _, _ = panel
    row_starts = sources.row_starts
    lanes = VECTOR_BYTES // tile.itemsize
    one = np.uint64(1)
    band_terms = np.uint64(SPARSE_BAND_TERMS)
    for j in range(begin, end):
        row = np.uint64(indices[np.uint64(j)])
        band_end = min(row_starts[row] + band_terms, row_starts[row + one])
        band_sum = _sum_sparse_band(sources, vectors, column_offsets, row_starts[row], band_end)
        offsets = load(tile, TILE_ROWS * lanes) + broadcast_load(sources.offsets, row)
        store(tile, (j - begin) * lanes, band_sum + offsets)
    if sources.max_row_nnz <= SPARSE_BAND_TERMS:
        return
    for j in range(begin, end):
        row = np.uint64(indices[np.uint64(j)])
        for band in range(row_starts[row] + band_terms, row_starts[row + one], band_terms):
            band_end = min(band + band_terms, row_starts[row + one])
            band_sum = _sum_sparse_band(sources, vectors, column_offsets, band, band_end)
            store(tile, (j - begin) * lanes, band_sum + load(tile, (j - begin) * lanes))


def _reduce_sparse_direct(sources, indices, begin, end, panel, tile):
    vectors, column_offsets, packed_columns, source_row = panel
    lanes = VECTOR_BYTES // vectors.itemsize
    zero = broadcast_scalar(tile, 0)
    for j in range(begin, end):
        for slot in range(packed_columns[0] + 1):
            source_row[slot] = 0
        total = zero
        for i in range(sources.row_starts[indices[j]], sources.row_starts[indices[j] + 1]):
            offset = column_offsets[sources.columns[i]]
            source_row[offset // lanes] = sources.values[i]
            if offset == 0:
                total = _add_term(sources.term, total, zero, broadcast_load(sources.values, i))
        for slot in range(1, packed_columns[0] + 1):
            total = _add_term(sources.term, total, load(vectors, slot * lanes), broadcast_load(source_row, slot))
        store(tile, (j - begin) * lanes, total * broadcast_scalar(tile, sources.scale))


def _pack_stored_panel(targets, rows, first, count, panel):
    for lane in range(len(panel)):
        panel[lane] = rows[first + min(lane, count - 1)] * targets.target_stride


def _gather_stored_values(sources, indices, begin, end, panel, tile):
    values = sources.values
    lanes = VECTOR_BYTES // tile.itemsize
    for j in range(begin, end):
        origin = indices[j] * sources.source_stride
        output = (j - begin) * lanes
        for lane in range(lanes):
            tile[np.uint64(output + lane)] = values[np.uint64(origin + panel[lane])]


def _pack_target_offsets(targets, rows, first, count, tile):
    lanes = VECTOR_BYTES // tile.itemsize
    for lane in range(lanes):
        tile[TILE_ROWS * lanes + lane] = targets.offsets[rows[first + min(lane, count - 1)]]


allocate_panel = dispatch_on_class(
    dict.fromkeys((DenseExpanded, DenseDirect), _allocate_dense_panel)
    | dict.fromkeys((SparseExpanded, SparseDirect), _allocate_sparse_panel)
    | {StoredValues: lambda targets: np.empty(VECTOR_BYTES // 4, np.int64)},
    allocates=True,
)
pack_panel = dispatch_on_class(
    dict.fromkeys((DenseExpanded, DenseDirect), _pack_dense_panel)
    | dict.fromkeys((SparseExpanded, SparseDirect), _pack_sparse_panel)
    | {StoredValues: _pack_stored_panel}
)
pack_offsets = dispatch_on_class(
    dict.fromkeys((DenseExpanded, SparseExpanded), _pack_target_offsets)
    | dict.fromkeys((DenseDirect, SparseDirect, StoredValues), lambda targets, rows, first, count, tile: None)
)
fill_tile = dispatch_on_class(
    {
        DenseExpanded: _reduce_dense_expanded,
        DenseDirect: _reduce_dense_direct,
        SparseExpanded: _reduce_sparse_expanded,
        SparseDirect: _reduce_sparse_direct,
        StoredValues: _gather_stored_values,
    }
)
