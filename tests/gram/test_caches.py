"""The float32 caches against a naive kernel."""

import numpy as np
import pytest
from support.oracles import compute_reference_kernel, make_classification_data

from representer._gram.factory import Resources, make_training_gram
from representer._gram.operator import FLOAT32
from representer._gram.triangular_cache import wrap_with_triangular_cache
from representer.kernels import RBF, Linear

ROW_COUNT = 900


@pytest.fixture(scope="module")
def wide_problem():
    X, _ = make_classification_data(ROW_COUNT, 300)
    gram = make_training_gram(RBF(gamma=1 / 300), X, np.arange(ROW_COUNT), Resources())
    return X, gram, compute_reference_kernel(X, X, "rbf", 1 / 300)


@pytest.mark.parametrize("stride", [1, 2], ids=["whole", "subset"])
def test_row_cache_copies_mirrored_entries(wide_problem, stride, monkeypatch):
    _, gram, K = wide_problem
    rows = np.delete(np.arange(ROW_COUNT), np.s_[::7]) if stride == 2 else np.arange(ROW_COUNT)
    cache = gram.with_row_cache(2**26, rows)
    entry_counts = []
    compute_block = gram.compute_block

    def count_entries(block_rows, columns, *arguments):
        entry_counts.append(len(block_rows) * len(columns))
        return compute_block(block_rows, columns, *arguments)

    monkeypatch.setattr(gram, "compute_block", count_entries)
    for columns in np.array_split(np.random.default_rng(0).permutation(rows), 6):
        np.testing.assert_allclose(
            cache.matmat(rows, columns, np.eye(len(columns)), FLOAT32), K[columns][:, rows], atol=1e-5
        )
    assert sum(entry_counts) < 0.7 * len(rows) ** 2


@pytest.mark.parametrize(("max_bytes", "is_complete"), [(2**24, True), (1.3e6, False)])
def test_triangular_cache_stays_within_its_error_bound(wide_problem, max_bytes, is_complete):
    _, gram, K = wide_problem
    cache = wrap_with_triangular_cache(gram, max_bytes)
    assert (cache.cached_row_count == ROW_COUNT) == is_complete
    rows = np.arange(ROW_COUNT)
    coefficients = np.random.default_rng(0).normal(size=(3, ROW_COUNT))
    products, errors = cache.matmat_with_error_bound(rows, rows, coefficients, FLOAT32)
    assert 0 < sum(tile.nbytes for tile in cache._tiles) <= cache.byte_count <= max_bytes
    assert (np.abs(products - coefficients @ K) <= errors).all()
    assert errors.max() < 0.05


def test_triangular_cache_is_not_used_where_it_cannot_help(wide_problem):
    X, gram, _ = wide_problem
    linear_gram = make_training_gram(Linear(), X, np.arange(ROW_COUNT), Resources())
    assert wrap_with_triangular_cache(gram, 1e5) is None
    assert wrap_with_triangular_cache(linear_gram.subset(np.arange(800)), 2**24) is None


@pytest.mark.parametrize("rows", [np.arange(ROW_COUNT), np.arange(100, ROW_COUNT)[::-1]], ids=["whole", "subset"])
def test_resident_block_is_the_kernel_of_its_rows(wide_problem, rows):
    _, gram, K = wide_problem
    cache = gram.subset(rows).with_row_cache(4 * len(rows) * 700)
    requests = np.array_split(np.random.default_rng(0).permutation(len(rows)), [3, 90, 650])
    for count, request in enumerate(requests[:3], 1):
        cached_rows, block = cache.load_resident_block(request)
        assert sorted(cached_rows) == sorted(np.concatenate(requests[:count]))
        expected = K[np.ix_(rows[cached_rows], rows[cached_rows])]
        np.testing.assert_allclose(block[:, : len(block)], expected, atol=1e-5)
    assert cache.load_resident_block(requests[3]) is None
