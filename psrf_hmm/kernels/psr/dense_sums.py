"""Adding up the values of an f that is seldom 0, which are the rows of a dense array."""

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.kernels.compiler import borrowing_kernel
from psrf_hmm.kernels.interrupts import poll, reraise
from psrf_hmm.kernels.simd.rows import add_outer_products
from psrf_hmm.kernels.simd.unpadded import add_to_cells, copy_cells, raise_cells


@borrowing_kernel
def sum_groups(values: Floats, weights: Floats, groups: Indices, sums: Floats) -> None:
    """Add each weighted row to the sum of its group."""
    for row in range(len(groups)):
        add_to_cells(sums, groups[row], values, row, values.shape[1], weights[row])


@borrowing_kernel
def sum_outer_products(values: Floats, weights: Floats, block: Floats, moments: Floats) -> None:
    """Add each row's weighted outer product to ``moments``. Its rows and ``block``'s are whole vectors."""
    m, spent = values.shape[1], 0
    for first in range(0, len(values), len(block)):
        rows = values[first : first + len(block)]
        spent = poll(spent, len(rows) * m * m)
        if spent < 0:
            return reraise()
        for row in range(len(rows)):
            copy_cells(block, row, rows, row, m, weights[first + row])
        add_outer_products(moments, rows, block, 0, len(rows), m)


@borrowing_kernel
def widen_reach(values: Floats, weights: Floats, reach: Floats) -> None:
    """Raise ``reach`` to how far each column goes below 0 and above it, in the rows that have a weight."""
    for row in range(len(values)):
        if weights[row] != 0.0:
            raise_cells(reach, 0, values, row, values.shape[1], -1.0)
            raise_cells(reach, 1, values, row, values.shape[1], 1.0)
