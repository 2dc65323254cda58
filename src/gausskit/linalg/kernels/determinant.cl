// Determinants, or their signs and logarithms, from the diagonals of stored factors.
//
// A team of TEAM work-items, which is either a whole group or a single one, takes one matrix. Each
// pivot counts `power` times, and `scales` are the exponents by which the rows and then the columns
// were equilibrated.
//
// Defines: TEAM, and SWAPS for what `swaps` holds: their SEQUENCE as in LAPACK, the ORDER of at most 128
// rows, which needs a team of one, or 0 for nothing.

#include "status.cl"

#include "product.cl"

#define SEQUENCE 1
#define ORDER 2

// The sign changes once for each pair of rows that is out of order.
FUNCTION bool is_odd(const GLOBAL int *order, index_t n)
{
    // Bit r is set while an odd number of the rows so far have had numbers above r.
    u64 odd_low = 0, odd_high = 0, inversions = 0;
    for (index_t i = 0; i < n; i++) {
        const int row = order[i];
        const u64 below = ((u64)1 << row % 64) - 1;
        inversions += (row < 64 ? odd_low : odd_high) >> row % 64;
        odd_low ^= row < 64 ? below : ~(u64)0;
        odd_high ^= row < 64 ? 0 : below;
    }
    return inversions & 1;
}

KERNEL determinant(ARRAY(scalar, value), ARRAY(real, logarithm), ARRAY(const scalar, diagonal),
                   index_t matrix_step, index_t diagonal_step, ARRAY(const int, swaps),
                   index_t swaps_step, ARRAY(const signed char, matrix_status),
                   ARRAY(const int, scales), index_t is_scaled, index_t power, REPORT_PARAMETERS,
                   index_t count, index_t n, index_t wants_logarithm)
{
    SHARED scalar products[TEAM];
    SHARED int sums[TEAM];
    const index_t matrix = TEAM > 1 ? group_id(0) : global_id(0);
    const int member = TEAM > 1 ? local_id(0) : 0;
    if (matrix >= count) return;
    diagonal += diagonal_offset + matrix * matrix_step;
    scales += scales_offset + matrix * 2 * n;
    swaps += swaps_offset + matrix * swaps_step;

    scalar product = from_real(SWAPS == ORDER && is_odd(swaps, n) ? -1 : 1);
    int exponents = 0;
    for (index_t i = member; i < n; i += TEAM) {
        for (index_t times = 0; times < power; times++) {
            const scalar pivot = mantissa(diagonal[i * diagonal_step], &exponents);
            product = mantissa(multiply(product, pivot), &exponents);
        }
        if (is_scaled) exponents -= scales[i] + scales[n + i];
        if (SWAPS == SEQUENCE && swaps[i] != i) product = scale(product, -1);
    }
#if TEAM > 1
    products[member] = product;
    sums[member] = exponents;
    FOR_ROLLED(int distance = 1; distance < TEAM; distance *= 2) {
        BARRIER();
        if (member & (2 * distance - 1) || member + distance >= TEAM) continue;
        exponents += sums[member + distance];
        product = mantissa(multiply(product, products[member + distance]), &exponents);
        products[member] = product;
        sums[member] = exponents;
    }
    if (member) return;
#endif

    const Report report = REPORT_ARGUMENTS;
    deliver_determinant(&report, matrix, matrix_status[matrix_status_offset + matrix], product,
                        exponents, value + value_offset, logarithm + logarithm_offset,
                        wants_logarithm);
}
