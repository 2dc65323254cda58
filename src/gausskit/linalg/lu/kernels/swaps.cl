// Convert between LAPACK's record of row swaps, which counts from 1, and our two: the same counted
// from 0, or with `is_order` the row of A that each row of L U came from. One work-item takes one
// matrix.

#include "../../kernels/status.cl"

KERNEL store_swaps(ARRAY(int, swaps), ARRAY(const int, record), index_t record_step, index_t n,
                   index_t is_order, index_t count)
{
    const index_t matrix = global_id(0);
    if (matrix >= count) return;
    swaps += swaps_offset + matrix * n;
    record += record_offset + matrix * record_step;
    for (int k = 0; k < n; k++) {
        int row = record[k];
        // Follow the row through the swaps that have moved it down.
        while (is_order && row >= 0 && row < k && swaps[row] - 1 > row) row = swaps[row] - 1;
        swaps[k] = row + 1;
    }
}

// The record is padded to `size` with rows that stay.
KERNEL load_swaps(ARRAY(int, record), ARRAY(char, status), ARRAY(const int, swaps),
                  index_t swaps_step, index_t swaps_down, ARRAY(const scalar, diagonal),
                  index_t diagonal_step, index_t diagonal_down, index_t n, index_t size,
                  index_t is_order, index_t count)
{
    const index_t matrix = global_id(0);
    if (matrix >= count) return;
    record += record_offset + matrix * size;
    status += status_offset + matrix;
    swaps += swaps_offset + matrix * swaps_step;
    diagonal += diagonal_offset + matrix * diagonal_step;
    for (int k = 0; k < size; k++) record[k] = k;
    bool is_bad = false;
    for (int k = 0; k < n; k++) {
        const int row = swaps[k * swaps_down] - 1;
        is_bad |= row < k || row >= n || is_zero(diagonal[k * diagonal_down]);
        if (row <= k || row >= n) continue;
        const int moved = record[k];
        record[k] = is_order ? record[row] : row;
        if (is_order) record[row] = moved;
    }
    if (is_bad && *status < SINGULAR) *status = SINGULAR;
}
