// C -= A B for CPUs, in the manner of Goto's algorithm.
//
// A work-item owns two vectors' width of C over BLOCK_ROWS rows. It packs DEPTH rows of B's strip
// into a private array that stays in the first-level cache, then runs down A, HEIGHT rows at a
// time, with all sums in registers. A complex product is done as a real one of twice the depth: A's
// parts alternate already, and each row of B is packed once as it is and once times i.
//
// Groups: (strip, block of rows, matrix).
//
// Defines: VECTOR_REALS, HEIGHT, BLOCK_ROWS and DEPTH.

#include "simd.cl"

KERNEL subtract_product(ARRAY(scalar, c), index_t c_pitch, index_t c_stride, ARRAY(const scalar, a),
                        index_t a_pitch, index_t a_stride, ARRAY(const scalar, b), index_t b_pitch,
                        index_t b_stride, index_t rows, index_t columns, index_t inner,
                        index_t upper_only)
{
    const index_t left = group_id(0) * (2 * VECTOR_REALS / PARTS), top = group_id(1) * BLOCK_ROWS;
    const index_t right = left + 2 * VECTOR_REALS / PARTS;
    const index_t bottom = min(top + BLOCK_ROWS, upper_only ? min(rows, right) : rows);
    if (bottom <= top) return;
    a += a_offset + group_id(2) * a_stride;
    b += b_offset + group_id(2) * b_stride + left;
    c += c_offset + group_id(2) * c_stride + left;

    vector strip[DEPTH][2];
    for (index_t done = 0; done < inner; done += DEPTH / PARTS) {
        const index_t depth = min(inner - done, (index_t)(DEPTH / PARTS));
        for (index_t k = 0; k < depth; k++)
            FOR_UNROLLED(size_t v = 0; v < 2; v++) {
                strip[k * PARTS][v] = load(v, (const GLOBAL real *)(b + (done + k) * b_pitch));
#if IS_COMPLEX
                strip[k * PARTS + 1][v] = times_i(strip[k * PARTS][v]);
#endif
            }

        for (index_t row = top; row < bottom; row += HEIGHT) {
            const GLOBAL real *factors = (const GLOBAL real *)(a + row * a_pitch + done);
            vector sums[HEIGHT][2];
            FOR_UNROLLED(index_t i = 0; i < HEIGHT; i++) {
                sums[i][0] = sums[i][1] = 0;
                prefetch((const GLOBAL real *)(c + (row + i) * c_pitch), 1);
                prefetch((const GLOBAL real *)(c + (row + i) * c_pitch) + VECTOR_REALS, 1);
            }
            for (index_t k = 0; k < depth * PARTS; k++)
                FOR_UNROLLED(index_t i = 0; i < HEIGHT; i++) {
                    const vector factor = factors[i * a_pitch * PARTS + k];
                    sums[i][0] = fma(factor, strip[k][0], sums[i][0]);
                    sums[i][1] = fma(factor, strip[k][1], sums[i][1]);
                }
            FOR_UNROLLED(index_t i = 0; i < HEIGHT; i++) {
                GLOBAL real *stored = (GLOBAL real *)(c + (row + i) * c_pitch);
                FOR_UNROLLED(size_t v = 0; v < 2; v++)
                    store(load(v, stored) - sums[i][v], v, stored);
            }
        }
    }
}
