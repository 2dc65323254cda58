// trsv.cl for CPUs: a whole triangular solve with SIDES right-hand sides, by one work-item.
//
// The answers come WIDTH at a time, and each such block is subtracted from all later rows out of a
// private copy. Groups: (1, set of SIDES columns, matrix).
//
// Defines: VECTOR_REALS and SIDES.

#include "simd.cl"

KERNEL sweep(ARRAY(scalar, x), index_t x_pitch, index_t x_stride, ARRAY(const scalar, lu),
             index_t pitch, index_t stride, index_t size, index_t is_upper, index_t is_unit,
             index_t is_adjoint, index_t start)
{
    x += x_offset + group_id(2) * x_stride + group_id(1) * SIDES;
    lu += lu_offset + group_id(2) * stride;
    const bool is_backwards = is_upper != is_adjoint;
    const index_t row_step = is_adjoint ? 1 : pitch, column_step = is_adjoint ? pitch : 1;

    for (index_t done = 0; done < size; done += WIDTH) {
        scalar known[WIDTH][SIDES];
        for (index_t step = done; step < size; step++) {
            const index_t row = is_backwards ? size - 1 - step : step;
            const index_t terms = min(step - done, (index_t)WIDTH);
            const index_t direction = is_backwards ? -column_step : column_step;
            const GLOBAL scalar *factor =
                lu + row * row_step + (is_backwards ? size - 1 - done : done) * column_step;
            scalar sums[SIDES];
            FOR_UNROLLED(int s = 0; s < SIDES; s++) sums[s] = from_real(0);
            for (index_t j = 0; j < terms; j++, factor += direction)
                FOR_UNROLLED(int s = 0; s < SIDES; s++)
                    sums[s] = minus_product(sums[s], is_adjoint ? conjugate(*factor) : *factor,
                                            known[j][s]);
            FOR_UNROLLED(int s = 0; s < SIDES; s++) sums[s] = add(sums[s], x[row * x_pitch + s]);
            if (terms < WIDTH) {
                const scalar inverse = reciprocal(is_adjoint ? conjugate(*factor) : *factor);
                FOR_UNROLLED(int s = 0; s < SIDES; s++)
                    known[terms][s] = sums[s] = is_unit ? sums[s] : multiply(sums[s], inverse);
            }
            FOR_UNROLLED(int s = 0; s < SIDES; s++) x[row * x_pitch + s] = sums[s];
        }
    }
}
