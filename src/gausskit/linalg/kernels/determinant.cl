// Determinants, or their signs and logarithms, from the diagonals of stored factors.
//
// The pivots' mantissas are multiplied and their exponents added, so nothing overflows on the way.
// A team of TEAM work-items, which is either a whole group or a single one, takes one matrix. A
// determinant that does not fit its type is reported as ILL_CONDITIONED. Each pivot counts `power`
// times, and `scales` are the exponents by which the rows and then the columns were equilibrated.
//
// Defines: TEAM, and SWAPS for what `swaps` holds: their SEQUENCE as in LAPACK, the ORDER of at most 128
// rows, which needs a team of one, or 0 for nothing.

#include "exponents.cl"
#include "status.cl"

#define SEQUENCE 1
#define ORDER 2

#if IS_DOUBLE
#define LOG_TWO 0.6931471805599453
#else
#define LOG_TWO 0.69314718f
#endif

FUNCTION scalar mantissa(scalar value, int *exponents)
{
    const int exponent = exponent_of(value);
    *exponents += exponent;
    return times_power_of_two(value, -exponent);
}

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
    BARRIER();
    if (member) return;
    for (int other = 1; other < TEAM; other++) {
        exponents += sums[other];
        product = mantissa(multiply(product, products[other]), &exponents);
    }
#endif

    const uint given = matrix_status[matrix_status_offset + matrix];
    const real size = magnitude(product);
    // In [1, 2), a determinant of one has a logarithm of exactly zero.
    real log_size = fma((real)(exponents - 1), LOG_TWO, log(2 * size));
    scalar result =
        wants_logarithm ? direction_of(product) : times_power_of_two(product, exponents);
    // A subnormal determinant is sound if it lost no digit.
    const scalar lost = subtract(times_power_of_two(result, -exponents), product);
    const bool in_range =
        isfinite(log_size) && (wants_logarithm || rough_magnitude(lost) <= REAL_EPSILON * size);
    uint verdict = given >= NOT_FINITE ? given : in_range ? OK : ILL_CONDITIONED;
    if (given == SINGULAR) result = from_real(0), log_size = -INFINITY, verdict = OK;
    if (given == NOT_FINITE || given == NOT_POSITIVE_DEFINITE) result = no_answer(), log_size = NAN;
    value[value_offset + matrix] = result;
    if (wants_logarithm) logarithm[logarithm_offset + matrix] = log_size;
    const Report report = REPORT_ARGUMENTS;
    if (wants & WANTS_EACH) report.status[matrix] = verdict;
    summarise(&report, matrix, verdict, 0);
}
