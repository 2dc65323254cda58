// LU with partial pivoting of a tall panel, WIDTH columns wide, by one CPU thread per matrix.
//
// Each column takes one pass down the rows, which subtracts the pivot row in whole vectors and
// searches the next column on the way. Groups: (1, 1, matrix).
//
// Defines: VECTOR_REALS.

#include "../../blas/kernels/simd.cl"
#include "../../kernels/status.cl"
#include "pivot.cl"

KERNEL factor_panel(ARRAY(scalar, panel), index_t pitch, index_t stride, index_t top, index_t rows,
                    ARRAY(int, pivots), index_t pivot_stride, ARRAY(uint, flags))
{
    const index_t matrix = group_id(2);
    panel += panel_offset + matrix * stride;
    pivots += pivots_offset + matrix * pivot_stride;

    index_t best = 0;
    for (index_t row = 1; row < rows; row++)
        if (rough_magnitude(panel[row * pitch]) > rough_magnitude(panel[best * pitch])) best = row;

    for (index_t column = 0; column < WIDTH; column++) {
        GLOBAL scalar *pivot_row = panel + column * pitch;
        pivots[column] = top + best;
        swap_rows(pivot_row, panel + best * pitch);
        const scalar pivot = pivot_row[column];
        if (is_zero(pivot)) flags[flags_offset + matrix] |= ZERO_PIVOT;
        const real boost = pivot_boost(pivot);
        const scalar inverse = pivot_inverse(pivot, boost);

        // Zeros up to the pivot leave the earlier multipliers as they are.
        scalar masked[WIDTH];
        for (index_t j = 0; j < WIDTH; j++) masked[j] = j > column ? pivot_row[j] : from_real(0);
        vector above[ROW_VECTORS];
        FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++) above[v] = load(v, (real *)masked);

        const index_t next = min(column + 1, (index_t)WIDTH - 1);
        real largest = -1;
        best = column + 1;
        for (index_t row = column + 1; row < rows; row++) {
            GLOBAL scalar *values = panel + row * pitch;
            const scalar multiplier = multiply(scale(values[column], boost), inverse);
            const real size =
                rough_magnitude(minus_product(values[next], multiplier, masked[next]));
            FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++)
                if ((v + 1) * VECTOR_REALS > next * PARTS)
                    store(minus_multiple(load(v, (GLOBAL real *)values), multiplier, above[v]), v,
                          (GLOBAL real *)values);
            values[column] = multiplier;
            if (size > largest) {
                largest = size;
                best = row;
            }
        }
    }
}
