// panel.cl for CPUs: a band of WIDTH rows, whose diagonal block each work-item factors again.
//
// A work-item then takes SHARE columns, WIDTH at a time, and keeps the rows that it has solved in a
// private block. Groups: (share of the columns, 1, matrix).
//
// Defines: VECTOR_REALS and SHARE.

#include "../../blas/kernels/simd.cl"
#include "../../kernels/status.cl"
#include "root.cl"

// Row `row` of a block less what the rows above it owe it, by the factor's column of that number.
FUNCTION void reduce_row(vector solved[WIDTH][ROW_VECTORS], const scalar *factor,
                         const GLOBAL scalar *given, index_t row)
{
    vector sums[ROW_VECTORS];
    FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++) sums[v] = 0;
    for (index_t k = 0; k < row; k++)
        FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++)
            sums[v] = minus_multiple(sums[v], conjugate(factor[k * WIDTH + row]), solved[k][v]);
    FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++)
        solved[row][v] = load(v, (const GLOBAL real *)given) + sums[v];
}

KERNEL factor_band(ARRAY(scalar, band), index_t pitch, index_t stride, index_t rows, index_t square,
                   index_t columns, ARRAY(scalar, diagonal), index_t diagonal_pitch,
                   index_t diagonal_stride, ARRAY(uint, flags))
{
    band += band_offset + group_id(2) * stride;
    diagonal += diagonal_offset + group_id(2) * diagonal_stride;
    vector solved[WIDTH][ROW_VECTORS];
    scalar factor[WIDTH * WIDTH], own[WIDTH];
    real inverses[WIDTH];
    for (index_t row = 0; row < WIDTH; row++) {
        reduce_row(solved, factor, band + row * pitch, row);
        FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++) store(solved[row][v], v, (real *)own);
        const Root root = root_of(real_part(own[row]));
        inverses[row] = root.inverse;
        // What lies below the diagonal is rubbish, which must not spread.
        for (index_t j = 0; j < WIDTH; j++)
            own[j] = j > row ? scale(own[j], root.inverse) : from_real(j == row ? root.value : 0);
        for (index_t j = 0; j < WIDTH; j++) factor[row * WIDTH + j] = own[j];
        FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++) solved[row][v] = load(v, (real *)own);
    }
    if (group_id(0) == 0) {
        for (index_t i = 0; i < WIDTH; i++)
            for (index_t j = 0; j < WIDTH; j++)
                diagonal[i * diagonal_pitch + j] =
                    i <= j ? factor[i * WIDTH + j] : conjugate(factor[j * WIDTH + i]);
        if (isnan(inverses[WIDTH - 1])) flags[flags_offset + group_id(2)] |= NOT_POSITIVE;
    }

    const index_t first = WIDTH + group_id(0) * SHARE;
    for (index_t left = first; left < min(first + SHARE, columns); left += WIDTH) {
        for (index_t row = 0; row < WIDTH; row++) {
            GLOBAL scalar *stored = band + row * pitch + left;
            reduce_row(solved, factor, stored, row);
            FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++)
                store(solved[row][v] *= inverses[row], v, (GLOBAL real *)stored);
        }
        for (index_t j = left; j < min(left + WIDTH, square); j++)
            for (index_t row = 0; row < WIDTH; row++)
                band[j * pitch + row] = conjugate(band[row * pitch + j]);
    }
}
