"""Splits a request into compiled calls of bounded duration, and each call into tasks for the threads."""

from abc import abstractmethod
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from representer._data.chunks import make_batch_slices
from representer._gram.cpu.microkernels import compute_tiles
from representer._gram.cpu.operands import Operand
from representer._gram.cpu.transforms import TILE_ROWS, KernelTransform
from representer._gram.operator import EXTENDED, FLOAT32, FLOAT64, UNIT_ROUNDOFF, Blocks, Gram, GramView, copy_to_output
from representer._runtime import cost_model
from representer._runtime.simd import get_lane_count
from representer._runtime.thread_pool import get_thread_count, raise_if_cancelled, run_parallel_tasks

_EMPTY_MATRICES = {dtype: np.empty((0, 0), dtype) for dtype in (FLOAT32, FLOAT64)}
_NO_TRANSPOSED_OUTPUT = np.empty((0, 0, 0))
_ALL_COLUMNS = np.empty((0, 2), np.int64)

type OperandLoader = Callable[[np.ndarray], tuple[Operand, np.ndarray]]
"""Returns an operand that holds the requested rows, and their indices in it."""


class TiledGram(Gram):
    """A Gram operator whose float32 and float64 arithmetic runs in the compiled tiles."""

    transform: KernelTransform
    is_symmetric: bool
    has_block_products = True

    @abstractmethod
    def _make_loaders(
        self, row_count: int, column_count: int, dtype: np.dtype
    ) -> tuple[OperandLoader, OperandLoader, int]:
        """Return loaders for a request's rows and columns, and the maximum number of rows to load at once."""

    @abstractmethod
    def compute_extended_block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return a block in extended precision."""

    def _bind_transform(self, rows: np.ndarray, columns: np.ndarray, *, are_rows_targets: bool) -> KernelTransform:
        """Return the transform for one compiled call."""
        return self.transform

    def _copies_columns(self, dtype: np.dtype) -> bool:
        """Return whether the loader of the columns makes a copy for each request."""
        return False

    def _count_tasks(self, target_count: int, source_count: int, dtype: np.dtype) -> int:
        panel_count = -(-target_count // get_lane_count(dtype))
        max_by_flops = target_count * source_count * self.flops_per_entry / cost_model.MIN_TASK_FLOPS
        return int(max(1, min(panel_count, cost_model.TASKS_PER_THREAD * get_thread_count(), max_by_flops)))

    def compute_block(
        self, rows: np.ndarray, columns: np.ndarray, dtype: np.dtype = FLOAT64, out: np.ndarray | None = None
    ) -> np.ndarray:
        if dtype == EXTENDED:
            return copy_to_output(self.compute_extended_block(rows, columns), dtype, out)
        if out is None:
            out = np.empty((len(rows), len(columns)), dtype)
        load_rows, load_columns, max_rows = self._make_loaders(len(rows), len(columns), dtype)
        if len(columns) > max_rows and self._copies_columns(dtype):
            for batch in make_batch_slices(len(columns), max_rows):
                out[:, batch] = self.compute_block(rows, columns[batch], dtype)
            return out
        targets = load_columns(columns)
        no_coefficients = _EMPTY_MATRICES[dtype]
        no_products = (
            no_coefficients,
            _EMPTY_MATRICES[FLOAT64],
            no_coefficients,
            _NO_TRANSPOSED_OUTPUT,
            False,
            _ALL_COLUMNS,
        )
        max_rows_per_call = cost_model.MAX_CALL_FLOPS / self.flops_per_entry / max(len(columns), 1)
        for batch in make_batch_slices(len(rows), min(max_rows, max_rows_per_call)):
            raise_if_cancelled()
            task_count = self._count_tasks(len(columns), batch.stop - batch.start, dtype)
            transform = self._bind_transform(rows[batch], columns, are_rows_targets=False)
            sources = load_rows(rows[batch])
            run_parallel_tasks(compute_tiles, task_count, *targets, *sources, transform, out[batch], *no_products)
        return out

    def matmat(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype = FLOAT64
    ) -> np.ndarray:
        if dtype == EXTENDED:
            return super().matmat(rows, columns, coefficients, dtype)
        use_symmetry = rows is columns and self._is_symmetry_faster(len(rows), len(coefficients))
        return self._run_tiled_matmat(rows, columns, coefficients, coefficients if use_symmetry else None, dtype)[0]

    def matmat_and_transpose(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        column_coefficients: np.ndarray,
        row_coefficients: np.ndarray,
        dtype: np.dtype = FLOAT64,
    ) -> tuple[np.ndarray, np.ndarray]:
        if dtype == EXTENDED or rows is columns or not self._is_symmetry_faster(len(rows), len(row_coefficients)):
            return super().matmat_and_transpose(rows, columns, column_coefficients, row_coefficients, dtype)
        return self._run_tiled_matmat(rows, columns, column_coefficients, row_coefficients, dtype)

    def _is_symmetry_faster(self, row_count: int, output_count: int) -> bool:
        is_large = row_count > cost_model.MIN_SYMMETRIC_ROWS
        return (
            self.is_symmetric and is_large and cost_model.TRANSPOSED_OUTPUT_FLOPS * output_count < self.flops_per_entry
        )

    def _run_tiled_matmat(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        column_coefficients: np.ndarray,
        row_coefficients: np.ndarray | None,
        dtype: np.dtype,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the products at `rows` and, if there are `row_coefficients`, the transposed products at `columns`."""
        output_count = len(column_coefficients)
        is_triangular = row_coefficients is not None and rows is columns
        load_rows, load_columns, max_rows = self._make_loaders(len(rows), len(columns), dtype)
        max_entries = cost_model.MAX_CALL_FLOPS * get_thread_count() / (self.flops_per_entry + output_count)
        column_batches = make_batch_slices(len(columns), min(max_rows, max_entries**0.5))
        row_output = np.zeros((output_count, len(rows)))
        column_output = row_output
        if row_coefficients is not None and not is_triangular:
            column_output = np.zeros((output_count, len(columns)))
        for index, column_batch in enumerate(column_batches):
            sources = load_columns(columns[column_batch])
            source_count = column_batch.stop - column_batch.start
            source_coefficients = np.ascontiguousarray(column_coefficients[:, column_batch], dtype)
            if is_triangular:
                row_batches = column_batches[index:]
            else:
                row_batches = make_batch_slices(len(rows), min(max_rows, max_entries / source_count))
            for row_batch in row_batches:
                raise_if_cancelled()
                batch_output = np.empty((output_count, row_batch.stop - row_batch.start))
                task_count = self._count_tasks(batch_output.shape[1], source_count, dtype)
                target_coefficients = source_coefficients
                transposed_output = _NO_TRANSPOSED_OUTPUT
                if row_coefficients is not None:
                    task_count = min(task_count, get_thread_count())  # each task has its own transposed output
                    target_coefficients = np.ascontiguousarray(row_coefficients[:, row_batch], dtype)
                    transposed_output = np.zeros((task_count, output_count, source_count))
                run_parallel_tasks(
                    compute_tiles,
                    task_count,
                    *load_rows(rows[row_batch]),
                    *sources,
                    self._bind_transform(rows[row_batch], columns[column_batch], are_rows_targets=True),
                    _EMPTY_MATRICES[dtype],
                    source_coefficients,
                    batch_output,
                    target_coefficients,
                    transposed_output,
                    is_triangular and row_batch == column_batch,
                    _ALL_COLUMNS,
                )
                row_output[:, row_batch] += batch_output
                if row_coefficients is not None:
                    column_output[:, column_batch] += transposed_output.sum(axis=0)
        return row_output, column_output

    def multiply_blocks(
        self, blocks: Blocks, coefficients: np.ndarray, dtype: np.dtype
    ) -> tuple[np.ndarray, np.ndarray]:
        row_counts, column_counts = np.diff(blocks.row_starts), np.diff(blocks.column_starts)
        max_rows = self._make_loaders(len(blocks.rows), len(blocks.columns), dtype)[2]
        flop_counts = row_counts * column_counts * self.flops_per_entry
        # Consecutive blocks share a call, until they reach its limit of rows or of flops. A large one has its own.
        loaded_counts = np.maximum(row_counts + get_lane_count(dtype), column_counts)
        loads = np.maximum(loaded_counts / max_rows, flop_counts / cost_model.MAX_CALL_FLOPS)
        is_large = (loads > 1) | (flop_counts > cost_model.MAX_BATCHED_BLOCK_FLOPS)
        call_indices = np.where(is_large, -1 - np.arange(len(loads)), loads.cumsum() // 1)
        values, errors = np.empty((2, len(blocks.rows)))
        for first, stop in pairwise([0, *np.flatnonzero(np.diff(call_indices)) + 1, len(loads)]):
            row_batch = slice(blocks.row_starts[first], blocks.row_starts[stop])
            column_batch = slice(blocks.column_starts[first], blocks.column_starts[stop])
            rows, columns = blocks.rows[row_batch], blocks.columns[column_batch]
            evaluator: Gram = self
            if stop > first + 1:
                evaluator = _BlockDiagonalView(self, row_counts[first:stop], column_counts[first:stop])
            elif np.array_equal(rows, columns):
                columns = rows  # one array signals symmetry
            values[row_batch], errors[row_batch] = self.compute_bounded_matmat(
                evaluator, rows, columns, coefficients[None, column_batch], dtype
            )
        return values, errors

    def multiply_panels(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        coefficients: np.ndarray,
        column_ranges: np.ndarray,
        dtype: np.dtype,
    ) -> np.ndarray:
        """Return `matmat` from one compiled call, in which each panel of rows sums over its own range of columns."""
        raise_if_cancelled()
        load_rows, load_columns, _ = self._make_loaders(0, 0, dtype)
        output = np.empty((len(coefficients), len(rows)))
        run_parallel_tasks(
            compute_tiles,
            self._count_tasks(len(rows), int(np.diff(column_ranges).mean()), dtype),
            *load_rows(rows),
            *load_columns(columns),
            self._bind_transform(rows, columns, are_rows_targets=True),
            _EMPTY_MATRICES[dtype],
            np.ascontiguousarray(coefficients, dtype),
            output,
            _EMPTY_MATRICES[dtype],
            _NO_TRANSPOSED_OUTPUT,
            False,
            column_ranges,
        )
        return output

    def bound_summation_error(self, term_count: int, dtype: np.dtype) -> float:
        if dtype == EXTENDED:
            return super().bound_summation_error(term_count, dtype)
        within_tile = UNIT_ROUNDOFF[dtype] * (min(term_count, TILE_ROWS) + 2)
        across_tiles = UNIT_ROUNDOFF[FLOAT64] * 2 * term_count / get_lane_count(FLOAT64)
        return within_tile + across_tiles


class _BlockDiagonalView(GramView):
    """For one list of rows and one of columns: K within consecutive blocks of these sizes, and 0 elsewhere."""

    base_gram: TiledGram

    def __init__(self, base_gram: TiledGram, row_counts: np.ndarray, column_counts: np.ndarray) -> None:
        super().__init__(base_gram)
        self.row_counts = row_counts
        self.column_counts = column_counts
        self.column_starts = column_counts.cumsum() - column_counts

    def matmat(
        self, rows: np.ndarray, columns: np.ndarray, coefficients: np.ndarray, dtype: np.dtype = FLOAT64
    ) -> np.ndarray:
        lane_count = get_lane_count(dtype)
        panel_counts = -(-self.row_counts // lane_count)
        paddings = panel_counts * lane_count - self.row_counts
        positions = np.arange(len(rows)) + np.repeat(paddings.cumsum() - paddings, self.row_counts)
        padded_rows = np.full(panel_counts.sum() * lane_count, rows[0])
        padded_rows[positions] = rows
        ranges = np.column_stack([self.column_starts, self.column_starts + self.column_counts])
        products = self.base_gram.multiply_panels(
            padded_rows, columns, coefficients, ranges.repeat(panel_counts, 0), dtype
        )
        return products[:, positions]

    def sum_column_values(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.column_starts, axis=1).max(axis=0).repeat(self.row_counts)

    def bound_summation_error(self, term_count: int, dtype: np.dtype) -> float:
        return self.base_gram.bound_summation_error(int(self.column_counts.max()), dtype)
