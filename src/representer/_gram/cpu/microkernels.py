"""The compiled entry point of the CPU tiles. For each panel of targets and each tile of sources:

1. `fill_tile` computes dot products or distances (`reductions.py`);
2. `_apply_transform` turns them into kernel entries (`transforms.py`);
3. the tile is multiplied by coefficients or copied out.
"""

import numpy as np

from representer._gram.cpu.operands import Operand
from representer._gram.cpu.reductions import (
    USE_TWO_ACCUMULATORS,
    allocate_aligned,
    allocate_panel,
    fill_tile,
    pack_offsets,
    pack_panel,
)
from representer._gram.cpu.transforms import (
    REGISTER_ROWS,
    TILE_ROWS,
    FusedTransform,
    KernelTransform,
    TransformProgram,
    apply_fused_transform,
    run_transform_program,
)
from representer._runtime.atomics import CLAIMED, FINISHED, atomic_fetch_increment
from representer._runtime.jit import compile_entry_point, compile_helper, dispatch_on_class
from representer._runtime.simd import (
    VECTOR_BYTES,
    accumulate_float64,
    broadcast_load,
    broadcast_scalar,
    load,
    multiply_add,
    reduce_sum,
    store,
)

OUTPUTS_PER_PASS = 2 if USE_TWO_ACCUMULATORS else 1

_apply_transform = dispatch_on_class(
    {
        FusedTransform: lambda transform, tile, first, begin, end: apply_fused_transform(transform, tile, end - begin),
        TransformProgram: lambda transform, tile, first, begin, end: run_transform_program(
            transform, tile, first, begin, end
        ),
    },
    inline=False,  # in its own function, the exponential keeps its coefficients in registers
)


@compile_helper
def _accumulate_products(tile: np.ndarray, begin: int, end: int, coefficients: np.ndarray, sums: np.ndarray) -> None:
    """Add coefficients[output, begin:end] @ tile to each output's vector in `sums`."""
    lanes = VECTOR_BYTES // tile.itemsize
    output_count, stride = coefficients.shape
    for output in range(0, output_count, OUTPUTS_PER_PASS):
        first_offset = output * stride + begin
        second_offset = min(output + 1, output_count - 1) * stride + begin
        first_sum = second_sum = broadcast_scalar(tile, 0)
        for j in range(end - begin):
            entries = load(tile, j * lanes)
            first_sum = multiply_add(entries, broadcast_load(coefficients, first_offset + j), first_sum)
            second_sum = multiply_add(entries, broadcast_load(coefficients, second_offset + j), second_sum)
        accumulate_float64(sums, output * lanes, first_sum)
        if USE_TWO_ACCUMULATORS:
            accumulate_float64(sums, (output + 1) * lanes, second_sum)


@compile_helper
def _copy_tile(tile: np.ndarray, begin: int, end: int, entries: np.ndarray, first: int, count: int) -> None:
    """Write the first `count` lanes of the tile to entries[begin:end], from column `first` on."""
    lanes = VECTOR_BYTES // tile.itemsize
    for j in range(begin, end):
        if count == lanes:
            store(entries, j * entries.shape[1] + first, load(tile, (j - begin) * lanes))
        else:
            for lane in range(count):
                entries[j, np.uint64(first + lane)] = tile[np.uint64((j - begin) * lanes + lane)]


@compile_entry_point
def compute_tiles(
    counters: np.ndarray,
    task_count: int,
    targets: Operand,
    rows: np.ndarray,
    sources: Operand,
    columns: np.ndarray,
    transform: KernelTransform,
    entries: np.ndarray,
    coefficients: np.ndarray,
    out: np.ndarray,
    row_coefficients: np.ndarray,
    transposed_out: np.ndarray,
    is_triangular: bool,
    column_ranges: np.ndarray,
) -> None:
    """Set out[c, i] = Σⱼ coefficients[c, j] K(rows[i], columns[j]), summed across tiles in float64.

    If `transposed_out` is not empty, Σᵢ row_coefficients[c, i] K(rows[i], columns[j]) is added to
    transposed_out[task, c, j]. With `is_triangular`, `rows` is `columns`, and the transposed product supplies the tiles
    above the diagonal. If `column_ranges` is not empty, it holds the start and the stop of j for each panel of rows.

    If `entries` is not empty, entries[j, i] is set to K(rows[i], columns[j]); its rows may be longer than `rows`. One
    function serves entries and products, so that the tiles are compiled once.
    """
    lanes = VECTOR_BYTES // coefficients.itemsize
    output_count = len(coefficients)
    tile = allocate_aligned(transform.register_count * REGISTER_ROWS * lanes, coefficients)
    panel_coefficients = allocate_aligned(output_count * lanes, coefficients)
    sums = allocate_aligned((output_count + 1) * lanes, out)
    panel = allocate_panel(targets)
    for _ in range(task_count):
        task = atomic_fetch_increment(counters, CLAIMED)
        if task >= task_count:
            break
        for first in range(task * lanes, len(rows), task_count * lanes):
            count = min(lanes, len(rows) - first)
            pack_panel(targets, rows, first, count, panel)
            pack_offsets(targets, rows, first, count, tile)
            for i in range((output_count + 1) * lanes):
                sums[i] = 0
            transposed_end = 0
            if len(transposed_out):
                transposed_end = first if is_triangular else len(columns)
                for c in range(output_count):
                    for lane in range(lanes):
                        panel_coefficients[c * lanes + lane] = row_coefficients[c, first + lane] if lane < count else 0
            start = 0
            stop = first + count if is_triangular else len(columns)
            if len(column_ranges):
                start, stop = column_ranges[first // lanes, 0], column_ranges[first // lanes, 1]
            for begin in range(start, stop, TILE_ROWS):
                end = min(begin + TILE_ROWS, stop)
                fill_tile(sources, columns, begin, end, panel, tile)
                _apply_transform(transform, tile, first, begin, end)
                if len(entries):
                    _copy_tile(tile, begin, end, entries, first, count)
                _accumulate_products(tile, begin, end, coefficients, sums)
                for c in range(output_count):
                    weights = load(panel_coefficients, c * lanes)
                    for j in range(begin, min(end, transposed_end)):
                        transposed_out[task, c, np.uint64(j)] += reduce_sum(load(tile, (j - begin) * lanes) * weights)
            for c in range(output_count):
                for lane in range(count):
                    out[c, first + lane] = sums[c * lanes + lane]
        atomic_fetch_increment(counters, FINISHED)
