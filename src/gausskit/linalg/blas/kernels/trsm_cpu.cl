// trsm.cl for CPUs: row swaps and a triangular solve on a band of WIDTH rows.
//
// A work-item takes WIDTH columns, and keeps the rows that it has solved in a private block.
// Groups: (share of the columns, 1, matrix).
//
// Defines: VECTOR_REALS.

#include "simd.cl"

KERNEL substitute(ARRAY(scalar, x), index_t pitch, index_t stride, index_t band, index_t columns,
                  ARRAY(const int, pivots), index_t pivot_stride, index_t top, index_t keep_from,
                  index_t keep_to, ARRAY(const scalar, triangle), index_t triangle_pitch,
                  index_t triangle_stride, index_t is_upper, index_t is_unit, index_t solve_from,
                  index_t solve_to)
{
    const index_t first = group_id(0) * WIDTH;
    x += x_offset + group_id(2) * stride + first;
    pivots += pivots_offset + group_id(2) * pivot_stride;
    triangle += triangle_offset + group_id(2) * triangle_stride;

    if (first < keep_from || first >= keep_to)
        for (index_t row = 0; row < band; row++)
            swap_rows(x + row * pitch, x + (pivots[row] - top) * pitch);
    if (first < solve_from || first >= solve_to) return;

    vector solved[WIDTH][ROW_VECTORS];
    for (index_t step = 0; step < band; step++) {
        const index_t row = is_upper ? band - 1 - step : step;
        const GLOBAL scalar *factors = triangle + row * triangle_pitch;
        GLOBAL real *stored = (GLOBAL real *)(x + row * pitch);
        vector sums[ROW_VECTORS];
        FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++) sums[v] = 0;
        for (index_t j = is_upper ? row + 1 : 0; j < (is_upper ? band : row); j++)
            FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++)
                sums[v] = minus_multiple(sums[v], factors[j], solved[j][v]);
        const scalar minus_inverse = is_unit ? from_real(-1) : -reciprocal(factors[row]);
        FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++) {
            solved[row][v] = minus_multiple(0, minus_inverse, load(v, stored) + sums[v]);
            store(solved[row][v], v, stored);
        }
    }
}
