// Inversion without pivoting, as in BOINC's GPU samples: one pivot per launch, on [A | I].
//
// `both` has n rows of 2n values, `pitch` apart. One work-item owns one column and walks along it.
// No launch writes the pivot's own column, which every work-item reads: what would become zero
// there is simply never looked at again.

// Subtract the pivot's row from the rows below it.
KERNEL eliminate_below(ARRAY(real, both), index_t n, index_t pitch, index_t pivot)
{
    OPEN(both);
    const index_t column = pivot + 1 + global_id(0);
    if (column >= 2 * n) return;
    const real scaled = both[pivot * pitch + column] / both[pivot * pitch + pivot];
    for (index_t row = pivot + 1; row < n; row++)
        both[row * pitch + column] -= both[row * pitch + pivot] * scaled;
}

// Scale the pivot's row and subtract it from the rows above it. Only the right half changes.
KERNEL eliminate_above(ARRAY(real, both), index_t n, index_t pitch, index_t pivot)
{
    OPEN(both);
    const index_t column = n + global_id(0);
    if (column >= 2 * n) return;
    const real scaled = both[pivot * pitch + column] / both[pivot * pitch + pivot];
    both[pivot * pitch + column] = scaled;
    for (index_t row = 0; row < pivot; row++)
        both[row * pitch + column] -= both[row * pitch + pivot] * scaled;
}
