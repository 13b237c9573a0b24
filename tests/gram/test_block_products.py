"""Products with many blocks at once, against a naive kernel."""

import numpy as np
import pytest
from scipy import sparse
from support.kernel_formulas import EXAMPLE_KERNELS, compute_reference_kernel

from representer import kernels
from representer._gram.factory import Resources, make_training_gram
from representer._gram.operator import FLOAT32, FLOAT64, Blocks

ROW_COUNT = 1500
BLOCK_SHAPES = [(1, 1), (64, 3), (65, 49), (5, 200), (1400, 1400), (33, 97), (7, 7), (130, 1)]
SYMMETRIC_BLOCK_INDEX = 4


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
@pytest.mark.parametrize(
    ("kernel", "convert", "memory"),
    [
        (kernels.RBF(0.5), np.asarray, 2**30),
        (kernels.RBF(0.5), np.asarray, 2**16),
        (kernels.RBF(0.5), sparse.csr_array, 2**30),
        (EXAMPLE_KERNELS["poly"], np.asarray, 2**30),
        (EXAMPLE_KERNELS["tanimoto"], np.asarray, 2**30),
    ],
    ids=["dense", "chunked", "sparse", "poly", "tanimoto"],
)
def test_products_are_within_their_error_bounds(kernel, convert, memory, dtype):
    random = np.random.default_rng(0)
    X = random.random((ROW_COUNT, 12)) * (random.random((ROW_COUNT, 12)) < (1 if convert is np.asarray else 0.2))
    order = random.permutation(ROW_COUNT)
    gram = make_training_gram(kernel, convert(X), np.arange(ROW_COUNT), Resources(memory)).subset(order)
    all_rows, all_columns = (
        [random.permutation(ROW_COUNT)[:size] for size in sizes] for sizes in zip(*BLOCK_SHAPES, strict=True)
    )
    all_columns[SYMMETRIC_BLOCK_INDEX] = all_rows[SYMMETRIC_BLOCK_INDEX]
    # Blocks of very different magnitudes show whether each has its own bound.
    all_coefficients = [100.0**index * random.normal(size=len(columns)) for index, columns in enumerate(all_columns)]
    row_starts, column_starts = np.cumulative_sum(BLOCK_SHAPES, axis=0, include_initial=True).T
    blocks = Blocks(np.concatenate(all_rows), row_starts, np.concatenate(all_columns), column_starts)

    values, errors = gram.multiply_blocks(blocks, np.concatenate(all_coefficients), dtype)
    for start, rows, columns, coefficients in zip(row_starts, all_rows, all_columns, all_coefficients, strict=False):
        rows = rows[:70]
        K = compute_reference_kernel(kernel, X[order[rows]], X[order[columns]])
        own = slice(start, start + len(rows))
        assert (np.abs(values[own] - K @ coefficients) <= errors[own]).all()
        assert errors[own].max() < 1e4 * np.finfo(dtype).eps * np.abs(coefficients).sum() * max(K.max(), 1)
