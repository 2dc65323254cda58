// The last step of a tournament: with the winners swapped to the top of the panel and their factors
// in `head` (WIDTH x WIDTH, packed), store those factors and solve L U = A for each row below.
//
// One work-item holds one row in registers. Groups: (share of the rows, 1, matrix).
//
// Defines: WIDTH.

#include "pivot.cl"

KERNEL find_multipliers(ARRAY(scalar, panel), index_t pitch, index_t stride, index_t rows,
                        ARRAY(const scalar, head))
{
    SHARED scalar upper[WIDTH * WIDTH] ALIGNED;
    SHARED scalar inverses[WIDTH];
    SHARED real boosts[WIDTH];
    const int item = local_id(0);
    const index_t row = global_id(0);
    panel += panel_offset + group_id(2) * stride + min(row, rows - 1) * pitch;
    head += head_offset + group_id(2) * (WIDTH * WIDTH);

    for (int i = item; i < WIDTH * WIDTH; i += GROUP_X) upper[i] = head[i];
    for (int j = item; j < WIDTH; j += GROUP_X) {
        const scalar pivot = head[j * WIDTH + j];
        boosts[j] = pivot_boost(pivot);
        // The other rows took no part in the final, so rounding may have left them short of zero.
        inverses[j] = is_zero(pivot) ? pivot : pivot_inverse(pivot, pivot_boost(pivot));
    }
    BARRIER();
    if (row >= rows) return;

    scalar values[WIDTH];
    if (row < WIDTH) {
        LOAD_PACKETS(values, LOCAL, upper + row * WIDTH, WIDTH);
    } else {
        LOAD_PACKETS(values, GLOBAL, panel, WIDTH);
        FOR_UNROLLED(int j = 0; j < WIDTH; j++) {
            values[j] = multiply(scale(values[j], boosts[j]), inverses[j]);
            FOR_UNROLLED(int c = 0; c < WIDTH; c++)
                if (c > j) values[c] = minus_product(values[c], values[j], upper[j * WIDTH + c]);
        }
    }
    STORE_PACKETS(GLOBAL, panel, values, WIDTH);
}
