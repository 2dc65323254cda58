// How a kernel walks a rectangle.
//
// Group (x, y, matrix) takes GROUP_X * RUN columns over the y-th share of the rows, and a work-item
// takes RUN adjacent columns: 1 on a GPU, where neighbours coalesce, and many on a CPU. Column sums
// are left per share, in `sums` (matrix, share, column).
//
// Defines: RUN.

#define SHARE(rows, first, last)                                           \
    const index_t share_ = ((rows) + group_count(1) - 1) / group_count(1); \
    const index_t first = group_id(1) * share_, last = min(first + share_, (rows))

// Loads for several rows are issued before their stores, to keep enough of them in flight.
#define AHEAD (RUN == 1 ? 8 : 1)
#define EACH_AHEAD(i, row, last)            \
    FOR_UNROLLED(int i = 0; i < AHEAD; i++) \
        if (row + i < last)

FUNCTION void keep_sums(GLOBAL real *sums, const real *totals, index_t left, index_t columns)
{
    sums += (group_id(2) * group_count(1) + group_id(1)) * columns;
    for (int j = 0; j < RUN && left + j < columns; j++) sums[left + j] = totals[j];
}
