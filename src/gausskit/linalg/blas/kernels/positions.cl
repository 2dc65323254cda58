// Where LAPACK's sequence of swaps takes each row. A work-item follows one row through them all.
// Groups: (share of the rows, 1, matrix). `size` is a multiple of BATCH.

#define BATCH 32

KERNEL find_positions(ARRAY(int, position), ARRAY(const int, pivots), index_t pivot_stride,
                      index_t size)
{
    const int row = global_id(0);
    if (row >= size) return;
    pivots += pivots_offset + group_id(2) * pivot_stride;
    int at = row;
    // A row that the swaps have passed stays where it is.
    for (int done = 0; done <= at; done += BATCH)
        FOR_UNROLLED(int step = 0; step < BATCH; step++) {
            const int other = pivots[done + step];
            at = at == done + step ? other : at == other ? done + step : at;
        }
    position[position_offset + group_id(2) * size + row] = at;
}
