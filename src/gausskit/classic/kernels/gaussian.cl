// Gaussian elimination without pivoting, as in Rodinia's benchmark: two launches per column.
//
// `a` and `m` are n by n and row-major. The work-items cover only what lies below the pivot. The
// multipliers need a launch of their own because the second kernel overwrites the column that
// they come from.

// One work-item per row.
KERNEL find_multipliers(ARRAY(float, m), ARRAY(const float, a), index_t n, index_t pivot)
{
    OPEN(m);
    OPEN(a);
    const index_t row = pivot + 1 + global_id(0);
    if (row < n) m[row * n + pivot] = a[row * n + pivot] / a[pivot * n + pivot];
}

// One work-item per element. Axis 0 runs along a row, so that neighbours read neighbours.
KERNEL subtract_pivot_row(ARRAY(float, a), ARRAY(float, b), ARRAY(const float, m), index_t n,
                          index_t pivot)
{
    OPEN(a);
    OPEN(b);
    OPEN(m);
    const index_t column = pivot + global_id(0), row = pivot + 1 + global_id(1);
    if (row >= n || column >= n) return;
    const float multiplier = m[row * n + pivot];
    if (column > pivot) {
        a[row * n + column] -= multiplier * a[pivot * n + column];
    } else {
        a[row * n + column] = 0;
        b[row] -= multiplier * b[pivot];
    }
}
