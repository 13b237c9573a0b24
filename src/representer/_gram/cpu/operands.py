"""The arguments of the compiled tiles. Their types select the loops, so that only the loops in use are compiled."""

from typing import NamedTuple

import numpy as np


class ProductTerm(NamedTuple):
    """x z."""


class MinimumTerm(NamedTuple):
    """min(x, z)."""


class OverlapTerm(NamedTuple):
    """(|x| + |z| - |x - z|) / 2, the cross term of the Manhattan distance."""


class HarmonicMeanTerm(NamedTuple):
    """2 x z / (x + z), the cross term of the chi-square distance."""


class SquaredDifferenceTerm(NamedTuple):
    """(x - z)²."""


class AbsoluteDifferenceTerm(NamedTuple):
    """|x - z|."""


class ChiSquareTerm(NamedTuple):
    """(x - z)² / (x + z)."""


type CrossTerm = ProductTerm | MinimumTerm | OverlapTerm | HarmonicMeanTerm
"""A term that is 0 if either value is 0."""

type DirectTerm = SquaredDifferenceTerm | AbsoluteDifferenceTerm | ChiSquareTerm | MinimumTerm

DISTANCE_SCALE = -0.5
"""A tile holds this multiple of a distance, since x·z - ‖x‖²/2 - ‖z‖²/2 needs no multiplication."""


class DenseExpanded(NamedTuple):
    """Tile values x·z + offsets[x] + offsets[z]. The offsets are -‖x‖²/2 for a distance, and 0 otherwise."""

    values: np.ndarray
    offsets: np.ndarray


class DenseDirect(NamedTuple):
    """Tile values scale · Σ term(xₖ, zₖ). The terms have one sign, so they cannot cancel."""

    values: np.ndarray
    term: DirectTerm
    scale: float


class SparseExpanded(NamedTuple):
    """CSR rows, with tile values Σ term(xₖ, zₖ) + offsets[x] + offsets[z]."""

    values: np.ndarray
    columns: np.ndarray
    row_starts: np.ndarray
    feature_count: int
    max_row_nnz: int
    term: CrossTerm
    offsets: np.ndarray


class SparseDirect(NamedTuple):
    """CSR rows, with the tile values of `DenseDirect`."""

    values: np.ndarray
    columns: np.ndarray
    row_starts: np.ndarray
    feature_count: int
    max_row_nnz: int
    term: DirectTerm
    scale: float


class StoredValues(NamedTuple):
    """Tile values that are read from a matrix, at values[target * target_stride + source * source_stride].

    Each stride is that of the operand in that role.
    """

    values: np.ndarray
    target_stride: int
    source_stride: int


type Operand = DenseExpanded | DenseDirect | SparseExpanded | SparseDirect | StoredValues
