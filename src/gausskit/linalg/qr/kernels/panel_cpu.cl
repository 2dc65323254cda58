// panel.cl for CPUs: one work-item factors a leaf, with vectors along its rows. Each pass down the
// leaf applies one reflection, and sums the products of the next column with the others.
//
// Groups: (1, 1, matrix).
//
// Defines: VECTOR_REALS.

#include "reflection.cl"

#include "../../blas/kernels/simd.cl"

#define EACH_VECTOR(v) FOR_UNROLLED(size_t v = 0; v < ROW_VECTORS; v++)

typedef union {
    vector vectors[ROW_VECTORS];
    scalar entries[LEAF];
} Row;

KERNEL factor_leaf(ARRAY(scalar, leaf), index_t pitch, index_t stride, index_t rows, index_t width,
                   ARRAY(scalar, heads), index_t heads_stride)
{
    leaf += leaf_offset + group_id(2) * stride;
    heads += heads_offset + group_id(2) * heads_stride;
    Row dots, amounts;
    EACH_VECTOR(v) amounts.vectors[v] = 0;
    real root = 1;
    FOR_ROLLED(int j = -1; j < LEAF; j++) {
        const int now = max(j, 0), next = min(j + 1, LEAF - 1);
        if (j >= 0) {
            GLOBAL scalar *row = leaf + j * pitch;
            const Reflection r = reflection_of(row[j], real_part(dots.entries[j]), j >= width);
            amounts.entries[j] = from_real(0);
            for (int c = j + 1; c < LEAF; c++) {
                amounts.entries[c] = scale(plus_inner(dots.entries[c], r.head, row[c]), r.gain);
                row[c] = minus_product(row[c], r.head, amounts.entries[c]);
            }
            row[j] = r.diagonal, heads[j] = scale(r.head, r.root), root = r.root;
        }
        EACH_VECTOR(v) dots.vectors[v] = 0;
        // Short sums of short sums round less than a long one.
        FOR_ROLLED(index_t top = 0; top < rows; top += LEAF) {
            vector sums[ROW_VECTORS];
            EACH_VECTOR(v) sums[v] = 0;
            FOR_ROLLED(index_t i = max(top, (index_t)j + 1); i < top + LEAF; i++) {
                GLOBAL scalar *row = leaf + i * pitch;
                const scalar entry = row[now],
                             following = minus_product(row[next], entry, amounts.entries[next]);
                const scalar weight = i > next ? scale(conjugate(following), -1) : from_real(0);
                EACH_VECTOR(v)
                {
                    const vector updated =
                        minus_multiple(load(v, (GLOBAL real *)row), entry, amounts.vectors[v]);
                    store(updated, v, (GLOBAL real *)row);
                    sums[v] = minus_multiple(sums[v], weight, updated);
                }
                row[now] = scale(entry, root);
            }
            EACH_VECTOR(v) dots.vectors[v] += sums[v];
        }
    }
}
