// What the condition estimates of large matrices share. One group takes one matrix.

#include "reduce.cl"

// Of a matrix whose column sums were left in shares.
FUNCTION real one_norm(const GLOBAL real *sums, index_t shares, index_t n, LOCAL real *slots)
{
    real norm = 0;
    for (index_t column = local_id(0); column < n; column += GROUP_X) {
        real total = 0;
        _Pragma("unroll 8") for (index_t share = 0; share < shares; share++) total +=
            sums[share * n + column];
        norm = larger(norm, total);
    }
    return over_group(norm, false, slots);
}

// Ones; LAPACK's alternating ramp; scattered values; a unit vector.
FUNCTION real probe(int which, index_t row, index_t n)
{
    if (row >= n) return 0;
    uint scattered = ((uint)row + 1) * 0x9e3779b9u;
    scattered = (scattered ^ scattered >> 15) * 0x85ebca6bu;
    return which == 0   ? 1
           : which == 1 ? (row % 2 ? -1 : 1) * (1 + (real)row / (real)n) / 2
           : which == 2 ? (real)(scattered >> 8) / (1 << 23) - 1
                        : row == n / 2;
}
